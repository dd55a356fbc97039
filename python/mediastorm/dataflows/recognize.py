"""The `recognize` job: a template, compiled to a DataStream graph between the topics `frames` and `events`."""

import collections
from collections.abc import Mapping

from pyflink.common import Configuration, Types
from pyflink.datastream import DataStream, KeyedStream, OutputTag, StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway
from pyflink.table import StreamTableEnvironment
from pyflink.table.expressions import col, lit, row

from mediastorm.adapters.flink import Flink
from mediastorm.adapters.kafka import Topics, topic_name
from mediastorm.adapters.video.topics import OUTPUTS, ensure_topics
from mediastorm.dataflows.environment import Submission, run_job
from mediastorm.dataflows.kafka_io import bytes_type, read_topic
from mediastorm.dataflows.kafka_sink import write_topic
from mediastorm.dataflows.naming import flink_job_name
from mediastorm.dataflows.pipeline_operators import (
    EndOperator,
    GateOperator,
    OrderOperator,
    StageOperator,
    stage_tag,
    topic_tag,
)
from mediastorm.dataflows.recovery import Recovery
from mediastorm.pipeline.setups import load_setup
from mediastorm.pipeline.template import EVENTS, FRAMES, Template
from mediastorm.settings import Settings

_CONFIG = {
    # A frame is much work for one record, so none waits for company.
    "python.fn-execution.bundle.size": "1",
    "execution.buffer-timeout.interval": "0 ms",
    "python.operator-chaining.enabled": "false",  # the template says what shares a worker
    # Aligning barriers would make every frame wait for the slowest worker.
    "execution.checkpointing.mode": "AT_LEAST_ONCE",
    "execution.checkpointing.timeout": "1 min",
    "execution.state-recovery.ignore-unclaimed-state": "true",  # the timers of stages that a new template lacks
}


def wire_pipeline(
    inputs: DataStream, template: Template, parallelism: Mapping[str, int], settings: Settings, job: str
) -> dict[str, DataStream]:
    """From the rows of `_gate_inputs` to a stream for each of OUTPUTS."""
    operators: dict[str, DataStream] = {}
    for name in template.limits:
        stage, arguments = template.stages[name], (template, name, parallelism, settings)
        if name == FRAMES:
            operator = _keyed(inputs).process(GateOperator(template, parallelism, settings, job), bytes_type())
        else:
            hosts = dict.fromkeys(template.stages[source].host for source in stage.inputs)
            first, *others = (_side(operators[host], stage_tag(name)) for host in hosts)
            packets = first.union(*others) if others else first
            if stage.via == "order":
                function = (
                    EndOperator(template, parallelism, settings, job) if name == EVENTS else OrderOperator(*arguments)
                )
                operator = _keyed(packets).process(function, bytes_type())
            else:
                operator = _to_workers(packets).process(StageOperator(*arguments), bytes_type())
        operators[name] = operator.name(f"STAGE {name}").uid(f"stage-{name}").set_parallelism(parallelism[name])

    sides = collections.defaultdict(list)
    for name, kinds in ((EVENTS, OUTPUTS), (FRAMES, ("outcomes", "refused"))):
        for kind in kinds:
            sides[kind].append(_side(operators[name], topic_tag(kind)))
    return {kind: first.union(*others) if others else first for kind, (first, *others) in sides.items()}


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


def _gate_inputs(env: StreamExecutionEnvironment, settings: Settings, name: str) -> DataStream:
    """Rows of (0, (whether it is a frame, payload, key, partition, offset, append time))."""
    with Topics(settings) as topics:
        starts = {"frames": None, "acks": topics.offsets(topic_name(name, "acks"), earliest=False)}
    message = Types.ROW([Types.BOOLEAN(), bytes_type(), bytes_type(), Types.INT(), Types.LONG(), Types.INSTANT()])
    plain = Types.ROW([Types.INT(), message])
    group = f"mediastorm.{name}.recognize"
    sources = {kind: read_topic(env, settings, topic_name(name, kind), group, at, True) for kind, at in starts.items()}
    tables, parts = StreamTableEnvironment.create(env), []
    tables.get_config().set("table.exec.uid.generation", "DISABLED")  # these steps have no state, and would share ids
    for kind, messages in sources.items():
        fields = map(col, ("payload", "key", "partition", "offset", "timestamp"))
        table = tables.from_data_stream(messages).select(lit(0), row(lit(kind == "frames"), *fields))
        parts.append(tables.to_data_stream(table))
        # The same rows, under the plain type that a keyed Python operator insists on.
        parts[-1]._j_data_stream.getTransformation().setOutputType(plain.get_java_type_info())
    return parts[0].union(parts[1])


def _take_over(env: StreamExecutionEnvironment, submission: Submission, identity: str) -> None:
    """Stop the job that this one replaces. Doing so only now keeps the time to build a graph out of the pause."""
    settings, name = submission.settings, submission.name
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
    setup, identity = load_setup(settings, name), ensure_topics(settings, name)
    env = submission.environment(bundle_ms=1000, config=_CONFIG)
    env.set_parallelism(1)
    inputs = _gate_inputs(env, settings, name)
    for kind, stream in wire_pipeline(inputs, setup.template, setup.parallelism, settings, name).items():
        write_topic(stream, settings, topic_name(name, kind))
    _take_over(env, submission, identity)
    submission.start(env, identity)


def main() -> None:
    run_job("recognize", build)
