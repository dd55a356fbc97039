"""Which stored records are garbage at one moment: replaced, deleted or expired. Purges and backups leave them out."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import SegmentInfo
from mediastorm.index.storage.segments import SegmentReader
from mediastorm.records.block import Records, column, concat_tables, take
from mediastorm.records.hashing import SLOTS, shard_slots, shards_of
from mediastorm.records.stamps import RANK, among, expire, winners

_RECORDS_AT_ONCE = 2_000_000  # bounds the memory of the search for winners


class Garbage:
    """It knows records by id and stamp, not by place, so it stays true while compaction moves them between segments."""

    def __init__(
        self, stored: StoredCollection, segments: Sequence[SegmentInfo], tick: Callable[[], object], whole: bool = True
    ) -> None:
        """`tick` is called often. Tombstones can end only if `segments` are the `whole` collection."""
        self._cutoff, horizon = stored.expiry_cutoff(), stored.tombstone_horizon() if whole else None
        parts = min(SLOTS, 1 + sum(segment.records for segment in segments) // _RECORDS_AT_ONCE)
        found = [np.empty(0, "S16")]
        for part in range(parts):
            tables = []
            for segment in (segment for segment in segments if segment.overlaps(shard_slots(part, parts))):
                tick()
                table = SegmentReader(stored, segment).table().drop_columns(["tags"])
                start, stop = shards_of(column(table, "hash"), parts).searchsorted([part, part + 1])  # sorted by hash
                tables.append(table[start:stop])
            if tables:
                found.append(_dead_keys(concat_tables(tables), horizon))
        self._dead = np.concatenate(found)

    def is_in(self, table: pa.RecordBatch) -> bool:
        if self._cutoff is not None and (~column(table, "deleted") & (column(table, "time") < self._cutoff)).any():
            return True
        return bool(len(self._dead) and among(_keys(table), self._dead).any())

    def spares(self, table: pa.RecordBatch) -> np.ndarray:
        """True for each record that is still needed, if only as a tombstone."""
        return ~among(_keys(table), self._dead)

    def removed_from(self, records: Records) -> Records:
        """An expired record leaves a tombstone."""
        records = records.take(np.flatnonzero(self.spares(records.table)))
        return records if self._cutoff is None else expire(records, self._cutoff)


def younger(table: pa.RecordBatch, horizon: int) -> np.ndarray:
    """The hashes of records written since the horizon. An older record of such an id stays: it may be hiding one."""
    return column(table, "hash")[column(table, "time") >= horizon]


def _dead_keys(table: pa.RecordBatch, horizon: int | None) -> np.ndarray:
    needed = winners(table)
    if horizon is not None:
        needed &= among(column(table, "hash"), np.sort(younger(table, horizon)))
    if not len(dead := np.flatnonzero(~needed)):
        return np.empty(0, "S16")
    contested = among(column(table, "hash"), np.unique(column(table, "hash")[dead]))
    # A replay leaves equal copies of a winner. All stay, as a compaction may be dropping one for another's sake.
    return np.setdiff1d(_keys(take(table, dead)), _keys(take(table, np.flatnonzero(needed & contested))))


def _keys(table: pa.RecordBatch) -> np.ndarray:
    """16 bytes a record: the hash of its id, then one of its stamp."""
    stamps = np.zeros(len(table), np.uint64)
    for name in RANK:
        stamps = (stamps ^ column(table, name).astype(np.uint64)) * np.uint64(0xBF58476D1CE4E5B9)
        stamps ^= stamps >> np.uint64(31)
    return np.stack([column(table, "hash"), stamps], axis=1).astype(">u8").view("S16")[:, 0]
