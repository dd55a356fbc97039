"""A reader's local copy of the segments, which follows the manifest.

Flat segments are read whole, and compared with each other here. Paged ones come with bitmaps that settle all rivalry
among themselves. That leaves the ids that both kinds have. To **resolve** them all costs a look into every paged
segment for each flat record, so a search or a `get` asks only whether the records that it found are `stale`.
"""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.fetched import FetchedSegment
from mediastorm.index.storage.liveness import Liveness
from mediastorm.index.storage.manifest import Manifest, SegmentInfo
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.paged.disk_cache import DiskCache, pages_folder
from mediastorm.index.storage.segment_cache import SegmentCache
from mediastorm.index.storage.tail import Losers, Tail
from mediastorm.index.storage.views import FlatView, MirroredSegment, PagedView
from mediastorm.records.hashing import SLOTS
from mediastorm.records.where import Census, Filter, parse_where
from mediastorm.settings import Settings

ALL_SLOTS = range(SLOTS)

_REMEMBERED_CENSUSES = 64
_AT_ONCE_BYTES = 2**20  # of a compaction's result
_TWO_THREADS_BYTES = 16 * 2**20
_NONE = np.empty(0, np.int64)


class Mirror:
    """It changes by replacing its parts, so another thread can refresh a copy of it."""

    def __init__(
        self, stored: StoredCollection, memory: Memory, slots: range = ALL_SLOTS, disk: DiskCache | None = None
    ) -> None:
        self.stored, self.memory, self.slots, self.disk = stored, memory, slots, disk or DiskCache(stored, memory)
        self.flat: dict[str, FlatView] = {}
        self.paged: dict[str, PagedView] = {}
        self.segments: dict[str, MirroredSegment] = {}  # both
        self.manifest = Manifest(sequence=-1)
        self.version = 0  # equal for two states that give the same answers
        self.is_whole = True  # whether it holds just the manifest's segments
        self.is_resolved = True
        self._cache, self._liveness, self._tail = SegmentCache(stored, memory, self.disk), Liveness(), Tail([])
        self._fetched: dict[str, FetchedSegment] = {}
        self._compared: set[str] = set()  # each flat one of these with each paged one
        self._lost: dict[str, np.ndarray] = {}  # by segment: the records that lost then, which is for ever
        self._censuses: tuple[int, dict[Filter, Census | None]] = (0, {})  # at a version

    @classmethod
    def of(
        cls, stored: StoredCollection, settings: Settings, slots: range = ALL_SLOTS, at_home: bool = False
    ) -> "Mirror":
        """Within the budgets of the settings. A job's worker is not `at_home`: its machine may lack that folder."""
        memory = Memory(settings.search_memory_mb * 2**20, settings.home / "cache" if at_home else None)
        folder = pages_folder(settings) if at_home else None
        return cls(stored, memory, slots, DiskCache(stored, memory, settings.search_cache_mb * 2**20, folder))

    def is_current(self) -> bool:
        """Whether a refresh would change nothing. On HBase it is no cheaper to ask than to refresh."""
        stored = self.stored
        if stored.store.lease_seconds or stored.spec.ttl is not None or not self.is_whole:
            return False
        return stored.manifest() is self.manifest

    def refresh(self, with_vectors: bool = False, hurry: bool = False, resolve: bool = True) -> None:
        """Catch up with the store. After an error the mirror is as it was, and keeps what it had fetched.

        In a `hurry`, segments that a large compaction replaced stay in place of its result. They give the same answers.
        """

        def follow(manifest: Manifest) -> Mirror:
            fetched = self._fetch(manifest, with_vectors, hurry and not manifest.paged and not self.paged)
            (new := copy.copy(self))._follow(manifest, fetched)
            if resolve:
                new.resolve()
            return new

        self.adopt(self.stored.consistently(follow))

    def resolve(self) -> None:
        """From here until the next change, every segment's `live` is exact."""
        if self.is_resolved:
            return
        lost, new = Losers(), {id for id in self.segments if id not in self._compared}
        for flat, paged in ((new, self.paged), (self._compared, new)):
            tail = Tail([view for id, view in self.flat.items() if id in flat])
            for id, records in tail.losers([view for id, view in self.paged.items() if id in paged]).items():
                lost[id] = np.union1d(lost.get(id, self._lost.get(id, _NONE)), records)
        self._lost, self._compared, self.is_resolved = self._lost | lost, set(self.segments), True
        if lost:
            self._view(self.manifest, {id: view.fetched for id, view in self.flat.items()}, set(lost))

    def stale(self, found: Sequence[tuple[MirroredSegment, np.ndarray]]) -> list[np.ndarray]:
        """For some records of each segment that seem live: whether a write in the other kind of segment outranks it."""
        lost = {} if self.is_resolved else self._tail.losers_among(found, list(self.paged.values()))
        return [
            np.isin(records, lost[view.info.id]) if view.info.id in lost else np.zeros(len(records), bool)
            for view, records in found
        ]

    def adopt(self, other: "Mirror") -> None:
        """Become what a copy of this mirror has become."""
        vars(self).update(vars(other), _censuses=self._censuses)

    def count(self) -> int:
        self.resolve()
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

            def kinds(name: str, as_times: bool = False) -> list[str]:
                return list({kind for segment in segments for kind in segment.kinds(name, as_times)})

            def names() -> Iterator[str]:
                seen: set[str] = set()
                for name in (name for segment in segments for name in segment.tag_names() if name not in seen):
                    seen.add(name)
                    if kinds(name):
                        yield name

            known[where] = where.census(kinds, names) if segments else None
        return known[where]

    def _fetch(self, manifest: Manifest, with_vectors: bool, hurry: bool) -> dict[str, FetchedSegment] | None:
        """The flat segments to hold, or None if all segments stay as they are."""
        held = {id: segment.fetched for id, segment in self.flat.items()}
        wanted = None
        if manifest is not self.manifest or not (self.is_whole or hurry):
            listed = [info for info in manifest.segments if info.overlaps(self.slots)]
            postponed = {info.id for info in listed if hurry and info.id not in held and self._can_wait(info)}
            # The smallest first: they are the ones that writers soon replace.
            needed = sorted((info for info in listed if info.id not in postponed), key=lambda info: info.size)

            def fetch(info: SegmentInfo) -> FetchedSegment:
                segment = self._fetched[info.id] = held.get(info.id) or self._cache.flat(info)
                if with_vectors:
                    segment.load_vectors()
                return segment

            # A second thread decodes while the first waits for the store.
            is_much = sum(info.size for info in needed if info.id not in held) > _TWO_THREADS_BYTES
            with ThreadPoolExecutor(2) as pool:
                each = pool.map if is_much and self.memory.is_ample else map
                wanted = (held if postponed else {}) | {segment.info.id: segment for segment in each(fetch, needed)}
        for segment in (held if wanted is None else wanted).values():
            if with_vectors and not segment.has_vectors:
                segment.load_vectors()
        return wanted

    def _can_wait(self, info: SegmentInfo) -> bool:
        """A rewrite holds nothing that was not in the manifest when it began."""
        return info.rewrite and info.begun <= self.manifest.sequence and info.size > _AT_ONCE_BYTES

    def _follow(self, manifest: Manifest, fetched: dict[str, FetchedSegment] | None) -> None:
        changed, cutoff = set[str](), self.stored.expiry_cutoff()
        if cutoff is not None:
            changed = {id for id, segment in self.segments.items() if segment.oldest_live < cutoff}
        if fetched is None and not changed:
            return
        if fetched is None:
            fetched = {id: view.fetched for id, view in self.flat.items()}
        else:
            self._liveness, self._fetched = copy.copy(self._liveness), {}
            changed |= self._liveness.update({id: segment.table for id, segment in fetched.items()})
            self.is_whole = fetched.keys() == {info.id for info in manifest.segments if info.overlaps(self.slots)}
        if manifest.paged_list != self.manifest.paged_list or self.manifest.sequence < 0:
            self.disk.keep_only({info.id for info in manifest.paged})
        self._view(manifest, fetched, changed)
        self._lost = {id: records for id, records in self._lost.items() if id in self.segments}
        self._compared = self._compared & self.segments.keys()
        self.is_resolved = not (self.flat and self.paged) or len(self._compared) == len(self.segments)
        oldest = min((view.oldest_live for view in self.segments.values()), default=math.inf)
        held = frozenset(itertools.chain(self.flat, ((id, view.info.dead) for id, view in self.paged.items())))
        self.manifest, self.version = manifest, hash((held, manifest.codebook, cutoff is not None and oldest))

    def _view(self, manifest: Manifest, fetched: dict[str, FetchedSegment], changed: set[str]) -> None:
        cutoff, flat, paged = self.stored.expiry_cutoff(), {}, {}
        for id, segment in fetched.items():
            if id in changed:
                wins = self._liveness.wins[id].copy()
                wins[self._lost.get(id, _NONE)] = False
                self.memory.used(segment.table.nbytes)
            flat[id] = FlatView(segment, self.slots, cutoff, wins) if id in changed else self.flat[id]
        for info in (info for info in manifest.paged if info.overlaps(self.slots)):
            if (old := self.paged.get(info.id)) and old.info.dead == info.dead and info.id not in changed:
                paged[info.id] = old
            else:
                lost, pages = self._lost.get(info.id, _NONE), self._cache.paged(info)
                paged[info.id] = PagedView(pages, info, self.slots, cutoff, lost, self.stored, self.memory)
        if flat.keys() != self.flat.keys():
            self._tail = Tail(list(flat.values()))
        self.flat, self.paged, self.segments = flat, paged, {**paged, **flat}
