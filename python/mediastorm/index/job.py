"""The `index` job: MAP 1, COMBINE, MAP 2 and REDUCE as Flink operators. index/phases.py does their work.

Nothing is lost because no operator keeps a record beyond its call, and every call ends before the next checkpoint does.
So a record is either published, or in Kafka behind a checkpointed offset.
"""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from pyflink.datastream import DataStream
from pyflink.table.udf import FunctionContext

from mediastorm.index import phases, slices
from mediastorm.index.offsets.inputs import InputTopic, input_topics
from mediastorm.index.offsets.receipts import ReceiptThread
from mediastorm.index.offsets.repair_thread import Outputs, RepairThread
from mediastorm.index.offsets.stamping import Stamper
from mediastorm.index.offsets.update_thread import UpdateThread
from mediastorm.index.stamped_messages import StampedMessages, Unpack
from mediastorm.index.storage.paging_policy import write_delay
from mediastorm.index.upkeep import Upkeep
from mediastorm.index.workers import CollectionOperator, Target
from mediastorm.io.kafka.log import Log
from mediastorm.io.kafka.poison import encode_refusal
from mediastorm.io.kafka.translation import Translator
from mediastorm.io.objects import Objects
from mediastorm.records.block import Records
from mediastorm.records.hashing import shard_slots
from mediastorm.records.updates import update_rows
from mediastorm.records.watermarks import shard_name
from mediastorm.runtime.flink.batching import BatchFunction, BatchLimits, in_batches
from mediastorm.runtime.flink.environment import STATELESS, Submission
from mediastorm.runtime.flink.kafka_source import union
from mediastorm.runtime.flink.workers import Counters

_MAP_1 = BatchLimits(ms=50)
_MAP_1_OF_TEXTS = BatchLimits(ms=50, rows=256, size=2**18)  # a checkpoint waits for the model
_COMBINE = BatchLimits(ms=100, rows=256, size=16 * 2**20)
_REDUCE = BatchLimits(ms=20, rows=256)
_CODEBOOK_SECONDS = 0.5
_FEW_RECORDS = 16
_BULK_BYTES = 2**19  # for each shard, which makes a segment that is worth its commit
_DIRECT_COMMITS_A_SECOND = 40  # of all subtasks together


class _Phase(CollectionOperator, BatchFunction):
    def __init__(self, target: Target, epoch: int) -> None:
        self._target, self._epoch = target, epoch

    def open(self, context: FunctionContext) -> None:
        super().open(context)
        self._count, settings = Counters(context), self._target.settings
        self._objects = Objects(settings) if settings.s3_prefixes else None


class Map1(_Phase):
    """`unpack` is for a stream that does not come from Kafka."""

    def __init__(
        self, target: Target, epoch: int, unpack: Unpack | None = None, read: InputTopic | None = None
    ) -> None:
        super().__init__(target, epoch)
        self._read = read or InputTopic.own(target.name, "records")
        self._unpack, self._checked = unpack, -_CODEBOOK_SECONDS
        self._last_batch = math.inf  # the first takes the long way, which starts the other phases' workers

    def open(self, context: FunctionContext) -> None:
        super().open(context)
        self._shards = context.get_number_of_parallel_subtasks()  # as many as MAP 2 has
        log = self.opened.enter_context(Log(self._target.settings))
        self._stamped = self._unpack or Stamper(self._stored, self._epoch, self._read, log).stamp
        self._translate = self._target.translator(self._read)

    def process(self, batch: Any) -> list[bytes | None]:
        if time.monotonic() - self._checked >= _CODEBOOK_SECONDS:
            self._codebook, self._checked = self._stored.codebook(self._stored.manifest().codebook), time.monotonic()
        messages = self._translate(self._stamped(batch))
        cut = phases.map1(self._codebook, self._read.topic, messages, self._shards, self._spill, self._objects)
        pause, self._last_batch = time.monotonic() - self._last_batch, time.monotonic()
        count = sum(len(item.records or ()) for item in cut.values())
        size = sum(item.records.nbytes for item in cut.values() if item.records)
        # Passing a batch on costs more than all the phases' work on a few records, or on many long vectors.
        is_trickle = count <= _FEW_RECORDS and pause >= self._shards / _DIRECT_COMMITS_A_SECOND
        is_bulk = size >= self._shards * _BULK_BYTES and pause >= 0
        if (is_trickle or is_bulk) and not any(map(_needs_reduce, cut.values())):
            if is_bulk:
                manifest, slots = self._stored.manifest(), [shard_slots(shard, self._shards) for shard in cut]
                time.sleep(max(write_delay(self._target.spec, manifest, own) for own in slots))
            phases.write_shards(self._stored, cut, self._shards)
            self._count(read=count, indexed=count)
            return []
        return [slices.encode(cut[shard]) if shard in cut else None for shard in range(self._shards)]

    def _spill(self, records: Records) -> None:
        phases.write_stamped(self._stored, records)
        self._count(read=len(records), indexed=len(records))


