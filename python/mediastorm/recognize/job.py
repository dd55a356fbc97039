"""The `recognize` job: a template, compiled to a DataStream graph between the topics `frames` and `events`.

The records between its operators are (worker, some packets).
"""

import collections
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import orjson
from pyflink.common import Configuration, Row, Types
from pyflink.common.typeinfo import TypeInformation
from pyflink.datastream import (
    DataStream,
    KeyedProcessFunction,
    KeyedStream,
    OutputTag,
    ProcessFunction,
    RuntimeContext,
    StreamExecutionEnvironment,
)
from pyflink.datastream.state import ValueStateDescriptor
from pyflink.java_gateway import get_gateway
from pyflink.table import StreamTableEnvironment
from pyflink.table.expressions import col, lit, row

from mediastorm.index.storage import rows
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.io.kafka.poison import encode_refusal
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.io.one_core import work_on_one_core
from mediastorm.recognize.declaration import JOB
from mediastorm.recognize.pipeline.host import Delivery, Host
from mediastorm.recognize.pipeline.intake import NOT_LET_IN, WAKE, FrameIntake, done_in
from mediastorm.recognize.pipeline.packets import (
    DROPPED,
    PROBE,
    PROCESSED,
    REFUSED,
    Packet,
    Result,
    decode_packet,
    encode_packet,
    result_of,
)
from mediastorm.recognize.pipeline.template import EVENTS, FRAMES, Template
from mediastorm.recognize.setups import load_setup
from mediastorm.runtime.flink.environment import Submission
from mediastorm.runtime.flink.kafka_source import bytes_tag, bytes_type, union
from mediastorm.runtime.flink.workers import Counters, Operator
from mediastorm.runtime.naming import flink_job_name
from mediastorm.runtime.recovery import Recovery
from mediastorm.runtime.rest import Flink
from mediastorm.settings import Settings

Outputs = Iterator[tuple[OutputTag, Any]]
_BUNDLE_MS = 5  # A lone frame hardly waits, and frames that queue share the cost of a bundle.
_CONFIG = {
    "execution.buffer-timeout.interval": "0 ms",
    "python.operator-chaining.enabled": "false",  # the template says what shares a worker
    # Aligning barriers would make every frame wait for the slowest worker.
    "execution.checkpointing.mode": "AT_LEAST_ONCE",
    "execution.checkpointing.timeout": "1 min",
    "execution.state-recovery.ignore-unclaimed-state": "true",  # the timers of stages that a new template lacks
}


def packets_type() -> TypeInformation:
    return Types.ROW([Types.INT(), bytes_type()])


def stage_tag(stage: str) -> OutputTag:
    return OutputTag(f"to-{stage}", packets_type())


class _HostOperator(Operator):
    def __init__(self, template: Template, name: str, parallelism: Mapping[str, int], settings: Settings) -> None:
        self._template, self._name, self._parallelism, self._settings = template, name, parallelism, settings

    def open(self, context: RuntimeContext) -> None:
        work_on_one_core()
        index = context.get_index_of_this_subtask()
        self._host = Host(self._template, self._name, self._parallelism, index, self._settings)
        self.opened.callback(self._host.close)
        self._stages = {stage: stage_tag(stage) for stage in self._parallelism}
        self._topics = {kind: bytes_tag(kind) for kind in JOB.outputs}
        self._count = Counters(context)

    def _work(self, packets: list[Packet]) -> Outputs:
        yield from self._send(self._host.receive(packets))
        self._count(**{f"micros_{stage}": round(seconds * 1e6) for stage, seconds in self._host.seconds.items()})
        self._host.seconds.clear()

    def _send(self, deliveries: Iterable[Delivery]) -> Outputs:
        """Each record costs a round trip between Java and Python, so what goes to one worker goes together."""
        together = collections.defaultdict(list)
        for stage, worker, data in deliveries:
            together[stage, worker].append(data)
        for (stage, worker), packets in together.items():
            yield self._stages[stage], Row(worker, rows.frame({}, packets))

    def _report(self, result: Result) -> Outputs:
        self._count(**{result.packet.status: 1})
        if result.packet.status == REFUSED:
            yield self._topics["refused"], encode_refusal(result.refusal())
        yield self._topics["outcomes"], encode_refusal(result.outcome(time.time()))


def _packets(data: bytes | None) -> list[Packet]:
    return [decode_packet(part) for part in rows.unframe(data)[1]] if data else []


class StageOperator(_HostOperator, ProcessFunction):
    def process_element(self, value: Any, ctx: ProcessFunction.Context) -> Outputs:
        yield from self._work(_packets(value[1]))


class OrderOperator(_HostOperator, KeyedProcessFunction):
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
    """Publishes each frame's events and outcome, and tells the intake that there is room for another."""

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


