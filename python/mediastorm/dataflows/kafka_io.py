"""Kafka as a job's source and sink."""

from collections.abc import Mapping

from pyflink.common import Types
from pyflink.common.serialization import ByteArraySchema
from pyflink.common.typeinfo import TypeInformation
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.datastream.connectors.base import DeliveryGuarantee
from pyflink.datastream.connectors.kafka import KafkaRecordSerializationSchema, KafkaSink
from pyflink.table import DataTypes, Schema, StreamTableEnvironment, TableDescriptor

from mediastorm.adapters.kafka_security import java_properties
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.settings import Settings


def bytes_type() -> TypeInformation:
    return Types.PRIMITIVE_ARRAY(Types.BYTE())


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
    return tables.to_data_stream(tables.from_path(f"`{name}`"))


def write_topic(stream: DataStream, settings: Settings, topic: str) -> None:
    """Send each value of a stream of bytes, at least once."""
    schema = KafkaRecordSerializationSchema.builder().set_topic(topic).set_value_serialization_schema(ByteArraySchema())
    sink = (
        KafkaSink.builder()
        .set_bootstrap_servers(settings.kafka)
        .set_record_serializer(schema.build())
        .set_delivery_guarantee(DeliveryGuarantee.AT_LEAST_ONCE)
        .set_property("max.request.size", str(MAX_MESSAGE_BYTES))
        .set_property("buffer.memory", str(2 * MAX_MESSAGE_BYTES))
        .set_property("batch.size", str(256 * 1024))
    )
    for key, value in java_properties(settings).items():
        sink = sink.set_property(key, value)
    name = topic.rsplit(".", 1)[-1]
    stream.sink_to(sink.build()).name(name).uid(f"sink-{name}").set_parallelism(stream._j_data_stream.getParallelism())
