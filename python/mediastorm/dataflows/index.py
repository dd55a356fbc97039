"""The `index` job: MAP 1, COMBINE, MAP 2 and REDUCE as Flink operators. index/phases.py does their work.

Nothing is lost because a record is always in Kafka behind a checkpointed offset, in COMBINE's keyed state, or
published. MAP 2 and REDUCE write inside their call, and so finish before the next checkpoint does.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import orjson
from pyflink.common import Types
from pyflink.datastream import DataStream, OutputTag, ProcessFunction, RuntimeContext

from mediastorm.adapters.kafka import Topics, topic_name
from mediastorm.adapters.stores import open_store
from mediastorm.dataflows.environment import Submission, even_keys, run_job
from mediastorm.dataflows.gathering import Gathering
from mediastorm.dataflows.kafka_io import bytes_type, read_topic, write_topic
from mediastorm.dataflows.workers import Background, Counters, Target
from mediastorm.index import phases, slices
from mediastorm.index.catalog import Catalog
from mediastorm.index.feed import Gaps, bind_topics, resume_offsets
from mediastorm.index.merger import Merger
from mediastorm.index.refusals import input_partition
from mediastorm.index.slices import Message
from mediastorm.index.sweep import sweep
from mediastorm.methods.ledger import lane_name

GATHER_MS = 300
GATHER_BYTES = 8 * 2**20
GRACE_SECONDS = 10

_CODEBOOK_SECONDS = 0.25

Unpack = Callable[[Any], tuple[bytes | None, int, int, int]]  # a source's element -> payload, partition, offset, time


class _Phase:
    def __init__(self, target: Target, epoch: int) -> None:
        self._target, self._epoch = target, epoch
        self._topic = topic_name(target.name, "records")

    def open(self, context: RuntimeContext) -> None:
        self._stored = self._target.open()

    def close(self) -> None:
        if hasattr(self, "_stored"):
            self._stored.store.close()


class Map1(_Phase, ProcessFunction):
    def __init__(self, target: Target, epoch: int, unpack: Unpack, keys: list[str]) -> None:
        super().__init__(target, epoch)
        self._unpack, self._keys = unpack, keys
        self._gaps: Gaps | None = None
        self._checked = -_CODEBOOK_SECONDS

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        if not self._target.settings.embedded:
            self._gaps = Gaps(self._target.settings, self._stored, self._epoch)

    def close(self) -> None:
        super().close()
        if self._gaps:
            self._gaps.close()

    def process_element(self, value: Any, ctx: ProcessFunction.Context) -> Iterator[tuple[str, bytes]]:
        payload, partition, offset, appended = self._unpack(value)
        if time.monotonic() - self._checked >= _CODEBOOK_SECONDS:
            self._codebook, self._checked = self._stored.codebook(self._stored.manifest().codebook), time.monotonic()
        first, lost = offset, range(0)
        if self._gaps:
            first, lost = self._gaps.before(partition, offset)
        if lost:
            yield self._keys[0], slices.encode(phases.lost_slice(self._target.name, self._epoch, partition, lost))
        message = Message(self._epoch, appended, partition, offset, first, payload)
        for shard, item in phases.map1(self._codebook, self._topic, message, len(self._keys)):
            yield self._keys[shard], slices.encode(item)


class Combine(_Phase, Gathering):
    def __init__(self, target: Target, epoch: int) -> None:
        _Phase.__init__(self, target, epoch)
        Gathering.__init__(self, GATHER_BYTES, GATHER_MS, target.settings.embedded)

    def open(self, context: RuntimeContext) -> None:
        _Phase.open(self, context)
        Gathering.open(self, context)

    def batch(self, key: str, items: list[bytes]) -> phases.Gathered:
        codebook = self._stored.codebook(self._stored.manifest().codebook)
        decoded = [slices.decode(item, self._target.spec) for item in items]
        return phases.combine(codebook, self._topic, key.split("#")[0], decoded)


class Map2(_Phase, ProcessFunction):
    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._count = Counters(context, "read", "indexed", "refused")

    def process_element(self, value: phases.Gathered, ctx: ProcessFunction.Context) -> Iterator[bytes]:
        sublist, indexed = phases.map2(self._stored, value), 0 if value.records is None else len(value.records)
        self._count(read=indexed + len(sublist.refusals), indexed=indexed, refused=len(sublist.refusals))
        yield sublist.to_bytes()


class Reduce(_Phase, ProcessFunction):
    """There is one of these, so the merger lives here."""

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        self._receipted: dict[int, int] = {}
        self._refused = _refused_tag()
        merger = Merger(self._stored)

        def upkeep() -> bool:
            sweep(self._stored, GRACE_SECONDS)
            return merger.step()

        self._merger = Background(f"the merger of {self._target.name}", upkeep, 2)

    def close(self) -> None:
        if hasattr(self, "_merger"):
            self._merger.stop()
        super().close()

    def process_element(self, value: bytes, ctx: ProcessFunction.Context) -> Iterator[Any]:
        sublist = phases.Sublist.from_bytes(value)
        manifest = phases.reduce(self._stored, sublist)
        self._merger.wake()
        for refusal in sublist.refusals:
            yield self._refused, orjson.dumps(refusal)
        for partition, through in manifest.through(self._epoch).items():
            if through > self._receipted.get(partition, -1):
                self._receipted[partition] = through
                topic, number = input_partition(self._target.name, partition)
                yield orjson.dumps({"topic": topic, "partition": number, "through_offset": through})


def _refused_tag() -> OutputTag:
    return OutputTag("refused", bytes_type())


def wire_indexing(
    source: DataStream, unpack: Unpack, target: Target, epoch: int, shards: int
) -> tuple[DataStream, DataStream]:
    """Add the four phases to `source`, and return the streams of receipts and of refusals."""
    keys = even_keys([lane_name(shard, shards) for shard in range(shards)])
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
    return receipts, receipts.get_side_output(_refused_tag())


def _from_kafka(row: Any) -> tuple[bytes | None, int, int, int]:
    payload, partition, offset, appended = row
    return payload, partition, offset, appended.to_epoch_milli()


def build(submission: Submission) -> None:
    settings, name = submission.settings, submission.name
    stored = Catalog(open_store(settings)).open(name)
    with Topics(settings) as topics:
        epoch = bind_topics(settings, stored, topics)
        start = resume_offsets(stored, topics, epoch, "records")
    env = submission.environment()
    source = read_topic(env, settings, topic_name(name, "records"), f"mediastorm.{stored.uid}.index", start)
    receipts, refused = wire_indexing(source, _from_kafka, Target.of(settings, stored), epoch, submission.parallelism)
    write_topic(receipts, settings, topic_name(name, "receipts"))
    write_topic(refused, settings, topic_name(name, "refused"))
    submission.start(env, f"{stored.uid}.{epoch}")


def main() -> None:
    run_job("index", build)
