"""The compactions of a collection that is not paged: join small flat segments, and drop dead records."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.garbage import younger
from mediastorm.index.storage.keyed import Keyed
from mediastorm.index.storage.liveness import Liveness
from mediastorm.index.storage.manifest import Manifest, SegmentInfo
from mediastorm.index.storage.paging_policy import DEAD_SHARE
from mediastorm.index.storage.segments import SegmentReader, replace_segments
from mediastorm.records.block import Records, column, concat_tables, take
from mediastorm.records.stamps import among, matching, winners

MAX_COMPACTION_BYTES = 48 * 2**20  # bounds the compactor's memory

# (segments below this many bytes, how many of them in one shard make a compaction). Searchers have their own layout, so
# a big segment costs little more than its line in the manifest, and rewriting it is put off.
_TIERS = ((256 * 2**10, 12), (16 * 2**20, 48))
_EXACT_CENSUS_RECORDS = 32_768


class FlatCompaction:
    def __init__(self, stored: StoredCollection) -> None:
        self._stored, self._census, self._census_is_exact = stored, Liveness(), True

    def wasteful_segments(self, manifest: Manifest) -> tuple[list[SegmentInfo], list[SegmentInfo] | None]:
        """Segments with many dead records, and the `others` whose newer records may have replaced theirs.

        A big collection is judged by sketches.
        """
        segments, cutoff = manifest.healthy(manifest.segments), self._stored.expiry_cutoff()
        census, horizon = self._take_census(segments), self._horizon(manifest)
        young = None
        if horizon is not None and any((column(table, "time") < horizon).any() for table in census.tables.values()):
            young = np.sort(np.concatenate([younger(table, horizon) for table in census.tables.values()]))
        expired, wasteful = [], []
        for segment in (segment for segment in segments if segment.id in census.tables):
            table, kept = census.tables[segment.id], census.wins[segment.id]
            weights = column(table, "count") + 0.25  # a record's own columns take some room too
            if young is not None:
                kept = kept & among(column(table, "hash"), young)
            lapsed = kept & ~column(table, "deleted") & ~census.live(segment.id, cutoff)
            if weights[lapsed].sum() > DEAD_SHARE * weights.sum():
                expired.append(segment)
            elif weights[lapsed | ~kept].sum() > DEAD_SHARE * weights.sum():
                wasteful.append(segment)
        chosen = expired or wasteful
        chosen = _fitting([segment for segment in chosen if segment.shard == chosen[0].shard])
        # Expiry needs no look at the other segments, which would cost as much as the collection is big.
        return chosen, None if expired else [segment for segment in segments if segment not in chosen]

    def _take_census(self, segments: list[SegmentInfo]) -> Liveness:
        exact = sum(segment.records for segment in segments) <= _EXACT_CENSUS_RECORDS
        if exact != self._census_is_exact:
            self._census, self._census_is_exact = Liveness(), exact
        tables = {}
        for segment in segments:
            if segment.id in self._census.tables:
                tables[segment.id] = self._census.tables[segment.id]
            elif exact or segment.ends[0]:
                reader = SegmentReader(self._stored, segment)
                tables[segment.id] = reader.table() if exact else reader.sketch()
        self._census.update(tables)
        return self._census

    def _horizon(self, manifest: Manifest) -> int | None:
        """No tombstone ends while a segment is set aside, since it may be hiding a record in there."""
        return (
            self._stored.tombstone_horizon()
            if len(manifest.healthy(manifest.segments)) == len(manifest.segments)
            else None
        )

    def compact(self, manifest: Manifest, segments: list[SegmentInfo], others: list[SegmentInfo] | None = None) -> None:
        """Replace `segments` by one. Given all the `others`, leave out what they replaced, and old tombstones."""
        stored, witnesses = self._stored, list[SegmentInfo]()
        codebook = stored.codebook(manifest.codebook)
        keyed = Keyed.read(stored, segments, SegmentReader, codebook)
        if others is not None:
            kept, witnesses = _without_dead(stored, keyed.records, segments, others, self._horizon(manifest))
            keyed = keyed.where(kept)
        keyed = keyed.expired(stored.expiry_cutoff())
        replace_segments(stored, manifest, segments, keyed.records, witnesses, keyed.keys)


def _fitting(segments: Sequence[SegmentInfo]) -> list[SegmentInfo]:
    sizes = np.cumsum([segment.size for segment in segments])
    return list(segments[: max(1, int((sizes <= MAX_COMPACTION_BYTES).sum()))])


def crowded_tier(segments: Sequence[SegmentInfo]) -> list[SegmentInfo]:
    tiers = defaultdict(list)
    for segment in segments:
        if tier := next((tier for tier in _TIERS if segment.size < tier[0]), None):
            tiers[tier, segment.shard].append(segment)
    return next((_fitting(held) for ((_, most), _), held in sorted(tiers.items()) if len(held) >= most), [])


def _without_dead(
    stored: StoredCollection,
    records: Records,
    segments: list[SegmentInfo],
    others: list[SegmentInfo],
    horizon: int | None,
) -> tuple[np.ndarray, list[SegmentInfo]]:
    """Which records to keep, and the segments that hold an equal copy of a dropped record.

    Those must still be listed at the commit, or two compactions could each drop their copy for the other's sake.
    """
    slots = range(min(segment.slots[0] for segment in segments), max(segment.slots[1] for segment in segments) + 1)
    others = [segment for segment in others if segment.overlaps(slots)]
    kept, witnesses = winners(records.table), []
    hashes = column(records.table, "hash")
    needed = np.ones(len(hashes), bool) if horizon is None else column(records.table, "time") >= horizon
    for other in others:
        theirs = SegmentReader(stored, other).table()
        rivals = np.flatnonzero(kept & among(hashes, column(theirs, "hash")))
        if len(rivals):
            mine = take(records.table, rivals)
            theirs = take(theirs, matching(column(theirs, "hash"), np.unique(hashes[rivals])))
            wins = winners(concat_tables([mine, theirs]))[: len(mine)]
            if (wins != winners(concat_tables([theirs, mine]))[len(theirs) :]).any():
                witnesses.append(other)
            kept[rivals] = wins
            if horizon is not None:
                needed[rivals] |= among(hashes[rivals], younger(theirs, horizon))
    return kept & needed, witnesses
