"""Fetch a segment once for as long as anything holds it, and give each a number of its own."""

import itertools
import weakref

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.fetched import FetchedSegment
from mediastorm.index.storage.manifest import PagedInfo, SegmentInfo
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.paged.disk_cache import DiskCache
from mediastorm.index.storage.paged.segment import PagedSegment


class SegmentCache:
    def __init__(self, stored: StoredCollection, memory: Memory, disk: DiskCache) -> None:
        self._stored, self._memory, self._disk, self._numbers = stored, memory, disk, itertools.count()
        self._flat = weakref.WeakValueDictionary[str, FetchedSegment]()
        self._paged = weakref.WeakValueDictionary[str, PagedSegment]()

    def flat(self, info: SegmentInfo) -> FetchedSegment:
        return self._flat.get(info.id) or self._flat.setdefault(
            info.id, FetchedSegment(self._stored, info, next(self._numbers), self._memory)
        )

    def paged(self, info: PagedInfo) -> PagedSegment:
        return self._paged.get(info.id) or self._paged.setdefault(
            info.id, PagedSegment(info, next(self._numbers), self._disk)
        )
