"""What the source and each replica of a stage share. The job wraps them in operators, and `run` calls them."""

import contextlib
import time
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mediastorm.errors import InputError
from mediastorm.filter.algorithm.learners import LEARNERS, Bounds, Learner, first_learner
from mediastorm.filter.control import Pin, Points, encode_points, parse_control, resting_points
from mediastorm.filter.items import Batch
from mediastorm.filter.labelled import Examples
from mediastorm.filter.model import Chain
from mediastorm.records.answers import Refusal


@dataclass
class NodeOutcome:
    onward: list[tuple[int, Batch | Examples]] = field(default_factory=list)  # each with the next stage's replica
    accepted: list[Batch] = field(default_factory=list)
    shed: list[Batch] = field(default_factory=list)
    decisions: list[dict[str, Any]] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    note: dict[str, Any] = field(default_factory=dict)  # for the tuner: counts, and perhaps a report

    def take_back(self, refusal: Refusal) -> None:
        """Refuse an item that has its decision here, because it or the decision cannot be sent."""
        counts = self.note["counts"]
        for decision in [each for each in self.decisions if each["source"] == refusal.source]:
            self.decisions.remove(decision)
            counts[decision["outcome"]] -= 1
            counts["refused"] = counts.get("refused", 0) + 1
            self.refusals.append(refusal)


class Node:
    """Follows the control topic. Until its first points come, it plays the starting points and routes evenly."""

    def __init__(self, chain: Chain, stage: int, replica: int) -> None:
        self.chain, self.stage, self.replica, self._trellis = chain, stage, replica, chain.trellis
        self.points = resting_points(chain)
        self.pin: float | None = None
        self._learner: Learner | None = None
        if (name := chain.options.learner) in LEARNERS:
            sizes = next(node[2:] for node in self._trellis.nodes() if node[:2] == (stage, replica))
            self._learner = first_learner(name, chain.stages[stage].start, *sizes)

    def control(self, payload: bytes | None) -> NodeOutcome:
        with contextlib.suppress(InputError):  # The tuner refuses it, once.
            message = parse_control(self.chain, payload)
            if isinstance(message, Points):
                self._begin(message)
                return NodeOutcome(note={"report": self.report()})  # No item may reach it in this interval.
            if isinstance(message, Pin):
                self.pin = message.point if message.stage == self.stage else self.pin
                if self._learner:
                    self._learner.restart()
                    self._learner.confine(*self._bounds)
        return NodeOutcome()

    def report(self) -> dict[str, Any]:
        actions = {"played": self._learner.played, "baseline": self._learner.baseline} if self._learner else {}
        return {"interval": self.points.interval, "stage": self.stage, "replica": self.replica, **actions}

    def saved(self) -> dict[str, Any]:
        points = encode_points(self.chain, self.points).decode()
        return {"version": 1, "points": points, "pin": self.pin, "learner": self._learner and vars(self._learner)}

    def restore(self, state: dict[str, Any]) -> None:
        if isinstance(points := parse_control(self.chain, state["points"].encode()), Points):
            self.points, self.pin = points, state["pin"]
        if state.get("learner"):
            self._learner = LEARNERS[self.chain.options.learner](**state["learner"])

    def close(self) -> None:
        pass

    @property
    def _bounds(self) -> Bounds:
        return self.chain.stages[self.stage].bounds if self.pin is None else (self.pin, self.pin)

    def _begin(self, points: Points) -> None:
        if self._learner and self._learner.played and points.utilities and points.interval != self.points.interval:
            seed = [self.chain.options.seed, abs(points.interval), self.stage + 1, self.replica]
            self._learner.learn(points.utilities[max(self.stage, 0)], np.random.default_rng(seed))
            self._learner.confine(*self._bounds)
        self.points = points

    def _shares(self) -> np.ndarray:
        if self._learner:
            return self._trellis.shares(
                self.stage, self.replica, np.array(self._learner.played[self._learner.points :])
            )
        return self.points.plan.routes[self.stage + 1][self.replica]

    def _route(self, batch: Batch) -> list[tuple[int, Batch | Examples]]:
        """By a hash of the id, so that the writes of one id take one path while the routes stand."""
        linked = np.flatnonzero(self._trellis.linked(self.stage + 1)[self.replica])
        if len(linked) == 1:
            return [(int(linked[0]), batch)]
        hashes = np.array([zlib.crc32(id.encode()) for id in batch.ids], np.uint64)
        # Each stage multiplies by its own odd number, or it would split exactly where the one before did.
        places = hashes * np.uint64(pow(2654435761, self.stage + 2, 2**32)) % 2**32 / 2**32
        hops = linked[np.searchsorted(np.cumsum(self._shares()[linked])[:-1], places, side="right")]
        return [(hop, batch.take(np.flatnonzero(hops == hop))) for hop in np.unique(hops).tolist()]

    def _pass_on(self, examples: Examples) -> tuple[int, Examples]:
        return int(self._trellis.linked(self.stage + 1)[self.replica].argmax()), examples


class SourceNode(Node):
    def __init__(self, chain: Chain) -> None:
        super().__init__(chain, -1, 0)
        self._sequence = 0

    def numbered(self, batch: Batch) -> Batch:
        """By the clock in microseconds, so that the numbers go on rising after a restart."""
        first = max(self._sequence, time.time_ns() // 1000)
        self._sequence = first + len(batch.deleted)
        return replace(batch, sequences=np.arange(first, self._sequence))

    def admit(self, batches: list[Batch], refusals: list[Refusal]) -> NodeOutcome:
        arrivals, count = [0] * len(self.chain.options.streams), sum(len(batch.deleted) for batch in batches)
        for batch in batches:
            arrivals[batch.stream] += len(batch.deleted) * (not batch.retried)
        counts = {"read": count + len(refusals), "refused": len(refusals), "retried": count - sum(arrivals)}
        onward = [routed for batch in batches for routed in self._route(batch)]
        return NodeOutcome(onward, refusals=refusals, note={"counts": counts, "arrivals": arrivals})

    def admit_examples(self, examples: list[Examples], refusals: list[Refusal]) -> NodeOutcome:
        return NodeOutcome([*map(self._pass_on, examples)], refusals=refusals)
