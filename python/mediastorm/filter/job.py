"""The `filter` job: an operator for each replica of each stage, and a tuner whose points come back through Kafka.

No operator holds an item beyond its call, so an item is either decided, or in Kafka behind a checkpointed offset.
"""

import functools
import itertools
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import orjson
from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedCoProcessFunction, OutputTag, RuntimeContext
from pyflink.datastream.functions import BroadcastProcessFunction
from pyflink.datastream.state import MapStateDescriptor, ValueStateDescriptor
from threadpoolctl import threadpool_limits

from mediastorm.errors import InputError
from mediastorm.extract.extraction import allowed_path
from mediastorm.filter.items import Batch, read_messages
from mediastorm.filter.labelled import Examples, from_tags
from mediastorm.filter.model import Chain
from mediastorm.filter.model_file import chain_path, read_chain
from mediastorm.filter.nodes import Node, NodeOutcome, SourceNode
from mediastorm.filter.overflow import Overflow
from mediastorm.filter.stage_node import StageNode
from mediastorm.filter.tuner import Sent, Tuner
from mediastorm.io.kafka.poison import blaming_the_message, encode_refusal
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.records.answers import Refusal
from mediastorm.records.messages import Messages
from mediastorm.runtime.flink.batching import BatchFunction, BatchLimits
from mediastorm.runtime.flink.environment import Submission
from mediastorm.runtime.flink.kafka_source import bytes_tag, bytes_type, payloads_of, union
from mediastorm.runtime.flink.ticks import ticks
from mediastorm.runtime.flink.workers import Counters, Operator

_STATUS_MS = 1000
_BUNDLE_MS = 100  # A bundle costs milliseconds in each operator, however little it holds.
_BATCH = BatchLimits(ms=50, rows=2048, size=4 * 2**20)

Tagged = Iterator[tuple[OutputTag, bytes]]


def _points_state() -> MapStateDescriptor:
    return MapStateDescriptor("points", Types.STRING(), bytes_type())


def _place(topic: str, row: Any) -> str:
    return f"{topic} partition {row[1]} offset {row[2]}"


def _limits(submission: Submission) -> dict[str, SizeLimit]:
    return {kind: SizeLimit(submission.settings, submission.binding.topics[kind]) for kind in submission.job.outputs}


class RunNode(Operator, BroadcastProcessFunction):
    """One replica of a stage. Its points, pin, learner and recent scores are its broadcast state."""

    def __init__(self, submission: Submission, chain: Chain, stage: int, replica: int) -> None:
        self._limits, self._chain, self._stage, self._replica = _limits(submission), chain, stage, replica

    def open(self, context: RuntimeContext) -> None:
        threadpool_limits(1)
        self._node: Any = self._new_node()
        self.opened.callback(self._node.close)
        self._tags = functools.cache(bytes_tag)
        self._count, self._restored = Counters(context), False

    def process_broadcast_element(self, value: Any, ctx: BroadcastProcessFunction.Context) -> Tagged:
        self._restore(ctx)
        yield from self._steer(value)
        ctx.get_broadcast_state(_points_state()).put("node", orjson.dumps(self._saved()))

    def process_element(self, value: Any, ctx: BroadcastProcessFunction.ReadOnlyContext) -> Tagged:
        self._restore(ctx)
        # Only the operator before this one wrote it, and aligned checkpoints never store it.
        yield from self._take(pickle.loads(value))

    def _new_node(self) -> Node:
        return StageNode(self._chain, self._stage, self._replica)

    def _saved(self) -> dict[str, Any]:
        return self._node.saved()

    def _load(self, state: dict[str, Any]) -> None:
        self._node.restore(state)

    def _steer(self, row: Any) -> Tagged:
        return self._emit(self._node.control(row[0]), [])

    def _take(self, given: Any) -> Tagged:
        return self._work(functools.partial(self._node.take, given), [given] * isinstance(given, Batch), counted=True)

    def _work(self, work: Callable[[], NodeOutcome], batches: list[Batch], counted: bool) -> Tagged:
        try:
            with blaming_the_message:
                sent = list(self._messages(outcome := work()))
        except InputError as error:
            items = (item for batch in batches for item in zip(batch.sources, batch.ids, strict=True))
            refusals = [Refusal(source, str(error), id) for source, id in items]
            counts = {"read": 0 if counted else len(refusals), "refused": len(refusals)}
            outcome, sent = NodeOutcome(refusals=refusals, note={"counts": counts}), []
        yield from self._emit(outcome, sent)

    def _restore(self, ctx: Any) -> None:
        if not self._restored:  # Broadcast state cannot be read in `open`.
            self._restored = True
            if saved := ctx.get_broadcast_state(_points_state()).get("node"):
                self._load(orjson.loads(bytes(saved)))

    def _messages(self, outcome: NodeOutcome) -> Iterator[tuple[str, bytes]]:
        for hop, batch in outcome.onward:
            yield f"hop-{hop}", pickle.dumps(batch)
        for kind, batches in (
            ("accepted", outcome.accepted),
            ("overflow", outcome.shed * self._chain.options.overflow),
        ):
            for batch in batches:
                for _, message in batch.messages(self._chain, self._limits[kind], to_retry=kind == "overflow"):
                    if isinstance(message, Refusal):
                        outcome.take_back(message)
                    else:
                        yield kind, message
        if lines := [orjson.dumps(decision) for decision in outcome.decisions]:
            cut = self._limits["decisions"].cut(np.arange(len(lines)), lambda rows: b"\n".join(lines[r] for r in rows))
            decisions = list(outcome.decisions)
            for rows, joined in cut:
                if isinstance(joined, InputError):
                    outcome.take_back(Refusal(decisions[rows[0]]["source"], str(joined), decisions[rows[0]]["id"]))
                else:
                    yield "decisions", joined

    def _emit(self, outcome: NodeOutcome, sent: Sent) -> Tagged:
        if outcome.note:
            self._count(**outcome.note.get("counts", {}))
            yield self._tags("notes"), orjson.dumps(outcome.note)
        for kind, message in sent:
            yield self._tags(kind), message
        for refusal in outcome.refusals:
            yield self._tags("refused"), encode_refusal(refusal)


