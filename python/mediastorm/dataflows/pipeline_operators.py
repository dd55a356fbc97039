"""The Flink operators that carry a pipeline. Their records are (worker, some packets).

Frames that wait in an adapter need no Flink state: all the parts of a frame come before the checkpoint that follows it.
"""

import collections
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson
from pyflink.common import Row, Types
from pyflink.common.typeinfo import TypeInformation
from pyflink.datastream import KeyedProcessFunction, OutputTag, ProcessFunction, RuntimeContext
from pyflink.datastream.state import ValueStateDescriptor

from mediastorm.adapters.kafka import topic_name
from mediastorm.adapters.poison import encode_refusal
from mediastorm.adapters.size_limit import SizeLimit
from mediastorm.adapters.video.topics import OUTPUTS, WAKE, done_in
from mediastorm.dataflows.kafka_io import bytes_type
from mediastorm.dataflows.workers import Counters
from mediastorm.index import rows
from mediastorm.pipeline.gate import NOT_LET_IN, Gate
from mediastorm.pipeline.host import Delivery, Host
from mediastorm.pipeline.packets import DROPPED, PROBE, PROCESSED, REFUSED, Packet, decode_packet, encode_packet
from mediastorm.pipeline.process import work_on_one_core
from mediastorm.pipeline.results import Result, result_of
from mediastorm.pipeline.template import EVENTS, FRAMES, Template
from mediastorm.settings import Settings

Outputs = Iterator[tuple[OutputTag, Any]]


def packets_type() -> TypeInformation:
    return Types.ROW([Types.INT(), bytes_type()])


def stage_tag(stage: str) -> OutputTag:
    return OutputTag(f"to-{stage}", packets_type())


def topic_tag(kind: str) -> OutputTag:
    return OutputTag(kind, bytes_type())


class _Operator:
    def __init__(self, template: Template, name: str, parallelism: Mapping[str, int], settings: Settings) -> None:
        self._template, self._name, self._parallelism, self._settings = template, name, parallelism, settings

    def open(self, context: RuntimeContext) -> None:
        work_on_one_core()
        index = context.get_index_of_this_subtask()
        self._host = Host(self._template, self._name, self._parallelism, index, self._settings)
        self._stages = {stage: stage_tag(stage) for stage in self._parallelism}
        self._topics = {kind: topic_tag(kind) for kind in OUTPUTS}
        self._context, self._counters = context, dict[str, Counters]()

    def close(self) -> None:
        if hasattr(self, "_host"):
            self._host.close()

    def _count(self, name: str, count: int = 1) -> None:
        if name not in self._counters:
            self._counters[name] = Counters(self._context, name)
        self._counters[name](**{name: count})

    def _work(self, packets: list[Packet]) -> Outputs:
        yield from self._send(self._host.receive(packets))
        for stage, seconds in self._host.seconds.items():
            self._count(f"micros_{stage}", round(seconds * 1e6))
        self._host.seconds.clear()

    def _send(self, deliveries: Iterable[Delivery]) -> Outputs:
        """Each record costs a round trip between Java and Python, so what goes to one worker goes together."""
        together = collections.defaultdict(list)
        for stage, worker, data in deliveries:
            together[stage, worker].append(data)
        for (stage, worker), packets in together.items():
            yield self._stages[stage], Row(worker, rows.frame({}, packets))

    def _report(self, result: Result) -> Outputs:
        self._count(result.packet.status)
        if result.packet.status == REFUSED:
            yield self._topics["refused"], encode_refusal(result.refusal())
        yield self._topics["outcomes"], encode_refusal(result.outcome(time.time()))


def _packets(data: bytes | None) -> list[Packet]:
    return [decode_packet(part) for part in rows.unframe(data)[1]] if data else []


class StageOperator(_Operator, ProcessFunction):
    def process_element(self, value: Any, ctx: ProcessFunction.Context) -> Outputs:
        yield from self._work(_packets(value[1]))


