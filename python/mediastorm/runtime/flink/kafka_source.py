"""Kafka as a job's source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pyflink.common import Types
from pyflink.common.typeinfo import TypeInformation
from pyflink.datastream import DataStream, OutputTag, StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway
from pyflink.table import DataTypes, Schema, StreamTableEnvironment, Table, TableDescriptor
from pyflink.table.expressions import call_sql, col

from mediastorm.io.kafka.security import java_properties
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.records.messages import OVERSIZED, Messages
from mediastorm.runtime.flink.batching import BatchFunction, BatchLimits, batched, table_environment
from mediastorm.settings import Settings

_KEY_BYTES = 4096  # a longer key is cut to this, which is still too long for an id
_LATEST_MS = 9 * 10**12  # pandas has no time past 2262, and some producers give nanoseconds for milliseconds
_WITHIN_LIMIT = f"""CAST(
    CASE WHEN CAST(payload AS VARBINARY({MAX_MESSAGE_BYTES})) <> payload THEN x'{OVERSIZED.hex()}' ELSE payload END
AS BYTES)"""


def bytes_type() -> TypeInformation:
    return Types.PRIMITIVE_ARRAY(Types.BYTE())


def bytes_tag(kind: str) -> OutputTag:
    return OutputTag(kind, bytes_type())


def union(streams: Iterable[DataStream]) -> DataStream:
    first, *others = streams
    return first.union(*others) if others else first


def payloads_of(env: StreamExecutionEnvironment, rows: DataStream) -> DataStream:
    """Of `TopicSource.rows`, as the bytes that a batch function or `ticks` gives. A null is empty."""
    tables = table_environment(env)
    tables.get_config().set("table.exec.uid.generation", "DISABLED")  # it has no state, and would share an id
    table = tables.from_data_stream(rows).select(call_sql("COALESCE(payload, CAST(x'' AS BYTES))"))
    types = get_gateway().jvm.org.apache.flink.table.api.DataTypes
    return DataStream(tables._j_tenv.toDataStream(table._j_table, types.BYTES()))


@dataclass(frozen=True)
class TopicSource:
    """It reads from `start`, else from the group's offsets or the earliest."""

    settings: Settings
    topic: str
    group: str
    start: Mapping[int, int] | None
    uid: str  # under which a checkpoint holds the offsets
    headers: Sequence[str] = ()  # the names of those that its messages are to have

    def batches(
        self, env: StreamExecutionEnvironment, function: BatchFunction, name: str, limits: BatchLimits, routed: bool
    ) -> DataStream:
        tables = table_environment(env)
        table, parallelism = self._table(tables), env.get_parallelism()
        unpack = partial(_messages, self.headers)
        outputs = batched(tables, table, unpack, function, name, limits, parallelism, routed, _WITHIN_LIMIT)
        return self._identified(outputs)

    def rows(self, env: StreamExecutionEnvironment) -> DataStream:
        tables = table_environment(env)
        others = map(col, ("partition", "offset", "timestamp", "key"))
        table = self._table(tables).select(call_sql(_WITHIN_LIMIT).alias("payload"), *others)
        return self._identified(tables.to_data_stream(table))

    def _identified(self, stream: DataStream) -> DataStream:
        step, kind = stream._j_data_stream.getTransformation(), self.topic.rsplit(".", 1)[-1]
        while step.getInputs():
            step = step.getInputs()[0]
        step.setUid(self.uid)
        step.setName(kind)
        return stream

    def _table(self, tables: StreamTableEnvironment) -> Table:
        """It is a table because KafkaSource gives a Python job no offsets."""
        schema = (
            Schema.new_builder()
            .column("payload", DataTypes.BYTES())
            .column("key", DataTypes.BYTES())
            .column_by_metadata("partition", DataTypes.INT(), is_virtual=True)
            .column_by_metadata("offset", DataTypes.BIGINT(), is_virtual=True)
            .column_by_metadata("timestamp", DataTypes.TIMESTAMP_LTZ(3), is_virtual=True)
            .column_by_metadata("timestamp-type", DataTypes.STRING(), is_virtual=True)
        )
        if self.headers:
            schema.column_by_metadata("headers", DataTypes.MAP(DataTypes.STRING(), DataTypes.BYTES()), is_virtual=True)
        headers = "".join(
            f", CAST(CAST(headers['{name}'] AS VARBINARY({_KEY_BYTES})) AS BYTES) AS header{at}"
            for at, name in enumerate(name.replace("'", "''") for name in self.headers)
        )
        options = {
            "topic": self.topic,
            "value.format": "raw",
            "value.fields-include": "EXCEPT_KEY",
            "key.format": "raw",
            "key.fields": "key",
            "properties.bootstrap.servers": self.settings.kafka,
            "properties.group.id": self.group,
            "properties.isolation.level": "read_committed",
            "properties.auto.offset.reset": "earliest",
            "properties.allow.auto.create.topics": "false",
            "properties.fetch.max.bytes": str(8 * 2**20),
            "properties.max.partition.fetch.bytes": str(4 * 2**20),
            "properties.max.poll.records": "32",  # what a poll returns is unpacked at once
            "properties.receive.buffer.bytes": "-1",
            "scan.topic-partition-discovery.interval": "30 s",
            "scan.startup.mode": "specific-offsets" if self.start else "group-offsets",
            **{f"properties.{key}": value for key, value in java_properties(self.settings).items()},
        }
        if self.start:
            options["scan.startup.specific-offsets"] = ";".join(
                f"partition:{p},offset:{o}" for p, o in self.start.items()
            )
        descriptor = TableDescriptor.for_connector("kafka").schema(schema.build())
        for key, value in options.items():
            descriptor = descriptor.option(key, value)
        tables.create_temporary_table("topic", descriptor.build())
        # A stream of rows has no type for bytes of a bounded length, hence the outer cast.
        return tables.sql_query(f"""
            SELECT
                payload,
                `partition`,
                `offset`,
                LEAST(`timestamp`, TO_TIMESTAMP_LTZ({_LATEST_MS}, 3)) AS `timestamp`,
                CAST(CAST(`key` AS VARBINARY({_KEY_BYTES})) AS BYTES) AS `key`,
                `timestamp-type` = 'LogAppendTime' AS by_broker
                {headers}
            FROM topic
        """)


def _messages(names: Sequence[str], *columns: np.ndarray) -> Messages:
    payloads, partitions, offsets, times, keys, by_broker, *values = columns
    times, headers = times.astype("datetime64[ms]").view(np.int64), np.empty(len(offsets), object)
    if names:
        headers[:] = [dict(zip(names, own, strict=True)) for own in zip(*values, strict=True)]
    return Messages(payloads, partitions.astype(np.int64), offsets, times, keys, by_broker, headers)
