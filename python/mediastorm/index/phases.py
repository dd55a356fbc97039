"""The four phases of the indexer, as plain functions: Flink calls them for a stream, a small write calls them itself.

A crash before REDUCE commits leaves only rows that no manifest lists, which the sweep removes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import orjson

from mediastorm.errors import DamagedError, InputError, ServiceError
from mediastorm.index import dvc
from mediastorm.index.derived import Derived, parse_derived
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.slices import Message, Slice
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest, SegmentInfo
from mediastorm.index.storage.refusals import Refused, message_place, put_refusals
from mediastorm.index.storage.segments import SegmentReader, write_segment
from mediastorm.index.write_back import with_pictures_kept
from mediastorm.io.kafka.poison import blaming_the_message, check_size
from mediastorm.records.arrays import from_numpy
from mediastorm.records.block import Records, Refusal, column, concat, vector_rows
from mediastorm.records.hashing import shard_of_id
from mediastorm.records.parsing.messages import lone_record_id, parse_lone_records, parse_message
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import Stamp, stamped, with_columns
from mediastorm.records.watermarks import WHOLE, Spans, Watermark, Witnesses, joined, shard_name, thinned

_LONE_BYTES = 128 * 1024
_ABSORBED_BYTES = 256 * 1024

Coverage = dict[str, dict[str, Spans]]  # by stream and shard


@dataclass(frozen=True)
class Gathered:
    """COMBINE's output: a shard's new records, keyed by one codebook."""

    shard: str
    codebook: str
    records: Records | None
    keys: np.ndarray
    coverage: Coverage = field(default_factory=dict)
    refused: list[Refused] = field(default_factory=list)
    witnesses: dict[str, Witnesses] = field(default_factory=dict)


@dataclass(frozen=True)
class Sublist:
    """MAP 2's output: a stored segment that no manifest lists yet."""

    segment: SegmentInfo | None
    absorbed: list[str]
    new_rows: int
    coverage: Coverage
    refusals: list[Refusal]
    witnesses: dict[str, Witnesses] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        return orjson.dumps(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Sublist":
        values = orjson.loads(data)
        segment, refusals = values.pop("segment"), values.pop("refusals")
        return cls(
            segment=segment and SegmentInfo(**segment), refusals=[Refusal(**refusal) for refusal in refusals], **values
        )


def map1(codebook: Codebook, topic: str, message: Message, shards: int) -> Iterator[tuple[int, Slice | Message]]:
    """Parse a message, refuse what is bad, compute the keys, and cut it by shard."""
    payload, spec = message.payload, codebook.spec
    if payload and len(payload) < _LONE_BYTES and (id := lone_record_id(payload)) is not None:
        # Arrays of one cost as much as arrays of a thousand, so a lone record is parsed with its neighbours in COMBINE.
        yield shard_of_id(id, shards), message
        return
    spans = {_stream(message): [[message.first, message.offset]]} if message.offset >= 0 else {}
    witnesses = {stream: [[message.offset, message.time]] for stream in spans}
    try:
        with blaming_the_message:
            parsed = _parse(spec, topic, message)
            parts = _cut(codebook, parsed.records, shards)
        spans, witnesses, refused = spans | parsed.spans, witnesses | parsed.witnesses, parsed.refused
        refusals = parsed.refusals
    except InputError as error:
        parts, refused, refusals = {}, [], [Refusal(_source(topic, message), str(error))]
    refused += [Refused(_place(message), refusals)] if refusals else []
    for shard in range(shards):
        name, (own, keys) = shard_name(shard, shards), parts.get(shard) or (None, np.empty(0, np.uint64))
        yield shard, Slice(name, spans, [] if shard else refused, own, keys, codebook.id, witnesses)


def combine(codebook: Codebook, topic: str, shard: str, items: Iterable[Slice | Message]) -> Gathered:
    """Join a shard's slices, with every vector keyed by the current codebook."""
    spans: dict[str, dict[str, Spans]] = defaultdict(lambda: defaultdict(list))
    seen: dict[str, Witnesses] = defaultdict(list)
    lone, cut, parts, keys, refused = [], [], [], [], []
    for one in items:
        if isinstance(one, Message):
            lone.append(one)
            spans[stream := _stream(one)][WHOLE].append([one.first, one.offset])
            seen[stream].append([one.offset, one.time])
        else:
            cut.append(one)
    for item in cut + (_lone_slices(codebook, topic, lone) if lone else []):
        for stream, held in item.spans.items():
            spans[stream][item.shard] += held
        for stream, held in item.witnesses.items():
            seen[stream] += held
        refused += item.refused
        if item.records is not None:
            parts.append(item.records)
            keys.append(item.keys if item.codebook == codebook.id else dvc.sort_keys(codebook, item.records.vectors))
    coverage = {stream: {name: joined(held) for name, held in by_shard.items()} for stream, by_shard in spans.items()}
    all_keys = np.concatenate(keys) if keys else np.empty(0, np.uint64)
    witnesses = {stream: thinned(held) for stream, held in seen.items()}
    return Gathered(shard, codebook.id, concat(parts) if parts else None, all_keys, coverage, refused, witnesses)


def map2(stored: StoredCollection, gathered: Gathered) -> Sublist:
    """Multi-sort the new vectors in with the shard's newest small segments, and store the result as a segment."""
    put_refusals(stored, gathered.refused)
    refusals = [refusal for message in gathered.refused for refusal in message.refusals]
    if gathered.records is None:
        return Sublist(None, [], 0, gathered.coverage, refusals, gathered.witnesses)
    manifest, codebook = stored.manifest(), stored.codebook(gathered.codebook)
    absorbed = _read_small_segments(stored, manifest, gathered.shard, gathered.records)
    records = concat([*absorbed.values(), with_pictures_kept(stored, gathered.records)])
    keys = np.concatenate([*(dvc.sort_keys(codebook, old.vectors) for old in absorbed.values()), gathered.keys])
    segment = write_segment(
        stored, dvc.multi_sort(codebook, records, keys), gathered.shard, codebook.id, manifest.sequence
    )
    return Sublist(segment, list(absorbed), len(gathered.keys), gathered.coverage, refusals, gathered.witnesses)


def reduce(stored: StoredCollection, sublist: Sublist) -> Manifest:
    """Link a sublist into the global list. Once this returns, its records are searchable."""

    def link(manifest: Manifest) -> None:
        if sublist.segment and sublist.segment.begun < manifest.gc_horizon:
            manifest.retire(sublist.segment, 0)
            return
        # An absorbed segment that a compaction took meanwhile is no matter: both copies are one record.
        for segment in [segment for segment in manifest.segments if segment.id in sublist.absorbed]:
            manifest.retire(segment, stored.clock())
        manifest.segments += [sublist.segment] if sublist.segment else []
        manifest.rows_since_training += sublist.new_rows
        for stream, by_shard in sublist.coverage.items():
            for shard, spans in by_shard.items():
                manifest.watermarks.setdefault(stream, Watermark()).add(shard, spans)
        for stream, witnesses in sublist.witnesses.items():
            watermark = manifest.watermarks.setdefault(stream, Watermark())
            watermark.witnesses = thinned(watermark.witnesses + witnesses)

    manifest = stored.commit(link)
    if sublist.segment and sublist.segment.begun < manifest.gc_horizon and sublist.segment not in manifest.segments:
        raise ServiceError(f"a write to {stored.name} stalled for so long that its rows were swept; repeat it")
    return manifest


def write_block(stored: StoredCollection, records: Records, stamp: Stamp) -> Manifest:
    """All four phases for one block of checked records, in this process."""
    codebook = stored.codebook(stored.manifest().codebook)
    records = stamped(records, stamp)
    gathered = Gathered(WHOLE, codebook.id, records, dvc.sort_keys(codebook, records.vectors))
    return reduce(stored, map2(stored, gathered))


def write_messages(stored: StoredCollection, topic: str, items: Iterable[Slice | Message]) -> Sublist:
    """The same for messages, and for slices that only account for offsets."""
    codebook = stored.codebook(stored.manifest().codebook)
    mapped = [item if isinstance(item, Slice) else next(map1(codebook, topic, item, 1))[1] for item in items]
    sublist = map2(stored, combine(codebook, topic, WHOLE, mapped))
    reduce(stored, sublist)
    return sublist


def _read_small_segments(stored: StoredCollection, manifest: Manifest, shard: str, new: Records) -> dict[str, Records]:
    """None bigger than what is gathered so far, so that a record is rewritten only a logarithmic number of times."""
    found, count, size = {}, len(new), new.nbytes
    for segment in reversed(manifest.segments):
        if segment.shard != shard:
            continue
        if segment.records > count or size + segment.size > _ABSORBED_BYTES:
            break
        try:
            found[segment.id] = SegmentReader(stored, segment).records()
        except DamagedError:
            break  # compacted away meanwhile, or damaged: readers report that, and new records must still get in
        count, size = count + segment.records, size + segment.size
    return found


def _parse(spec: Spec, topic: str, message: Message) -> Derived:
    check_size(message.payload)
    if spec.features and (derived := parse_derived(message.payload, spec, _source(topic, message))):
        return derived
    records, refusals = parse_message(message.payload, spec, _source(topic, message))
    return Derived(stamped(records, Stamp(*message[:4])), {}, {}, [], refusals)


def _cut(codebook: Codebook, records: Records, shards: int) -> dict[int, tuple[Records, np.ndarray]]:
    """For each shard that gets any: its records and their keys."""
    keys = dvc.sort_keys(codebook, records.vectors)
    homes, parts = dvc.shards(codebook, records, keys, shards), {}
    for shard in range(shards):
        chosen = np.flatnonzero(homes == shard)
        if 0 < len(chosen) < len(records):
            parts[shard] = records.take(chosen), keys[vector_rows(column(records.table, "count"), chosen)]
        elif len(chosen):
            parts[shard] = records, keys
    return parts


def _lone_slices(codebook: Codebook, topic: str, messages: Sequence[Message]) -> list[Slice]:
    """One, unless a message breaks the parser: then they are halved until it stands alone."""
    try:
        with blaming_the_message:
            records, refused = _parse_lone(codebook.spec, topic, messages)
            keys = dvc.sort_keys(codebook, records.vectors)
        return [Slice(WHOLE, {}, refused, records if len(records) else None, keys, codebook.id)]
    except InputError as error:
        if half := len(messages) // 2:
            return _lone_slices(codebook, topic, messages[:half]) + _lone_slices(codebook, topic, messages[half:])
        return [Slice(WHOLE, {}, [Refused(_place(messages[0]), [Refusal(_source(topic, messages[0]), str(error))])])]


def _parse_lone(spec: Spec, topic: str, messages: Sequence[Message]) -> tuple[Records, list[Refused]]:
    sources = [_source(topic, message) for message in messages]
    records, refusals = parse_lone_records([message.payload or b"" for message in messages], spec, sources)
    places = dict(zip(sources, messages, strict=True)) if refusals else {}
    stamps = np.array([message[:4] for message in messages], np.int64)[column(records.table, "row")]
    # Each is row 0 of its own message, whatever it was batched with.
    table = with_columns(records.table, row=from_numpy(np.zeros(len(records), np.uint32)))
    refused = [Refused(_place(places[refusal.source]), [refusal]) for refusal in refusals]
    return stamped(Records(table, records.vectors, records.points), Stamp(*stamps.T)), refused


def _source(topic: str, message: Message) -> str:
    return f"{topic} partition {message.partition} offset {message.offset}"


def _stream(message: Message) -> str:
    return f"{message.epoch}:{message.partition}"


def _place(message: Message) -> str:
    return message_place(message.epoch, message.partition, message.offset)
