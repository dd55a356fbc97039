"""The `index` job: MAP 1, COMBINE, MAP 2 and REDUCE as Flink operators. index/phases.py does their work.

Nothing is lost because a record is always in Kafka behind a checkpointed offset, in COMBINE's keyed state, or
published. MAP 2 and REDUCE write inside their call, and so finish before the next checkpoint does.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import orjson
from pyflink.common import Types
from pyflink.datastream import DataStream, ProcessFunction, RuntimeContext

from mediastorm.errors import ServiceError
from mediastorm.index import phases, slices
from mediastorm.index.offsets.audit import audit
from mediastorm.index.offsets.repair import Keyed
from mediastorm.index.offsets.repair_thread import Outputs, RepairThread
from mediastorm.index.offsets.stamping import Stamper
from mediastorm.index.slices import Message
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.refusals import input_partition
from mediastorm.index.workers import CollectionOperator, Target
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.io.kafka.poison import encode_refusal
from mediastorm.records.watermarks import shard_name
from mediastorm.runtime.flink.batching import Batching
from mediastorm.runtime.flink.environment import Submission, even_keys
from mediastorm.runtime.flink.kafka_source import bytes_tag, bytes_type
from mediastorm.runtime.flink.workers import Background, Counters

GATHER_MS = 300
GATHER_BYTES = 8 * 2**20
GRACE_SECONDS = 10

_CODEBOOK_SECONDS = 0.25

# A source's element -> payload, partition, offset, time, and for Kafka whether the broker gave that time
Unpack = Callable[[Any], tuple[Any, ...]]


class _Phase(CollectionOperator):
    def __init__(self, target: Target, epoch: int) -> None:
        self._target, self._epoch = target, epoch
        self._topic = topic_name(target.name, "records")

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._log = self.opened.enter_context(Log(self._target.settings))


class Map1(_Phase, ProcessFunction):
    def __init__(self, target: Target, epoch: int, unpack: Unpack, keys: list[str]) -> None:
        super().__init__(target, epoch)
        self._unpack, self._keys = unpack, keys
        self._checked = -_CODEBOOK_SECONDS

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._stamper = Stamper(self._stored, self._epoch, self._log)

    def process_element(self, value: Any, ctx: ProcessFunction.Context) -> Iterator[tuple[str, bytes]]:
        payload, partition, offset, appended, *clock = self._unpack(value)
        if time.monotonic() - self._checked >= _CODEBOOK_SECONDS:
            self._codebook, self._checked = self._stored.codebook(self._stored.manifest().codebook), time.monotonic()
        appended, first = self._stamper.stamp(partition, offset, appended, *clock) if clock else (appended, offset)
        message = Message(self._epoch, appended, partition, offset, first, payload)
        for shard, item in phases.map1(self._codebook, self._topic, message, len(self._keys)):
            yield self._keys[shard], slices.encode(item)


class Combine(_Phase, Batching):
    def __init__(self, target: Target, epoch: int) -> None:
        _Phase.__init__(self, target, epoch)
        Batching.__init__(self, GATHER_BYTES, GATHER_MS, target.settings.embedded)

    def open(self, context: RuntimeContext) -> None:
        _Phase.open(self, context)
        Batching.open(self, context)

    def batch(self, key: str, items: list[bytes]) -> phases.Gathered:
        codebook = self._stored.codebook(self._stored.manifest().codebook)
        decoded = [slices.decode(item, self._target.spec) for item in items]
        return phases.combine(codebook, self._topic, key.split("#")[0], decoded)


class Map2(_Phase, ProcessFunction):
    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._count = Counters(context)

    def process_element(self, value: phases.Gathered, ctx: ProcessFunction.Context) -> Iterator[bytes]:
        sublist, indexed = phases.map2(self._stored, value), 0 if value.records is None else len(value.records)
        self._count(read=indexed + len(sublist.refusals), indexed=indexed, refused=len(sublist.refusals))
        yield sublist.to_bytes()


class Reduce(_Phase, ProcessFunction):
    """There is one of these, so the compactor and the repairer live here."""

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._receipted: dict[int, int] = {}
        self._refused = bytes_tag("refused")
        compactor = Compactor(self._stored)
        self._compactor = Background(
            f"the compactor of {self._target.name}", lambda: compactor.compact(GRACE_SECONDS), 2
        )
        self.opened.callback(self._compactor.stop)
        self._repairs = None if self._target.settings.embedded else self._start_repairs()
        if self._repairs:
            self.opened.callback(self._repairs.stop)

    def process_element(self, value: bytes, ctx: ProcessFunction.Context) -> Iterator[Any]:
        sublist = phases.Sublist.from_bytes(value)
        manifest = phases.reduce(self._stored, sublist)
        self._compactor.wake()
        for refusal in sublist.refusals:
            yield self._refused, encode_refusal(refusal)
        if any(len(progress.witnesses) > 1 for progress in manifest.watermarks.values()) and self._repairs:
            try:
                manifest = audit(self._stored, self._log, doubted_only=True)
            except ServiceError:
                return  # the repairer sends these receipts once Kafka answers
        yield from self._receipts(manifest)

    def _receipts(self, manifest: Manifest) -> Iterator[bytes]:
        for partition, through in manifest.through(self._epoch).items():
            if through != self._receipted.get(partition, -1):
                topic, number = input_partition(self._target.name, partition)
                yield orjson.dumps({"topic": topic, "partition": number, "through_offset": through})
                self._receipted[partition] = through

    def _start_repairs(self) -> RepairThread:
        def write(messages: list[Keyed]) -> Outputs:
            written = phases.write_messages(self._stored, self._topic, [message for message, _ in messages])
            return [("refused", encode_refusal(refusal)) for refusal in written.refusals]

        def receipts(manifest: Manifest) -> Outputs:
            return (("receipts", receipt) for receipt in self._receipts(manifest))

        return RepairThread(self._target.settings, self._stored, self._epoch, "records", write, receipts)


def wire_indexing(
    source: DataStream, unpack: Unpack, target: Target, epoch: int, shards: int
) -> tuple[DataStream, DataStream]:
    """Add the four phases to `source`, and return the streams of receipts and of refusals."""
    keys = even_keys([shard_name(shard, shards) for shard in range(shards)])
    receipts = (
        source.process(Map1(target, epoch, unpack, keys), Types.TUPLE([Types.STRING(), bytes_type()]))
        .name("MAP 1")
        .uid("map-1")
        .key_by(lambda keyed: keyed[0], Types.STRING())
        .process(Combine(target, epoch), Types.PICKLED_BYTE_ARRAY())  # chained to MAP 2, so never serialised
        .name("COMBINE")
        .uid("combine")
        .process(Map2(target, epoch), bytes_type())
        .name("MAP 2")
        .uid("map-2")
        .rebalance()
        .process(Reduce(target, epoch), bytes_type())
        .name("REDUCE")
        .uid("reduce")
        .set_parallelism(1)
    )
    return receipts, receipts.get_side_output(bytes_tag("refused"))


def _from_kafka(row: Any) -> tuple[bytes | None, int, int, int, bool]:
    payload, partition, offset, appended, clock = row
    return payload, partition, offset, appended.to_epoch_milli(), clock == "LogAppendTime"


def build(submission: Submission) -> None:
    target, epoch = Target.named(submission.settings, submission.name), submission.binding.epoch
    env = submission.environment()
    source = submission.read(env, "records", target.resume_offsets(epoch, "records"), with_clock=True)
    receipts, refused = wire_indexing(source, _from_kafka, target, epoch, submission.parallelism)
    submission.write({"receipts": receipts, "refused": refused})
    submission.start(env)