class CombineAndMap2(_Phase):
    """The batch is COMBINE's buffer."""

    def open(self, context: FunctionContext) -> None:
        super().open(context)
        shard, shards = context.get_index_of_this_subtask(), context.get_number_of_parallel_subtasks()
        self._shard, self._slots = shard_name(shard, shards), shard_slots(shard, shards)
        if not self._target.settings.embedded:  # whose later writes have no shards
            self.opened.callback(Upkeep(self._target.settings, self._stored, shard, shards, leads=False).stop)

    def process(self, batch: list[bytes]) -> list[bytes]:
        manifest, decoded = self._stored.manifest(), [slices.decode(item, self._target.spec) for item in batch]
        time.sleep(write_delay(self._target.spec, manifest, self._slots))
        gathered = phases.combine(self._stored.codebook(manifest.codebook), self._shard, decoded)
        sublist, indexed = phases.map2(self._stored, manifest, gathered), len(gathered.records or ())
        self._count(read=indexed + len(sublist.refusals), indexed=indexed, refused=len(sublist.refusals))
        return [sublist.to_bytes()]


class Reduce(_Phase):
    """Emits the refusals. There is one of these, so the leading compactor and the threads for offsets live here."""

    def open(self, context: FunctionContext) -> None:
        super().open(context)
        settings, stored = self._target.settings, self._stored
        self.opened.callback(Upkeep(settings, stored, 0 if settings.embedded else None, 1, leads=True).stop)
        self._threads: tuple[ReceiptThread, UpdateThread] | None = None
        if not settings.embedded:
            self.opened.callback((receipts := ReceiptThread(settings, stored, self._epoch)).stop)
            self.opened.callback((updates := UpdateThread(settings, stored, self._epoch, receipts.committed)).stop)
            self._threads = receipts, updates
            for read in (read for read in input_topics(stored) if read.kind == "records"):
                repair = partial(self._repair, read, self._target.translator(read))
                self.opened.callback(RepairThread(settings, stored, self._epoch, read, repair).stop)

    def process(self, batch: list[bytes]) -> Iterator[bytes]:
        sublists = [phases.Sublist.from_bytes(item) for item in batch]
        manifest = phases.reduce(self._stored, *sublists)
        if self._threads:
            self._threads[0].committed(manifest)
            if manifest.updates:
                self._threads[1].wake()
        return (encode_refusal(refusal) for sublist in sublists for refusal in sublist.refusals)

    def _repair(self, read: InputTopic, translate: Translator, messages: StampedMessages) -> Outputs:
        written = phases.write_messages(self._stored, read.topic, translate(messages), self._objects)
        return [("refused", encode_refusal(refusal)) for refusal in written.refusals]


def _needs_reduce(item: slices.Slice) -> bool:
    return bool(item.refused or (item.records and len(update_rows(item.records))))


def wire_after_map1(cut: DataStream, target: Target, epoch: int) -> DataStream:
    """Add the other three phases to MAP 1's routed output, and return the stream of refusals."""
    sublists = in_batches(cut, CombineAndMap2(target, epoch), "COMBINE and MAP 2", _COMBINE)
    return in_batches(sublists.rebalance(), Reduce(target, epoch), "REDUCE", _REDUCE, parallelism=1)


def build(submission: Submission) -> None:
    target, epoch = Target.named(submission.settings, submission.name), submission.binding.epoch
    env, cuts = submission.environment(config=STATELESS), []
    limits = _MAP_1_OF_TEXTS if target.spec.of_texts else _MAP_1
    for read, start in target.inputs(epoch, "records").items():
        map1, source = Map1(target, epoch, read=read), target.source(read)
        cuts.append(submission.read_batches(env, "records", map1, "MAP 1", limits, start, routed=True, **source))
    submission.write({"refused": wire_after_map1(union(cuts), target, epoch)})
    submission.start(env)