class IntakeOperator(_HostOperator, KeyedProcessFunction):
    """Reads `frames` and `acks`."""

    def __init__(self, template: Template, parallelism: Mapping[str, int], settings: Settings, job: str) -> None:
        super().__init__(template, FRAMES, parallelism, settings)
        self._topic = topic_name(job, "frames")

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._intake = FrameIntake(self._template.latency)
        # Only who is waiting, not the pixels: after a restart they are too old, but must still be accounted for.
        self._saved = context.get_state(ValueStateDescriptor("waiting-1", bytes_type()))
        self._waiting: list[Packet] | None = None

    def process_element(self, value: Any, ctx: KeyedProcessFunction.Context) -> Outputs:
        is_frame, payload, key, partition, offset, arrived = value
        if self._waiting is None:  # keyed state cannot be read in `open`
            self._waiting = _packets(self._saved.value())
            yield from self._pass(one.but(status=DROPPED, reason="the job restarted") for one in self._waiting)
            self._count(read=len(self._waiting), **dict.fromkeys((PROCESSED, DROPPED, REFUSED), 0))
        if is_frame:
            self._count(read=1)
            source = f"{self._topic} partition {partition} offset {offset}"
            yield from self._pass(self._intake.offer(payload, key, source, offset, arrived.to_epoch_milli() / 1000))
        elif payload == WAKE:
            yield from self._pass(self._intake.probes(max(self._parallelism.values())))
        elif (sequence := done_in(payload)) is not None:
            yield from self._pass(self._intake.done(sequence))
        if (waiting := self._intake.waiting()) != self._waiting:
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


def wire_pipeline(
    inputs: DataStream, template: Template, parallelism: Mapping[str, int], settings: Settings, job: str
) -> dict[str, DataStream]:
    """From the rows of `_intake_inputs` to a stream for each output topic."""
    operators: dict[str, DataStream] = {}
    for name in template.limits:
        stage, arguments = template.stages[name], (template, name, parallelism, settings)
        if name == FRAMES:
            operator = _keyed(inputs).process(IntakeOperator(template, parallelism, settings, job), bytes_type())
        else:
            hosts = dict.fromkeys(template.stages[source].host for source in stage.inputs)
            packets = union(_side(operators[host], stage_tag(name)) for host in hosts)
            if stage.via == "order":
                function = (
                    EndOperator(template, parallelism, settings, job) if name == EVENTS else OrderOperator(*arguments)
                )
                operator = _keyed(packets).process(function, bytes_type())
            else:
                operator = _to_workers(packets).process(StageOperator(*arguments), bytes_type())
        operators[name] = operator.name(f"STAGE {name}").uid(f"stage-{name}").set_parallelism(parallelism[name])

    sides = collections.defaultdict(list)
    for name, kinds in ((EVENTS, JOB.outputs), (FRAMES, ("outcomes", "refused"))):
        for kind in kinds:
            sides[kind].append(_side(operators[name], bytes_tag(kind)))
    return {kind: union(streams) for kind, streams in sides.items()}


# PyFlink's get_side_output, key_by and partition_custom each add Python operators that only move a field. These three
# use their Java halves alone, on rows that carry the worker's number first.
def _side(stream: DataStream, tag: OutputTag) -> DataStream:
    return DataStream(stream._j_data_stream.getSideOutput(tag.get_java_output_tag()))


def _keyed(stream: DataStream) -> KeyedStream:
    key = Types.ROW([Types.INT()]).get_java_type_info()
    keyed = stream._j_data_stream.keyBy(get_gateway().jvm.KeyByKeySelector(), key)
    return KeyedStream(keyed, stream.get_type().get_field_types()[1], stream)


def _to_workers(stream: DataStream) -> DataStream:
    jvm = get_gateway().jvm
    partitioner = jvm.org.apache.flink.python.legacy.IdPartitioner()
    return DataStream(stream._j_data_stream.partitionCustom(partitioner, jvm.PartitionCustomKeySelector()))


def _intake_inputs(env: StreamExecutionEnvironment, submission: Submission) -> DataStream:
    """Rows of (0, (whether it is a frame, payload, key, partition, offset, append time))."""
    with Topics(submission.settings) as topics:
        starts = {"frames": None, "acks": topics.offsets(submission.binding.topics["acks"], earliest=False)}
    message = Types.ROW([Types.BOOLEAN(), bytes_type(), bytes_type(), Types.INT(), Types.LONG(), Types.INSTANT()])
    plain = Types.ROW([Types.INT(), message])
    sources = {kind: submission.read(env, kind, at) for kind, at in starts.items()}
    tables, parts = StreamTableEnvironment.create(env), []
    tables.get_config().set("table.exec.uid.generation", "DISABLED")  # these steps have no state, and would share ids
    for kind, messages in sources.items():
        fields = map(col, ("payload", "key", "partition", "offset", "timestamp"))
        table = tables.from_data_stream(messages).select(lit(0), row(lit(kind == "frames"), *fields))
        parts.append(tables.to_data_stream(table))
        # The same rows, under the plain type that a keyed Python operator insists on.
        parts[-1]._j_data_stream.getTransformation().setOutputType(plain.get_java_type_info())
    return parts[0].union(parts[1])


def _take_over(env: StreamExecutionEnvironment, submission: Submission) -> None:
    """Stop the job that this one replaces. Doing so only now keeps the time to build a graph out of the pause."""
    settings, name, identity = submission.settings, submission.name, submission.binding.identity
    flink = Flink(settings.flink)
    for job in flink.jobs():
        if not job.ended and job.name == flink_job_name(name, "recognize", identity):
            resume = Configuration()
            savepoint = flink.stop(job.id, Recovery(settings, "recognize", name).folder(identity))
            resume.set_string("execution.state-recovery.path", savepoint)
            resume.set_string("execution.state-recovery.claim-mode", "CLAIM")
            env.configure(resume)


def build(submission: Submission) -> None:
    settings, name = submission.settings, submission.name
    setup, env = load_setup(settings, name), submission.environment(bundle_ms=_BUNDLE_MS, config=_CONFIG)
    env.set_parallelism(1)
    submission.write(wire_pipeline(_intake_inputs(env, submission), setup.template, setup.parallelism, settings, name))
    _take_over(env, submission)
    submission.start(env)
