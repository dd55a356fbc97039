"""A reader's local copy of the segments, which follows the manifest."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.liveness import Liveness
from mediastorm.index.storage.manifest import Manifest, SegmentInfo
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.segments import SegmentReader, table_from
from mediastorm.records.arrays import from_numpy, table_bytes
from mediastorm.records.block import column
from mediastorm.records.hashing import SLOTS, slots_of, text_buffers
from mediastorm.records.where import Census, Filter, TagColumns, parse_where

ALL_SLOTS = range(SLOTS)
ROW_BITS = 32  # a row's name is its segment's number, then its place in that segment

_REMEMBERED_CENSUSES = 64


def _texts(texts: pa.StringArray, chosen: pa.Array) -> np.ndarray:
    text, ends = text_buffers(texts.take(chosen))
    whole, edges = text[: ends[-1]].tobytes(), ends.tolist()
    if whole.isascii():  # then bytes and characters count alike, and one decoding does for all
        decoded = whole.decode()
        return np.array([decoded[start:stop] for start, stop in itertools.pairwise(edges)], object)
    return np.array([whole[start:stop].decode() for start, stop in itertools.pairwise(edges)], object)


class MirroredSegment:
    """Its records are read at once, its vectors only by `load_vectors`."""

    def __init__(self, stored: StoredCollection, info: SegmentInfo, number: int, memory: Memory) -> None:
        self.info, self.number = info, number
        self.first_name = number << ROW_BITS
        self._stored, self._memory = stored, memory
        plain = table_bytes(SegmentReader(stored, info).table())
        self.table = table_from(memory.keep(np.frombuffer(plain, np.uint8)))
        self.has_many_vectors = bool((column(self.table, "count") > 1).any())
        self._ids = [part.data for part in text_buffers(self.table.column("id"))]
        self._tags = [part.data for part in text_buffers(self.table.column("tags"))]
        self.live = np.zeros(0, bool)  # by record
        self.tag_kinds: Census = {}  # as far as filters have asked since `live` changed
        self.oldest_live = 0
        self.has_vectors = False

    def load_vectors(self) -> None:
        reader, spec, memory = SegmentReader(self._stored, self.info), self._stored.spec, self._memory
        owners = np.empty(self.info.rows, np.int32)
        owners[reader.stored_rows()] = np.repeat(np.arange(len(self.table)), column(self.table, "count"))
        self.owners, self.list_ids = memory.keep(owners), memory.keep(reader.primary_keys())
        self.lists_codebook = self.info.codebook
        start, stop = self.info.span("vectors")
        content, filled = memory.allocate(stop - start, np.uint8), 0
        # The store's client holds several copies of a reply, which a small budget cannot spare.
        for piece in reader.pieces(start, stop, 8 if memory.budget > 2**26 else 1):
            content[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
            filled += len(piece)
            memory.used(len(piece))
        self.vectors = content.view(spec.dtype).reshape(-1, spec.dim)
        self._owners = self.owners.data
        self.has_vectors = True

    def describe(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The ids, and the tags as JSON, of these vectors' records."""
        records = from_numpy(self.owners[rows])
        ids, tags = self.table.column("id"), self.table.column("tags")
        return _texts(ids, records), _texts(tags, records) if self._tags[0] else None

    def describe_one(self, row: int) -> tuple[str, str]:
        record, (text, ends), (tags, tag_ends) = self._owners[row], self._ids, self._tags
        id = str(text[ends[record] : ends[record + 1]], "utf-8")
        return id, str(tags[tag_ends[record] : tag_ends[record + 1]], "utf-8") if tags else ""

    def allowed(self, where: Filter | None) -> np.ndarray:
        """By record: live, and matching the filter."""
        return self.live & where.matches(self.tag_columns) if where else self.live

    def kinds(self, name: str) -> list[str]:
        """The kinds of value that live records hold in this tag."""
        if name not in self.tag_kinds and name in self.tag_columns.names():
            self.tag_kinds[name] = self.tag_columns.kinds(name, self.live)
        return self.tag_kinds.get(name, [])

    @cached_property
    def tag_columns(self) -> TagColumns:
        return TagColumns(self.table.column("tags"), self.table.column("id"))


