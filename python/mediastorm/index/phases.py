"""The four phases of the indexer, as plain functions: Flink calls them for a stream, a small write calls them itself.

A crash before REDUCE commits leaves only rows that no manifest lists, which the sweep removes.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import orjson

from mediastorm.errors import DamagedError, ServiceError
from mediastorm.index import dvc
from mediastorm.index.counting import count_new, count_newly_refused
from mediastorm.index.derived import Derived, parse_derived
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.named_tables import named_tables, read_tables
from mediastorm.index.slices import Slice
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Blob, Manifest, SegmentInfo, WaitingUpdates
from mediastorm.index.storage.paging_policy import is_large
from mediastorm.index.storage.refusals import Refused, put_refusals
from mediastorm.index.storage.segments import SegmentReader, write_segment
from mediastorm.index.updates.waiting import store_updates
from mediastorm.index.write_back import with_pictures_kept
from mediastorm.io.objects import Objects
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records, column, concat, vector_rows
from mediastorm.records.parsing.messages import parse_messages
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import Stamp, stamped
from mediastorm.records.updates import split_updates
from mediastorm.records.watermarks import WHOLE, Spans, Watermark, Witnesses, joined, shard_name, thinned

_PASSED_BYTES = 48 * 2**20
_ABSORBED_BYTES = 256 * 1024
_TEXTS_A_PART = 4096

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
    new_rows: int  # as they count towards the next training
    coverage: Coverage
    refusals: list[Refusal]
    witnesses: dict[str, Witnesses] = field(default_factory=dict)
    updates: WaitingUpdates | None = None
    counts: Sequence[int] = (0, 0)  # of its records and of its refusals, those that are no replay

    def to_bytes(self) -> bytes:
        return orjson.dumps(self, default=list)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Sublist":
        values = orjson.loads(data)
        values["segment"] = values["segment"] and SegmentInfo(**values["segment"])
        values["refusals"] = [Refusal(**refusal) for refusal in values["refusals"]]
        values["updates"] = values["updates"] and WaitingUpdates.from_json(values["updates"])
        return cls(**values)


def map1(
    codebook: Codebook,
    topic: str,
    messages: StampedMessages,
    shards: int,
    spill: Callable[[Records], object],
    objects: Objects | None = None,
) -> dict[int, Slice]:
    """Parse a batch of messages, refuse what is bad, compute the keys, and cut it by shard.

    Compressed messages can unpack to any size. What is too much to pass on is given to `spill`, to be written at once.
    """
    (spans, witnesses), parts, refused, size = messages.coverage(), list[Records](), [], 0
    for parsed in _parse(codebook.spec, topic, messages, objects):
        refused += parsed.refused
        for held, more in ((spans, parsed.spans), (witnesses, parsed.witnesses)):
            held |= {stream: held.get(stream, []) + more[stream] for stream in more}
        if size >= _PASSED_BYTES:
            spill(concat(parts))
            parts, size = [], 0
        if len(parsed.records):
            parts.append(parsed.records)
            size += parsed.records.nbytes
    cut = _cut(codebook, concat(parts), shards) if parts else {}
    # A shard that holds all the records can vouch for the offsets alone.
    names = {shard: shard_name(shard, shards) for shard in range(shards)} if len(cut) > 1 else {}
    slices: dict[int, Slice] = {}
    for shard, name in (names or {min(cut, default=0): WHOLE}).items():
        own, keys = cut.get(shard) or (None, np.empty(0, np.uint64))
        slices[shard] = Slice(name, spans, [] if slices else refused, own, keys, codebook.id, witnesses)
    return slices


def combine(codebook: Codebook, shard: str, slices: Iterable[Slice]) -> Gathered:
    """Join a shard's slices, with every vector keyed by the current codebook."""
    spans: dict[str, dict[str, Spans]] = defaultdict(lambda: defaultdict(list))
    seen: dict[str, Witnesses] = defaultdict(list)
    parts, keys, refused = [], [], []
    for item in slices:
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


def map2(stored: StoredCollection, manifest: Manifest, gathered: Gathered) -> Sublist:
    """Multi-sort the new vectors in with the shard's newest small segments, and store the result as a segment."""
    put_refusals(stored, gathered.refused)
    refusals = [refusal for message in gathered.refused for refusal in message.refusals]
    new, waiting = gathered.records, None
    others, updates = split_updates(new) if new else (None, [])
    if new and others is not None:
        new, waiting = new.take(others), store_updates(stored, updates, manifest.sequence)
    counts = count_new(manifest, new), count_newly_refused(manifest, gathered.refused)  # updates count when applied
    if not new:
        return Sublist(None, [], 0, gathered.coverage, refusals, gathered.witnesses, waiting, counts)
    codebook = stored.codebook(gathered.codebook)
    absorbed = _read_small_segments(stored, manifest, gathered.shard, new)
    records = concat([*absorbed.values(), with_pictures_kept(stored, new)])
    keys = np.concatenate([*(dvc.sort_keys(codebook, old.vectors) for old in absorbed.values()), gathered.keys])
    segment = write_segment(
        stored, dvc.multi_sort(codebook, records, keys), gathered.shard, codebook.id, manifest.sequence
    )
    wear = codebook.wear(dvc.primary_keys(gathered.keys))
    return Sublist(segment, list(absorbed), wear, gathered.coverage, refusals, gathered.witnesses, waiting, counts)


