"""Kafka as a job's sink."""

from pyflink.common.serialization import ByteArraySchema
from pyflink.datastream import DataStream
from pyflink.datastream.connectors.base import DeliveryGuarantee
from pyflink.datastream.connectors.kafka import KafkaRecordSerializationSchema, KafkaSink

from mediastorm.io.kafka.client import Topics
from mediastorm.io.kafka.security import java_properties
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.settings import Settings

_BATCH_BYTES = 256 * 2**10


def write_topic(stream: DataStream, settings: Settings, topic: str) -> None:
    """Send each value of a stream of bytes, at least once. Each must be within the topic's `SizeLimit`."""
    with Topics(settings) as topics:
        batch_bytes = min(_BATCH_BYTES, topics.max_message_bytes(topic))
    schema = KafkaRecordSerializationSchema.builder().set_topic(topic).set_value_serialization_schema(ByteArraySchema())
    sink = (
        KafkaSink.builder()
        .set_bootstrap_servers(settings.kafka)
        .set_record_serializer(schema.build())
        .set_delivery_guarantee(DeliveryGuarantee.AT_LEAST_ONCE)
        .set_property("max.request.size", str(MAX_MESSAGE_BYTES))
        .set_property("buffer.memory", str(2 * MAX_MESSAGE_BYTES))
        .set_property("batch.size", str(batch_bytes))
    )
    for key, value in java_properties(settings).items():
        sink = sink.set_property(key, value)
    name = topic.rsplit(".", 1)[-1]
    stream.sink_to(sink.build()).name(name).uid(f"sink-{name}").set_parallelism(stream._j_data_stream.getParallelism())
