"""When a collection is paged, and which of its segments a shard's compactor takes next."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import AnyInfo, Info, Manifest, PagedInfo, SegmentInfo
from mediastorm.records.hashing import SLOTS
from mediastorm.records.spec import Spec

# Below both, a reader loads a collection in a few seconds, and a writer is spared two rewrites.
LARGE_ROWS = 2_000_000
LARGE_BYTES = 2**30
TAIL_SECONDS = 5  # for which a shard's flat segments wait to be paged
MAX_PAGED_BYTES = 256 * 2**20  # bounds a compactor's memory
DEAD_SHARE = 0.25

_STORM_BYTES = 8 * 2**20  # of a shard, in that time
_MAX_TAIL_SEGMENTS = 256
_NEARLY_FULL = 0.85
_MAX_PAGED_RECORDS = 2_000_000  # and so does this, where vectors are short
_TIERS = ((2**-10, 4), (2**-7, 4), (2**-4, 8), (2**-1, 8))  # (below this share of the most, how many are merged)


def is_large(spec: Spec, manifest: Manifest, coming: int = 0) -> bool:
    """With so many more rows. The paper's key is searched in one list of everything, so it gains nothing from pages."""
    if manifest.paged or spec.key == "dvc" or not manifest.codebook:
        return bool(manifest.paged)
    loaded = sum(segment.span("vectors")[1] for segment in manifest.segments) + coming * spec.vector_bytes
    return manifest.rows + coming >= LARGE_ROWS or loaded >= LARGE_BYTES


def paged_rows(spec: Spec) -> int:
    """So many make a segment that will not be merged again."""
    return max(1, min(3 * MAX_PAGED_BYTES // 5 // (spec.vector_bytes + 32), 3 * _MAX_PAGED_RECORDS // 5))


def owned(segments: Sequence[Info], slots: range) -> list[Info]:
    return [segment for segment in segments if segment.slots[0] in slots]


def fitting(segments: Sequence[Info]) -> list[Info]:
    """The first few, as many as one compaction can take."""
    return list(segments[: max(1, int((np.cumsum(list(map(_fullness, segments))) <= 1).sum()))])


class TailClock:
    """A tail that grows fast is left until it fills a segment. That spares a rewrite when time is shortest."""

    def __init__(self) -> None:
        self._since, self._size = math.inf, 0

    def is_due(self, tail: Sequence[SegmentInfo], now: float) -> bool:
        size, waited = sum(segment.size for segment in tail), now - self._since
        if not tail:
            self._since = math.inf
        elif waited < 0 or (waited >= TAIL_SECONDS and size - self._size > _STORM_BYTES * waited / TAIL_SECONDS):
            self._since, self._size = now, size
        is_full = len(tail) >= _MAX_TAIL_SEGMENTS or sum(map(_fullness, tail)) > _NEARLY_FULL
        return is_full or now - self._since >= TAIL_SECONDS


def write_delay(spec: Spec, manifest: Manifest, slots: range) -> float:
    """Seconds for a flush to wait, so that paging keeps up and the backlog stays in Kafka. It never stops a writer."""
    behind = sum(segment.size for segment in owned(manifest.segments, slots)) / (2 * MAX_PAGED_BYTES)
    return min(max(20 * (behind - 1), 0), 5) if is_large(spec, manifest) and not manifest.failures else 0


def crowded_tier(segments: Sequence[PagedInfo]) -> list[PagedInfo]:
    tiers = defaultdict(list)
    for segment in segments:
        if tier := next((tier for tier in _TIERS if _fullness(segment) < tier[0]), None):
            tiers[tier].append(segment)
    for (_, most), held in sorted(tiers.items()):
        if len(held) >= most or sum(map(_fullness, held)) > _NEARLY_FULL:
            return fitting(held)
    return []


def wasteful(stored: StoredCollection, segments: Sequence[PagedInfo]) -> list[PagedInfo]:
    """One of which much is dead. Expiry is judged by the middle of its times."""
    cutoff, horizon = stored.expiry_cutoff(), stored.tombstone_horizon()

    def is_wasteful(info: PagedInfo) -> bool:
        has_expired = _is_past(sum(info.times) / 2, info.times, cutoff)
        has_ended = _is_past(sum(info.tombstone_times) / 2, info.tombstone_times, horizon)
        return has_expired or info.outranked + has_ended * info.tombstones > DEAD_SHARE * info.records

    return list(filter(is_wasteful, segments))[:1]


def has_garbage(stored: StoredCollection, info: PagedInfo) -> bool:
    spans = ((info.times, stored.expiry_cutoff()), (info.tombstone_times, stored.tombstone_horizon()))
    return bool(info.outranked) or any(_is_past(min(times, default=0), times, edge) for times, edge in spans)


def outdated(segments: Sequence[PagedInfo], codebook: str, shards: int) -> list[PagedInfo]:
    """Some that a search reads more slowly: of an older codebook, or from when there were fewer shards."""
    return fitting(
        [
            segment
            for segment in segments
            if segment.codebook != codebook or len({slot * shards // SLOTS for slot in segment.slots}) > 1
        ]
    )


def _is_past(time: float, times: list[int], edge: int | None) -> bool:
    return bool(times) and edge is not None and time < edge


def _fullness(segment: AnyInfo) -> float:
    tags = segment.sizes.get("tags", 0) if isinstance(segment, PagedInfo) else 0  # they may compress to nothing
    return max((segment.size + tags) / MAX_PAGED_BYTES, segment.records / _MAX_PAGED_RECORDS)
