"""Kafka as a job's source."""

from collections.abc import Iterable, Mapping

from pyflink.common import Types
from pyflink.common.typeinfo import TypeInformation
from pyflink.datastream import DataStream, OutputTag, StreamExecutionEnvironment
from pyflink.table import DataTypes, Expression, Schema, StreamTableEnvironment, TableDescriptor
from pyflink.table.expressions import col

from mediastorm.io.kafka.security import java_properties
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.settings import Settings

# A topic's limit counts compressed bytes. What unpacks to more would break the channel to Python at every replay, so
# the JVM cuts it to a length that is sure to be refused.
_CUT_AT = {"payload": MAX_MESSAGE_BYTES + 1, "key": 2**16}


def bytes_type() -> TypeInformation:
    return Types.PRIMITIVE_ARRAY(Types.BYTE())


def bytes_tag(kind: str) -> OutputTag:
    return OutputTag(kind, bytes_type())


def union(streams: Iterable[DataStream]) -> DataStream:
    first, *others = streams
    return first.union(*others) if others else first


def _cut(field: str) -> Expression:
    if field not in _CUT_AT:
        return col(field)
    # A stream of rows has no type for bytes of a bounded length.
    return col(field).cast(DataTypes.VARBINARY(_CUT_AT[field])).cast(DataTypes.BYTES()).alias(field)


def read_topic(
    env: StreamExecutionEnvironment,
    settings: Settings,
    topic: str,
    group: str,
    start: Mapping[int, int] | None = None,
    with_key: bool = False,
    with_clock: bool = False,
) -> DataStream:
    """Rows of (payload, partition, offset, append time), from `start`, else from the group's offsets or the earliest.

    `with_key` adds the message's key, and `with_clock` then adds whose time it is: "LogAppendTime" or "CreateTime".
    It is a table because KafkaSource gives a Python job no offsets.
    """
    schema = (
        Schema.new_builder()
        .column("payload", DataTypes.BYTES())
        .column_by_metadata("partition", DataTypes.INT(), is_virtual=True)
        .column_by_metadata("offset", DataTypes.BIGINT(), is_virtual=True)
        .column_by_metadata("timestamp", DataTypes.TIMESTAMP_LTZ(3), is_virtual=True)
    )
    options = {
        "topic": topic,
        "value.format": "raw",
        "properties.bootstrap.servers": settings.kafka,
        "properties.group.id": group,
        "properties.isolation.level": "read_committed",
        "properties.auto.offset.reset": "earliest",
        "properties.allow.auto.create.topics": "false",
        "properties.fetch.max.bytes": str(8 * 2**20),
        "properties.max.partition.fetch.bytes": str(4 * 2**20),
        "properties.max.poll.records": "32",  # what a poll returns is unpacked at once
        "properties.receive.buffer.bytes": "-1",
        "scan.topic-partition-discovery.interval": "30 s",
        "scan.startup.mode": "specific-offsets" if start else "group-offsets",
        **{f"properties.{key}": value for key, value in java_properties(settings).items()},
    }
    if with_key:
        schema = schema.column("key", DataTypes.BYTES())
        options |= {"key.format": "raw", "key.fields": "key", "value.fields-include": "EXCEPT_KEY"}
    if with_clock:
        schema = schema.column_by_metadata("timestamp-type", DataTypes.STRING(), is_virtual=True)
    if start:
        options["scan.startup.specific-offsets"] = ";".join(f"partition:{p},offset:{o}" for p, o in start.items())
    descriptor = TableDescriptor.for_connector("kafka").schema(schema.build())
    for key, value in options.items():
        descriptor = descriptor.option(key, value)
    tables = StreamTableEnvironment.create(env)
    # The table's name is part of its operators' ids, and a job may read several topics.
    name = topic.rsplit(".", 1)[-1]
    tables.get_config().set("table.exec.uid.format", f"{name}-<transformation>")
    tables.create_temporary_table(f"`{name}`", descriptor.build())
    table = tables.from_path(f"`{name}`")
    return tables.to_data_stream(table.select(*map(_cut, table.get_resolved_schema().get_column_names())))
