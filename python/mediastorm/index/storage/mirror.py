"""A reader's local copy of the segments, which follows the manifest."""

import copy
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.fetched import FetchedSegment, SegmentCache
from mediastorm.index.storage.liveness import Liveness
from mediastorm.index.storage.manifest import Manifest, SegmentInfo
from mediastorm.index.storage.memory import Memory
from mediastorm.records.block import column
from mediastorm.records.hashing import SLOTS, slots_of
from mediastorm.records.where import Census, Filter, TagColumns, parse_where

ALL_SLOTS = range(SLOTS)
ROW_BITS = 32  # a row's name is its segment's number, then its place in that segment

_REMEMBERED_CENSUSES = 64
_AT_ONCE_BYTES = 2**20  # of a compaction's result


class MirroredSegment:
    """A segment, and which of its records are live. When those change, a new object takes its place."""

    def __init__(self, fetched: FetchedSegment, live: np.ndarray, oldest_live: float) -> None:
        self.fetched, self.live, self.oldest_live = fetched, live, oldest_live  # `live` is by record
        self.info, self.number, self.table = fetched.info, fetched.number, fetched.table
        self.first_name, self.has_many_vectors = fetched.number << ROW_BITS, fetched.has_many_vectors
        self.describe, self.describe_one = fetched.describe, fetched.describe_one
        self.live_count = int(np.count_nonzero(live))
        self._kinds: Census = {}

    @property
    def vectors(self) -> np.ndarray:
        return self.fetched.vectors

    @property
    def owners(self) -> np.ndarray:
        """The record of each vector."""
        return self.fetched.owners

    @property
    def tag_columns(self) -> TagColumns:
        return self.fetched.tag_columns

    def allowed(self, where: Filter | None) -> np.ndarray:
        """By record: live, and matching the filter."""
        return self.live & where.matches(self.tag_columns) if where else self.live

    def kinds(self, name: str) -> list[str]:
        """The kinds of value that live records hold in this tag."""
        if name not in self._kinds and name in self.tag_columns.names():
            self._kinds[name] = self.tag_columns.kinds(name, self.live)
        return self._kinds.get(name, [])


class Mirror:
    """It changes by replacing its parts, so another thread can refresh a copy of it."""

    def __init__(self, stored: StoredCollection, memory: Memory, slots: range = ALL_SLOTS) -> None:
        self.stored, self.memory, self.slots = stored, memory, slots
        self.segments: dict[str, MirroredSegment] = {}
        self.manifest = Manifest(sequence=-1)
        self.version = 0  # equal for two states that give the same answers
        self.is_whole = True  # whether it holds just the manifest's segments
        self._cache, self._liveness = SegmentCache(stored, memory), Liveness()
        self._fetched: dict[str, FetchedSegment] = {}
        self._censuses: tuple[int, dict[Filter, Census | None]] = (0, {})  # at a version

    def refresh(self, with_vectors: bool = False, hurry: bool = False) -> None:
        """Catch up with the store. After an error the mirror is as it was, and keeps what it had fetched.

        In a `hurry`, segments that a large compaction replaced stay in place of its result. They give the same answers.
        """
        manifest, fetched = self.stored.consistently(lambda now: (now, self._fetch(now, with_vectors, hurry)))
        segments, changed, cutoff = self.segments, set(), self.stored.expiry_cutoff()
        if fetched is not None:
            self._liveness, self._fetched = copy.copy(self._liveness), {}
            changed = self._liveness.update({id: segment.table for id, segment in fetched.items()})
            self.is_whole = fetched.keys() == {info.id for info in manifest.segments if info.overlaps(self.slots)}
        if cutoff is not None:
            changed |= {id for id, segment in segments.items() if segment.oldest_live < cutoff}
        if fetched is not None or changed:
            held = {id: segment.fetched for id, segment in segments.items()} if fetched is None else fetched
            self.segments = {id: self._live(one, cutoff) if id in changed else segments[id] for id, one in held.items()}
            self.manifest, self.version = manifest, hash((frozenset(held), manifest.codebook, self.count()))

    def adopt(self, other: "Mirror") -> None:
        """Become what a copy of this mirror has become."""
        vars(self).update(vars(other), _censuses=self._censuses)

    def count(self) -> int:
        return sum(segment.live_count for segment in self.segments.values())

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
            segments = [segment for segment in self.segments.values() if segment.live_count]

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

    def _fetch(self, manifest: Manifest, with_vectors: bool, hurry: bool) -> dict[str, FetchedSegment] | None:
        """The segments to hold, or None if they stay as they are."""
        held = {id: segment.fetched for id, segment in self.segments.items()}
        wanted = None
        if manifest is not self.manifest or not (self.is_whole or hurry):
            listed = [info for info in manifest.segments if info.overlaps(self.slots)]
            postponed = {info.id for info in listed if hurry and info.id not in held and self._can_wait(info)}
            wanted = dict(held) if postponed else {}
            # The smallest first: they are the ones that writers soon replace.
            needed = sorted((info for info in listed if info.id not in postponed), key=lambda info: info.size)

            def fetch(info: SegmentInfo) -> FetchedSegment:
                segment = self._fetched[info.id] = held.get(info.id) or self._cache.get(info)
                if with_vectors:
                    segment.load_vectors()
                return segment

            # A second thread decodes while the first waits for the store.
            is_much = sum(info.size for info in needed if info.id not in held) > _AT_ONCE_BYTES * 16
            with ThreadPoolExecutor(2) as pool:
                each = pool.map if is_much and self.memory.is_ample else map
                wanted |= {segment.info.id: segment for segment in each(fetch, needed)}
        for segment in (held if wanted is None else wanted).values():
            if with_vectors and not segment.has_vectors:
                segment.load_vectors()
        return wanted

    def _can_wait(self, info: SegmentInfo) -> bool:
        """A rewrite holds nothing that was not in the manifest when it began."""
        return info.rewrite and info.begun <= self.manifest.sequence and info.size > _AT_ONCE_BYTES

    def _live(self, fetched: FetchedSegment, cutoff: int | None) -> MirroredSegment:
        live, table = self._liveness.live(fetched.info.id, cutoff), fetched.table
        if self.slots != ALL_SLOTS:
            slots = slots_of(column(table, "hash"))
            live &= (slots >= self.slots.start) & (slots < self.slots.stop)
        self.memory.used(table.nbytes)
        oldest = math.inf if cutoff is None or not live.any() else int(column(table, "time")[live].min())
        return MirroredSegment(fetched, live, oldest)
