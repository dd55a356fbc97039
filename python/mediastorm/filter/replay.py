"""A chain in one process: the job's nodes and tuner, on a clock that the items set."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

import orjson

from mediastorm.filter.items import Batch
from mediastorm.filter.labelled import Examples
from mediastorm.filter.model import Chain
from mediastorm.filter.nodes import NodeOutcome, SourceNode
from mediastorm.filter.stage_node import StageNode
from mediastorm.filter.tuner import Sent, Tuner
from mediastorm.records.answers import Refusal


class Replay(contextlib.ExitStack):
    def __init__(self, chain: Chain, pins: Mapping[str, float], learning: bool = True) -> None:
        super().__init__()
        self._now, self._learning = 0.0, learning
        self.tuner, self._source = Tuner(chain), SourceNode(chain)
        self._stage_nodes: dict[tuple[int, int], StageNode] = {}
        with contextlib.ExitStack() as opened:
            for stage, replica, _, _ in chain.trellis.nodes()[1:]:
                self._stage_nodes[stage, replica] = StageNode(chain, stage, replica, lambda: self._now, live=False)
                opened.callback(self._stage_nodes[stage, replica].close)
            for name, point in pins.items():
                self._deliver([("control", orjson.dumps({"stage": name, "point": point}))])
            self.enter_context(opened.pop_all())

    def feed(self, batches: list[Batch], refusals: list[Refusal]) -> Iterator[NodeOutcome]:
        self._now = max([self._now, *(batch.arrived for batch in batches)])
        return self._follow(self._source.admit(batches, refusals), 0)

    def learn(self, labelled: Iterable[Examples]) -> list[Refusal]:
        """Score the chain on these as it stands, and then recalibrate it."""
        outcomes = (one for some in labelled for one in self._follow(self._source.admit_examples([some], []), 0))
        refusals = [refusal for outcome in outcomes for refusal in outcome.refusals]
        self._deliver(self.tuner.recalibrate(self._now))
        return refusals

    def _follow(self, outcome: NodeOutcome, stage: int) -> Iterator[NodeOutcome]:
        self._tell(outcome)
        yield outcome
        for replica, batch in outcome.onward:
            yield from self._follow(self._stage_nodes[stage, replica].take(batch), stage + 1)

    def _tell(self, outcome: NodeOutcome) -> None:
        if not self._learning:
            outcome.note.pop("arrivals", None)  # Without them no interval ends.
        self._deliver(self.tuner.note(outcome.note, self._now))

    def _deliver(self, sent: Sent) -> None:
        for payload in (payload for kind, payload in sent if kind == "control"):
            for outcome in [node.control(payload) for node in (self._source, *self._stage_nodes.values())]:
                if outcome.note:
                    self._tell(outcome)
            self._deliver(self.tuner.control(payload, self._now))