class RunSource(RunNode):
    """Reads the input and the labels, and at each tick some of the overflow, its place in which it saves too."""

    def __init__(self, submission: Submission, chain: Chain) -> None:
        super().__init__(submission, chain, -1, 0)
        self._settings, self._binding = submission.settings, submission.binding

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._overflow = self.opened.enter_context(Overflow(self._settings, self._binding, self._chain))
        self._allowed, self._ticked = functools.partial(allowed_path, folders=self._settings.image_folders), 0.0

    def _new_node(self) -> Node:
        return SourceNode(self._chain)

    def _saved(self) -> dict[str, Any]:
        return super()._saved() | {"overflow": self._overflow.position}

    def _load(self, state: dict[str, Any]) -> None:
        super()._load(state)
        self._overflow.position = state.get("overflow")

    def _steer(self, row: Any) -> Tagged:
        if row:
            yield from super()._steer([row])
        elif self._chain.options.overflow and time.monotonic() - self._ticked > 0.5:  # Ticks pile up behind a backlog.
            self._ticked, before = time.monotonic(), self._overflow.waiting
            (batches, refusals), superseded = self._overflow.work_off(self._node.points.room)
            if batches or refusals:
                yield from self._work(functools.partial(self._node.admit, batches, refusals), batches, counted=False)
            if superseded or before != self._overflow.waiting:
                note = {"counts": {"superseded": superseded}, "waiting": self._overflow.waiting}
                yield from self._emit(NodeOutcome(note=note), [])

    def _take(self, given: Any) -> Tagged:
        kind, messages = given
        for batches, refusals in read_messages(self._chain, self._binding.topics[kind], messages, self._allowed):
            if kind == "labels":
                yield from self._work(functools.partial(self._admit_labels, batches, refusals), [], counted=True)
                continue
            batches = [*map(self._node.numbered, batches)]
            for batch in batches if self._chain.options.overflow else ():
                self._overflow.note(batch)
            yield from self._work(functools.partial(self._node.admit, batches, refusals), batches, counted=False)

    def _admit_labels(self, batches: list[Batch], refusals: list[Refusal]) -> NodeOutcome:
        examples: list[Examples] = []
        for batch in batches:
            try:
                with blaming_the_message:
                    own, refused = from_tags(self._chain, batch)
            except InputError as error:
                own, refused = [], [Refusal(batch.sources[0], str(error))]
            examples, refusals = examples + own, refusals + refused
        return self._node.admit_examples(examples, refusals)


class Named(BatchFunction):
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def process(self, batch: Messages) -> list[bytes]:
        return [pickle.dumps((self._kind, batch))]


