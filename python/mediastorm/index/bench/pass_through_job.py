"""The benchmarks' limit: Kafka > shuffle > a buffer of 300 ms or 2 MB > HBase, with no work on the bytes."""

import secrets
import struct
from collections.abc import Iterator

import orjson

from mediastorm.index.declaration import CollectionJob
from mediastorm.index.storage import rows
from mediastorm.index.workers import CollectionOperator, Target
from mediastorm.io.kafka.client import topic_name
from mediastorm.records.messages import Messages
from mediastorm.runtime.flink.batching import BatchFunction, BatchLimits, in_batches
from mediastorm.runtime.flink.environment import Submission, run_job

_JOIN = BatchLimits(ms=50)
_BUFFER = BatchLimits(ms=150, rows=256, size=2 * 2**20)
_CELL_BYTES = 512 * 1024
_HEADER = struct.Struct("<I")


class JoinPayloads(BatchFunction):
    """For each subtask, the last offsets of its partitions and then their payloads."""

    def __init__(self, subtasks: int) -> None:
        self._subtasks = subtasks

    def process(self, batch: Messages) -> Iterator[bytes | None]:
        for subtask in range(self._subtasks):
            own = batch.take(batch.partitions % self._subtasks == subtask)
            through = orjson.dumps([(partition, int(own.offsets[at[-1]])) for partition, at in own.by_partition()])
            yield b"".join([_HEADER.pack(len(through)), through, *own.payloads]) if len(own) else None


class StorePayloads(CollectionOperator, BatchFunction):
    def process(self, batch: list[bytes]) -> Iterator[bytes]:
        content, segment, topic = b"".join(batch), secrets.token_hex(8), topic_name(self._target.name, "records")
        cells = enumerate(content[start : start + _CELL_BYTES] for start in range(0, len(content), _CELL_BYTES))
        self._stored.store.put([(rows.chunk_key(self._target.uid, segment, number), cell) for number, cell in cells])
        headers = (item[_HEADER.size : _HEADER.size + _HEADER.unpack_from(item)[0]] for item in batch)
        for partition, offset in dict(pair for header in headers for pair in orjson.loads(header)).items():
            yield orjson.dumps({"topic": topic, "partition": partition, "through_offset": offset})


def build(submission: Submission) -> None:
    target, env = Target.named(submission.settings, submission.name), submission.environment()
    joined = submission.read_batches(env, "records", JoinPayloads(submission.parallelism), "JOIN", _JOIN, routed=True)
    submission.write({"receipts": in_batches(joined, StorePayloads(target), "STORE", _BUFFER)})
    submission.start(env)


class PassThroughJob(CollectionJob):
    name, inputs, outputs = "pass-through", ("records",), ("receipts",)
    follows_epoch = False
    build = staticmethod(build)


def main() -> None:
    run_job(PassThroughJob())