def reduce(stored: StoredCollection, *sublists: Sublist) -> Manifest:
    """Link sublists into the global list, in one commit. Once this returns, their records are searchable."""
    swept = False

    def link_all(manifest: Manifest) -> None:
        nonlocal swept
        segments = [sublist.segment for sublist in sublists if sublist.segment]
        written: list[SegmentInfo | Blob] = [*segments, *(one.updates.blob for one in sublists if one.updates)]
        if swept := any(one.begun < manifest.gc_horizon for one in written):
            for one in written:
                manifest.retire_rows(one, 0)
        else:
            for sublist in sublists:
                _link(manifest, sublist, stored.clock())

    manifest = stored.commit(link_all)
    if swept:
        raise ServiceError(f"a write to {stored.name} stalled for so long that its rows were swept; repeat it")
    return manifest


def write_block(stored: StoredCollection, records: Records, stamp: Stamp) -> Manifest:
    """All four phases for one block of checked records, in this process."""
    return [write_stamped(stored, part) for part in with_vectors(stored.spec, stamped(records, stamp))][-1]


def write_stamped(stored: StoredCollection, records: Records) -> Manifest:
    codebook = stored.codebook((manifest := stored.manifest()).codebook)
    gathered = Gathered(WHOLE, codebook.id, records, dvc.sort_keys(codebook, records.vectors))
    return reduce(stored, map2(stored, manifest, gathered))


def write_messages(
    stored: StoredCollection, topic: str, messages: StampedMessages, objects: Objects | None = None
) -> Sublist:
    """The same for messages."""
    codebook = stored.codebook(stored.manifest().codebook)
    return write_slices(stored, map1(codebook, topic, messages, 1, partial(write_stamped, stored), objects).values())


def write_slices(stored: StoredCollection, slices: Iterable[Slice]) -> Sublist:
    manifest = stored.manifest()
    sublist = map2(stored, manifest, combine(stored.codebook(manifest.codebook), WHOLE, slices))
    reduce(stored, sublist)
    return sublist


def write_shards(stored: StoredCollection, cut: dict[int, Slice], shards: int) -> None:
    """The other three phases for MAP 1's output, as the subtasks of `shards` shards would do them."""
    codebook = stored.codebook((manifest := stored.manifest()).codebook)
    gathered = (combine(codebook, shard_name(shard, shards), [item]) for shard, item in cut.items())
    reduce(stored, *(map2(stored, manifest, one) for one in gathered))


def _link(manifest: Manifest, sublist: Sublist, now: float) -> None:
    # An absorbed segment that a compaction took meanwhile is no matter: both copies are one record.
    for segment in [segment for segment in manifest.segments if segment.id in sublist.absorbed]:
        manifest.retire(segment, now)
    manifest.segments += [sublist.segment] if sublist.segment else []
    manifest.updates += [sublist.updates] if sublist.updates else []
    manifest.rows_since_training += sublist.new_rows
    manifest.count(*sublist.counts)
    for stream, by_shard in sublist.coverage.items():
        for shard, spans in by_shard.items():
            manifest.watermarks.setdefault(stream, Watermark()).add(shard, spans)
    for stream, witnesses in sublist.witnesses.items():
        watermark = manifest.watermarks.setdefault(stream, Watermark())
        watermark.witnesses = thinned(watermark.witnesses + witnesses)


def _read_small_segments(stored: StoredCollection, manifest: Manifest, shard: str, new: Records) -> dict[str, Records]:
    """None bigger than what is gathered so far, so that a record is rewritten only a logarithmic number of times."""
    found, count, size = {}, len(new), new.nbytes
    # Those of a large collection are paged within seconds, and must stay listed until then.
    for segment in () if is_large(stored.spec, manifest) else reversed(manifest.segments):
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


def _parse(spec: Spec, topic: str, messages: StampedMessages, objects: Objects | None) -> Iterator[Derived]:
    """Stamped records, a part of the batch at a time."""
    if spec.of_photos:
        plain = []
        for row, payload in enumerate(messages.payloads):
            if derived := parse_derived(payload, spec, messages.place(topic, row)):
                yield replace(
                    derived, refused=derived.refused + _refused(messages, [(row, one) for one in derived.refusals])
                )
            else:
                plain.append(row)
        messages = messages.take(np.array(plain, int))
    elif objects and (
        tables := {row: urls for row, one in enumerate(messages.payloads) if (urls := named_tables(one)) is not None}
    ):
        for row, urls in tables.items():
            for block, own in read_tables(objects, urls, spec, messages.place(topic, row)):
                yield from _stamped_parts(spec, messages, block, row, [(row, one) for one in own])
        messages = messages.take(np.delete(np.arange(len(messages)), [*tables]))
    source = partial(messages.place, topic)
    for records, owners, refusals in parse_messages(messages.payloads.tolist(), messages.keys.tolist(), spec, source):
        yield from _stamped_parts(spec, messages, records, owners, refusals)


def _stamped_parts(
    spec: Spec, messages: StampedMessages, records: Records, owners: Any, refusals: list[tuple[int, Refusal]]
) -> Iterator[Derived]:
    refused = _refused(messages, refusals)
    for part in with_vectors(spec, stamped(records, messages.stamps(owners))):
        yield Derived(part, {}, {}, refused, [])
        refused = []


def with_vectors(spec: Spec, records: Records) -> Iterator[Records]:
    """In parts, since the vectors of short texts take many times their room."""
    if not spec.of_texts or not len(records):
        yield records
        return
    from mediastorm.features.words import with_texts_embedded

    for start in range(0, len(records), _TEXTS_A_PART):
        yield with_texts_embedded(spec, records.take(np.arange(start, min(len(records), start + _TEXTS_A_PART))))


def _refused(messages: StampedMessages, refusals: list[tuple[int, Refusal]]) -> list[Refused]:
    by_message = itertools.groupby(refusals, lambda refusal: refusal[0])
    return [Refused(messages.stored_place(row), [refusal for _, refusal in own]) for row, own in by_message]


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