class Tune(KeyedCoProcessFunction):
    def __init__(self, submission: Submission, chain: Chain) -> None:
        self._topic, self._chain, self._limits = submission.binding.topics["control"], chain, _limits(submission)

    def open(self, context: RuntimeContext) -> None:
        self._state = context.get_state(ValueStateDescriptor("tuner", bytes_type()))
        self._tags = {kind: bytes_tag(kind) for kind in ("control", "status", "refused")}
        self._loaded: Tuner | None = None
        self._timer_is_set = False

    @property
    def _tuner(self) -> Tuner:
        self._loaded = self._loaded or Tuner(self._chain, self._state.value())
        return self._loaded

    def process_element1(self, value: bytes, ctx: KeyedCoProcessFunction.Context) -> Tagged:
        yield from self._emit(self._tuner.note(orjson.loads(value), time.time()))
        if not self._timer_is_set:  # so that the counts are published even if no interval ends
            self._timer_is_set = True
            ctx.timer_service().register_processing_time_timer(int(time.time() + 1) * 1000 + _STATUS_MS)

    def process_element2(self, value: Any, ctx: KeyedCoProcessFunction.Context) -> Tagged:
        try:
            sent = self._tuner.control(value[0], time.time())
        except InputError as error:
            sent = [("refused", encode_refusal(Refusal(_place(self._topic, value), str(error))))]
        yield from self._emit(sent)

    def on_timer(self, timestamp: int, ctx: KeyedCoProcessFunction.OnTimerContext) -> Tagged:
        self._timer_is_set = False
        yield self._fitted("status", orjson.dumps(self._tuner.status()))

    def _emit(self, sent: Sent) -> Tagged:
        self._state.update(self._tuner.saved())
        for kind, payload in sent:
            yield self._fitted(kind, payload)

    def _fitted(self, kind: str, payload: bytes) -> tuple[OutputTag, bytes]:
        kind, payload = self._limits[kind].or_refusal(kind, payload)
        return self._tags[kind], payload


def _side(operators: list[DataStream], kind: str) -> DataStream:
    return union(operator.get_side_output(bytes_tag(kind)) for operator in operators)


def wire_filter(
    submission: Submission, chain: Chain, items: DataStream, control: DataStream, ticking: DataStream
) -> dict[str, DataStream]:
    """`ticking` has the payloads of `control`, and empty ones as time passes."""

    def node(given: DataStream, steering: DataStream, function: RunNode, label: str, replica: int = 0) -> DataStream:
        operator = given.connect(steering.broadcast(_points_state())).process(function, bytes_type())
        # A slot has one Python process, so replicas in one slot would take turns.
        return operator.name(label).uid(label).slot_sharing_group(f"replica-{replica}" if replica else "default")

    layers = [[node(items, ticking, RunSource(submission, chain), "READ")]]
    for at, stage in enumerate(chain.stages):
        layers.append([])
        for hop, linked in enumerate(chain.trellis.linked(at).T):
            given = _side(list(itertools.compress(layers[-2], linked)), f"hop-{hop}")
            layers[-1].append(
                node(given, control, RunNode(submission, chain, at, hop), f"STAGE {stage.name} {hop}", hop)
            )
    nodes = [operator for layer in layers for operator in layer]
    keyed = _side(nodes, "notes").connect(control).key_by(lambda _: 0, lambda _: 0, Types.INT())
    tuner = keyed.process(Tune(submission, chain), bytes_type()).name("TUNE").uid("tune")
    return {
        "accepted": _side(layers[-1], "accepted"),
        "decisions": _side(nodes[1:], "decisions"),
        "overflow": _side(nodes[1:], "overflow"),
        "refused": _side([*nodes, tuner], "refused"),
        "status": _side([tuner], "status"),
        "control": _side([tuner], "control"),
    }


def build(submission: Submission) -> None:
    chain = read_chain(chain_path(submission.settings, submission.name))
    env = submission.environment(_BUNDLE_MS)
    env.set_parallelism(1)
    items, labels = (
        submission.read_batches(env, kind, Named(kind), name, _BATCH)
        for kind, name in ((chain.input, "BATCH"), ("labels", "LABELS"))
    )
    control = submission.read(env, "control")
    ticking = payloads_of(env, control).union(ticks(env))
    submission.write(wire_filter(submission, chain, items.union(labels), control, ticking))
    submission.start(env)