class Mirror:
    def __init__(self, stored: StoredCollection, memory: Memory, slots: range = ALL_SLOTS) -> None:
        self.stored, self.memory, self.slots = stored, memory, slots
        self.segments: dict[str, MirroredSegment] = {}
        self.manifest = Manifest()
        self.version = 0  # rises whenever an answer could change
        self._fetched: dict[str, MirroredSegment] = {}
        self._liveness = Liveness()
        self._numbers = itertools.count()
        self._censuses: tuple[int, dict[Filter, Census | None]] = (0, {})  # at a version

    def refresh(self, with_vectors: bool = False) -> None:
        """Catch up with the store. After an error the mirror is as it was, and keeps what it had fetched."""
        manifest = self.stored.consistently(lambda manifest: self._fetch(manifest, with_vectors))
        changed: set[str] = set()
        if manifest is not self.manifest:
            if self.segments.keys() != self._fetched.keys() or manifest.codebook != self.manifest.codebook:
                self.version += 1
            self.manifest, self.segments = manifest, dict(self._fetched)
            changed = self._liveness.update({id: segment.table for id, segment in self.segments.items()})
        cutoff = self.stored.expiry_cutoff()
        if cutoff is not None:
            changed |= {id for id, segment in self.segments.items() if segment.oldest_live < cutoff}
        for id in changed:
            self._find_live(self.segments[id], cutoff)
            self.version += 1

    def count(self) -> int:
        return sum(int(segment.live.sum()) for segment in self.segments.values())

    def filter(self, where: str | None) -> Filter | None:
        """Raises UsageError for a tag that no live record has, or has with the kind of value that it is tested for.

        A mirror of some shards cannot tell. Whoever joins their answers checks the sum of their censuses.
        """
        if where is None:
            return None
        parsed = parse_where(where)
        if self.slots == ALL_SLOTS and (census := self.census(parsed)) is not None:
            parsed.check(census)
        return parsed

    def census(self, where: Filter) -> Census | None:
        """None if there is no live record, and so nothing to hold a filter against."""
        if self._censuses[0] != self.version or len(self._censuses[1]) > _REMEMBERED_CENSUSES:
            self._censuses = self.version, {}
        if where not in (known := self._censuses[1]):
            segments = [segment for segment in self.segments.values() if segment.live.any()]

            def kinds(name: str) -> list[str]:
                return list({kind for segment in segments for kind in segment.kinds(name)})

            def names() -> Iterator[str]:
                seen: set[str] = set()
                for name in (name for segment in segments for name in segment.tag_columns.names() if name not in seen):
                    seen.add(name)
                    if kinds(name):
                        yield name

            known[where] = where.census(kinds, names) if segments else None
        return known[where]

    def _fetch(self, manifest: Manifest, with_vectors: bool) -> Manifest:
        if manifest is self.manifest and all(
            segment.has_vectors or not with_vectors for segment in self.segments.values()
        ):
            return manifest
        wanted = {segment.id: segment for segment in manifest.segments if segment.overlaps(self.slots)}
        self._fetched = {id: segment for id, segment in (self.segments | self._fetched).items() if id in wanted}
        # The smallest first: they are the ones that writers soon replace.
        for info in sorted(wanted.values(), key=lambda segment: segment.size):
            if info.id not in self._fetched:
                self._fetched[info.id] = MirroredSegment(self.stored, info, next(self._numbers), self.memory)
            if with_vectors and not self._fetched[info.id].has_vectors:
                self._fetched[info.id].load_vectors()
        return manifest

    def _find_live(self, segment: MirroredSegment, cutoff: int | None) -> None:
        live = self._liveness.live(segment.info.id, cutoff)
        if self.slots != ALL_SLOTS:
            slots = slots_of(column(segment.table, "hash"))
            live &= (slots >= self.slots.start) & (slots < self.slots.stop)
        segment.live, segment.tag_kinds = live, {}
        if cutoff is not None:
            segment.oldest_live = int(column(segment.table, "time")[live].min(initial=np.iinfo(np.int64).max))
        self.memory.used(segment.table.nbytes)
