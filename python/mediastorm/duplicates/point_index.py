"""A verifier's index of the keypoints in its mirror.

A picture is read from the store and listed once, however many records have it and however often they are compacted.
"""

import struct
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
from crc32c import crc32c

from mediastorm.duplicates.algorithm.point_lists import KeptPoints, PointLists
from mediastorm.duplicates.stored_photos import Place, record_keys
from mediastorm.extract.attachments import reference_in
from mediastorm.features.keypoints.reference import MOST_POINTS, POINT
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.views import MirroredSegment
from mediastorm.records.fingerprints import has_keypoints
from mediastorm.records.where import Filter

_RECORDS_A_READ = 2048
_MOST_MERGED = 2**26  # points, which is 1 GB
_NONE = 0  # the number of a record without keypoints, which no point has


class _Numbers:
    """A map from 64-bit keys that takes 12 bytes for each."""

    def __init__(self) -> None:
        self._keys, self._numbers = np.array([2**64 - 1], np.uint64), np.array([_NONE], np.int32)

    def get(self, keys: np.ndarray) -> np.ndarray:
        at = self._keys.searchsorted(keys)
        return np.where(self._keys[at] == keys, self._numbers[at], _NONE)

    def put(self, keys: np.ndarray, numbers: np.ndarray) -> None:
        order = np.argsort(keys)
        at = self._keys.searchsorted(keys[order])
        self._keys, self._numbers = np.insert(self._keys, at, keys[order]), np.insert(self._numbers, at, numbers[order])


class PointIndex:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._allowed: dict[Filter | None, np.ndarray] = {}
        self._version: int | None = None
        self._clear()

    def allowed(self, wanted: Filter | None) -> np.ndarray:
        """By a picture's number: whether a live record that passes has it. It first catches up with the mirror."""
        if self._version != self._mirror.version:
            self._catch_up()
        if wanted not in self._allowed:
            allowed = np.zeros(self._count, bool)
            for segment in self._mirror.segments.values():
                allowed[self._numbers[segment.fetched][segment.allowed(wanted)]] = True
            self._allowed = {known: one for known, one in self._allowed.items() if known is None} | {wanted: allowed}
        return self._allowed[wanted]

    def records(self, number: int, wanted: Filter | None) -> Iterator[Place]:
        for segment in self._mirror.segments.values():
            if len(records := np.flatnonzero(self._numbers[segment.fetched] == number)):
                yield from ((segment, record) for record in records[segment.allowed(wanted)[records]].tolist())

    def _clear(self) -> None:
        self.lists: list[PointLists] = []
        self._numbers = WeakKeyDictionary[object, np.ndarray]()  # of a segment's records
        self._by_record, self._by_points, self._count = _Numbers(), _Numbers(), _NONE + 1

    def _catch_up(self) -> None:
        if self._count > 2 * sum(segment.info.records for segment in self._mirror.segments.values()) + _RECORDS_A_READ:
            self._clear()  # most of its pictures have gone
        parts: list[KeptPoints] = []
        try:
            for segment in (one for one in self._mirror.segments.values() if one.fetched not in self._numbers):
                numbers = self._by_record.get(keys := record_keys(segment))
                new = np.flatnonzero(
                    (numbers == _NONE) & has_keypoints(segment.fetched.column("fingerprint")) & segment.live
                )
                for some in (new[start : start + _RECORDS_A_READ] for start in range(0, len(new), _RECORDS_A_READ)):
                    numbers[some] = self._read(segment, some, parts)
                    self._by_record.put(keys[some], numbers[some])
                    if sum(len(part.owners) for part in parts) > _MOST_MERGED // 16:
                        self._list(parts)
                self._numbers[segment.fetched] = numbers
        finally:
            self._list(parts)
        self._allowed, self._version = {}, self._mirror.version

    def _read(self, segment: MirroredSegment, records: np.ndarray, parts: list[KeptPoints]) -> np.ndarray:
        """Their numbers. The points of the pictures that are new go into `parts`."""
        contents = list(map(_keypoints_in, segment.fetched.attachments(records)))
        digests = np.array([crc32c(one) << 32 | crc32c(one[::-1]) for one in contents], np.uint64)
        distinct, firsts, places = np.unique(digests, return_index=True, return_inverse=True)
        new = np.flatnonzero((numbers := self._by_points.get(distinct)) == _NONE)
        numbers[new], self._count = self._count + np.arange(len(new)), self._count + len(new)
        self._by_points.put(distinct[new], numbers[new])
        fresh = [contents[first] for first in firsts[new]]
        points = np.frombuffer(b"".join(fresh), POINT)
        owners = np.repeat(numbers[new], [len(one) // POINT.itemsize for one in fresh])
        parts.append(KeptPoints(points["signature"].copy(), points["place"].copy(), owners))
        return numbers[places]

    def _list(self, parts: list[KeptPoints]) -> None:
        """With the newest lists that are not much larger, so that a query meets few."""
        size, kept = sum(len(part.owners) for part in parts), len(self.lists)
        while kept and len(self.lists[kept - 1]) <= min(8 * size, _MOST_MERGED - size):
            kept, size = kept - 1, size + len(self.lists[kept - 1])
        if size:
            merged = [*(lists.points for lists in self.lists[kept:]), *parts]
            self.lists[kept:] = [PointLists(merged, self._mirror.memory.allocate)]
            self._mirror.memory.used(16 * size)
        parts.clear()


def _keypoints_in(attachment: bytes) -> bytes:
    """Anybody who writes to the `records` topic can make an attachment, and one must not stop all verdicts."""
    try:
        points = reference.keypoints if (reference := reference_in(attachment)) else b""
    except (ValueError, KeyError, TypeError, struct.error):
        return b""
    return points[: min(len(points) // POINT.itemsize, MOST_POINTS) * POINT.itemsize]
