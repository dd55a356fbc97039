"""A job for `flink run -py copy_job.py KAFKA TOPIC`: Python copies the start of each message to TOPIC-out."""

import sys

from pyflink.common import Types, WatermarkStrategy
from pyflink.common.serialization import ByteArraySchema
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors.kafka import KafkaRecordSerializationSchema, KafkaSink, KafkaSource

kafka, topic = sys.argv[1:]
source = KafkaSource.builder().set_bootstrap_servers(kafka).set_topics(topic)
record = KafkaRecordSerializationSchema.builder().set_topic(f"{topic}-out")
sink = KafkaSink.builder().set_bootstrap_servers(kafka)
environment = StreamExecutionEnvironment.get_execution_environment()
(
    environment.from_source(
        source.set_value_only_deserializer(ByteArraySchema()).build(), WatermarkStrategy.no_watermarks(), "in"
    )
    .map(lambda message: message[:5], Types.PRIMITIVE_ARRAY(Types.BYTE()))
    .sink_to(sink.set_record_serializer(record.set_value_serialization_schema(ByteArraySchema()).build()).build())
)
environment.execute(topic)
