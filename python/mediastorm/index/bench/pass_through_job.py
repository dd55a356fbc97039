"""The benchmarks' limit: Kafka > key_by > keyed buffer > HBase, with no work on the bytes."""

import secrets
import struct
from collections.abc import Iterator
from typing import Any

import orjson
from pyflink.common import Types
from pyflink.datastream import RuntimeContext

from mediastorm.index.declaration import CollectionJob
from mediastorm.index.storage import rows
from mediastorm.index.workers import Target
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.stores import open_store
from mediastorm.runtime.flink.batching import Batching
from mediastorm.runtime.flink.environment import Submission, even_keys, run_job
from mediastorm.runtime.flink.kafka_source import bytes_type

_BUFFER_BYTES = 2 * 2**20
_BUFFER_MS = 300
_CELL_BYTES = 512 * 1024
_PLACE = "<iq"  # partition and offset


class PassThrough(Batching):
    def __init__(self, target: Target) -> None:
        super().__init__(_BUFFER_BYTES, _BUFFER_MS, bounded=False)
        self._target = target

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._store = open_store(self._target.settings, 60)

    def batch(self, key: str, items: list[bytes]) -> list[bytes]:
        content, segment = b"".join(items), secrets.token_hex(8)
        cells = enumerate(content[start : start + _CELL_BYTES] for start in range(0, len(content), _CELL_BYTES))
        self._store.put([(rows.chunk_key(self._target.uid, segment, number), cell) for number, cell in cells])
        topic, through = (
            topic_name(self._target.name, "records"),
            dict(struct.unpack_from(_PLACE, item) for item in items),
        )
        return [orjson.dumps({"topic": topic, "partition": p, "through_offset": o}) for p, o in through.items()]


def build(submission: Submission) -> None:
    target, env = Target.named(submission.settings, submission.name), submission.environment()
    keys = even_keys(["buffer"] * submission.parallelism)

    def keyed(row: Any) -> tuple[str, bytes]:
        return keys[row[1] % len(keys)], struct.pack(_PLACE, row[1], row[2]) + row[0]

    def each(receipts: list[bytes]) -> Iterator[bytes]:
        yield from receipts

    receipts = (
        submission.read(env, "records")
        .map(keyed, Types.TUPLE([Types.STRING(), bytes_type()]))
        .key_by(lambda value: value[0], Types.STRING())
        .process(PassThrough(target), Types.PICKLED_BYTE_ARRAY())
        .flat_map(each, bytes_type())
    )
    submission.write({"receipts": receipts})
    submission.start(env)


class PassThroughJob(CollectionJob):
    name, inputs, outputs = "pass-through", ("records",), ("receipts",)
    follows_epoch = False
    build = staticmethod(build)


def main() -> None:
    run_job(PassThroughJob())