class OrderOperator(_Operator, KeyedProcessFunction):
    """Keyed only to have timers, by which it stops waiting for a frame."""

    _timer: int | None = None

    def process_element(self, value: bytes, ctx: KeyedProcessFunction.Context) -> Outputs:
        yield from self._work(_packets(value))
        self._set_timer(ctx)

    def on_timer(self, timestamp: int, ctx: KeyedProcessFunction.OnTimerContext) -> Outputs:
        self._timer = None
        yield from self._work([])
        self._set_timer(ctx)

    def _set_timer(self, ctx: KeyedProcessFunction.Context) -> None:
        if (due := self._host.inbox.due()) and (self._timer is None or due * 1000 < self._timer - 1):
            self._timer = int(due * 1000) + 1
            ctx.timer_service().register_processing_time_timer(self._timer)


class EndOperator(OrderOperator):
    """Publishes each frame's events and outcome, and tells the gate that there is room for another."""

    def __init__(self, template: Template, parallelism: Mapping[str, int], settings: Settings, job: str) -> None:
        super().__init__(template, EVENTS, parallelism, settings)
        self._limit = SizeLimit(settings, topic_name(job, "events"))

    def _work(self, packets: list[Packet]) -> Outputs:
        for packet in self._host.inbox.take(packets, time.time()):
            if packet.status != PROBE:
                yield from self._publish(result_of(packet))
            if packet.status == PROBE or self._template.latency:
                yield self._topics["acks"], orjson.dumps({"done": packet.sequence})

    def _publish(self, result: Result) -> Outputs:
        events = [orjson.dumps(event) for event in result.events]
        if not self._limit.admits(size := max(map(len, events), default=0)):
            reason = str(self._limit.too_large(size, "one of its events"))
            result, events = Result(result.packet.failed(REFUSED, reason), []), []
        yield from ((self._topics["events"], event) for event in events)
        yield from self._report(result)


class GateOperator(_Operator, KeyedProcessFunction):
    """Reads `frames` and `acks`."""

    def __init__(self, template: Template, parallelism: Mapping[str, int], settings: Settings, job: str) -> None:
        super().__init__(template, FRAMES, parallelism, settings)
        self._topic = topic_name(job, "frames")

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._gate = Gate(self._template.latency)
        # Only who is waiting, not the pixels: after a restart they are too old, but must still be accounted for.
        self._saved = context.get_state(ValueStateDescriptor("waiting-1", bytes_type()))
        self._waiting: list[Packet] | None = None

    def process_element(self, value: Any, ctx: KeyedProcessFunction.Context) -> Outputs:
        is_frame, payload, key, partition, offset, arrived = value
        if self._waiting is None:  # keyed state cannot be read in `open`
            self._waiting = _packets(self._saved.value())
            yield from self._pass(one.but(status=DROPPED, reason="the job restarted") for one in self._waiting)
            for name in ("read", PROCESSED, DROPPED, REFUSED):
                self._count(name, len(self._waiting) if name == "read" else 0)
        if is_frame:
            self._count("read")
            source = f"{self._topic} partition {partition} offset {offset}"
            yield from self._pass(self._gate.offer(payload, key, source, offset, arrived.to_epoch_milli() / 1000))
        elif payload == WAKE:
            yield from self._pass(self._gate.probes(max(self._parallelism.values())))
        elif (sequence := done_in(payload)) is not None:
            yield from self._pass(self._gate.done(sequence))
        if (waiting := self._gate.waiting()) != self._waiting:
            self._waiting = waiting
            self._saved.update(rows.frame({}, [encode_packet(packet) for packet in waiting]))

    def _pass(self, packets: Iterable[Packet]) -> Outputs:
        started = time.perf_counter()
        packets = list(packets)
        self._host.seconds[FRAMES] += time.perf_counter() - started
        for packet in packets:
            if packet.sequence == NOT_LET_IN:
                yield from self._report(Result(packet, []))
        yield from self._work([packet for packet in packets if packet.sequence != NOT_LET_IN])
