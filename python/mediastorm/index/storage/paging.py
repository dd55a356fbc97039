"""The compactions of a large collection: flat segments into paged ones, and paged ones into fewer.

Among the paged segments, each id has exactly one record that no bitmap marks. So a commit that adds records also marks
what they outrank, and holds only if the paged segments that it compared them with are still as they were.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from mediastorm.errors import DamagedError, ServiceError
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.keyed import Keyed
from mediastorm.index.storage.manifest import AnyInfo, Blob, Manifest, PagedInfo, SegmentInfo
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.paged.dead import DeadBits, with_dead
from mediastorm.index.storage.paged.disk_cache import DiskCache
from mediastorm.index.storage.paged.reader import PagedReader
from mediastorm.index.storage.paged.rivals import contest, find
from mediastorm.index.storage.paged.segment import PagedSegment
from mediastorm.index.storage.paged.writer import write_paged
from mediastorm.index.storage.segments import SegmentReader
from mediastorm.records.block import column, take
from mediastorm.records.hashing import shards_of
from mediastorm.records.stamps import RANK, among, winners
from mediastorm.records.watermarks import WHOLE, shard_name

_MEMORY_BYTES = 256 * 2**20

# From the manifest of now: the paged segments that must stay as they are, and what is to take their place.
_Plan = Callable[[Manifest], tuple[list[PagedInfo], list[PagedInfo]]]


class Pager:
    """It keeps the hashes of the paged segments on local disk, since every new record is looked up in them."""

    def __init__(self, stored: StoredCollection, shards: int = 1) -> None:
        """No segment that it writes spans two of so many `shards`."""
        self._stored, self._shards = stored, shards
        self._disk, self._held = DiskCache(stored, Memory(_MEMORY_BYTES)), dict[str, PagedSegment]()
        self._bitmaps: set[Blob] = set()  # written for the coming commit

    def page(self, manifest: Manifest, segments: Sequence[SegmentInfo]) -> None:
        stored, codebook = self._stored, self._stored.codebook(manifest.codebook)
        keyed = Keyed.read(stored, segments, SegmentReader, codebook)
        self._page(manifest, keyed.expired(stored.expiry_cutoff()), segments, segments[0].shard, 0)

    def add(self, manifest: Manifest, keyed: Keyed, wear: int) -> None:
        """New records, which spares them the flat segment. Their keys are of the codebook of `manifest`."""
        if not self._page(manifest, keyed, [], WHOLE, wear):
            raise ServiceError(
                f"a write to {self._stored.name} stalled for so long that its rows were swept; repeat it"
            )

    def _page(self, manifest: Manifest, keyed: Keyed, segments: Sequence[SegmentInfo], shard: str, wear: int) -> bool:
        written, order = self._write(manifest, keyed, np.flatnonzero(winners(keyed.records.table)), shard)
        table = take(keyed.records.table.select(["hash", "id", *RANK]), order)

        def plan(now: Manifest) -> tuple[list[PagedInfo], list[PagedInfo]]:
            rivals = [info for info in now.paged if any(map(info.meets, written))]
            lost, beaten = contest(table, [self._reader(info) for info in rivals])
            own = np.split(lost, np.cumsum([info.records for info in written])[:-1])
            dead = zip([*rivals, *written], [*beaten, *map(np.flatnonzero, own)], strict=True)
            return rivals, [self._with_dead(info, records, now) for info, records in dead]

        return self._publish(segments, written, plan, alone=True, wear=wear)

    def merge(self, manifest: Manifest, segments: Sequence[PagedInfo]) -> None:
        """Rewrite them under the current codebook, without what is dead, expired or no longer needed as a tombstone."""
        stored, codebook = self._stored, self._stored.codebook(manifest.codebook)
        dead = {info.id: DeadBits.read(stored, info).by_record(info) for info in segments}
        keyed = Keyed.read(stored, segments, PagedReader, codebook)
        keyed = keyed.expired(stored.expiry_cutoff())
        kept = ~np.concatenate(list(dead.values())) & ~self._ended(manifest, segments, keyed.records.table)
        written, _ = self._write(manifest, keyed, np.flatnonzero(kept), segments[0].shard)
        del keyed

        def plan(now: Manifest) -> tuple[list[PagedInfo], list[PagedInfo]]:
            """Records that were outranked during the rewrite are marked in its result."""
            current, since = [info for info in now.paged if info.id in dead], [[np.empty(0, np.int64)] for _ in written]
            for info in (info for info in current if info not in segments):
                reader = self._reader(info)
                records = np.flatnonzero(DeadBits.read(stored, info).by_record(info) & ~dead[info.id])
                found = find(list(map(self._reader, written)), reader.at("hash", records), reader.texts("id", records))
                for own, (_, places) in zip(since, found, strict=True):
                    own.append(places)
            marked = zip(written, map(np.concatenate, since), strict=True)
            return current, [self._with_dead(info, records, now) for info, records in marked]

        self._publish(segments, written, plan, alone=False)

    def _write(
        self, manifest: Manifest, keyed: Keyed, chosen: np.ndarray, shard: str
    ) -> tuple[list[PagedInfo], np.ndarray]:
        """Also returns the chosen records in the order in which the segments have them."""
        hashes, codebook = column(keyed.records.table, "hash"), self._stored.codebook(manifest.codebook)
        order = chosen[np.argsort(hashes[chosen])]
        parts = np.split(order, shards_of(hashes[order], self._shards).searchsorted(np.arange(1, self._shards)))
        names = [shard_name(number, self._shards) if self._shards > 1 else shard for number in range(self._shards)]
        named = [(name, part) for name, part in zip(names, parts, strict=True) if len(part)]
        return [
            write_paged(self._stored, keyed, part, codebook, name, manifest.sequence) for name, part in named
        ], order

    def _ended(self, manifest: Manifest, segments: Sequence[PagedInfo], table: pa.RecordBatch) -> np.ndarray:
        """Tombstones past the horizon. What they hide in paged segments is marked, but not yet that in flat ones."""
        horizon = self._stored.tombstone_horizon()
        if horizon is None or not (ended := column(table, "time") < horizon).any():
            return np.zeros(len(table), bool)
        for flat in (flat for flat in manifest.segments if any(map(flat.meets, segments))):
            ended &= ~among(column(table, "hash"), column(SegmentReader(self._stored, flat).table(), "hash"))
        return ended

    def _publish(
        self, inputs: Sequence[AnyInfo], written: list[PagedInfo], plan: _Plan, alone: bool, wear: int = 0
    ) -> bool:
        """False if it was too late. If the result must be `alone`, a new paged segment beside it needs a new plan."""
        stored, needed, done = self._stored, {info.id for info in inputs}, False
        is_listed = False
        self._bitmaps.clear()  # a commit that failed may yet have listed them

        def give_up(fresh: Manifest) -> None:
            for unlisted in list[PagedInfo | Blob](written) + list(self._bitmaps):
                fresh.retire_rows(unlisted, stored.clock())

        def replace(fresh: Manifest) -> None:
            nonlocal done, is_listed
            ids, now = {info.id for info in expected}, stored.clock()
            found = [info for info in fresh.paged if info.id in ids or (alone and any(map(info.meets, written)))]
            bitmaps = self._bitmaps & {info.dead for info in planned}
            begun = [info.begun for info in written] + [blob.begun for blob in bitmaps]
            if min(begun, default=math.inf) < fresh.gc_horizon or not needed <= fresh.segment_ids:
                done, is_listed = True, False
                give_up(fresh)
                return
            done = is_listed = found == expected
            for unused in self._bitmaps - bitmaps if done else self._bitmaps:
                fresh.retire_rows(unused, now)
            if done:
                for info in (info for info in fresh.listed if info.id in needed):
                    fresh.retire(info, now)
                fresh.list_paged(planned, now)
                fresh.rows_since_training += wear

        while not done:
            try:
                expected, planned = stored.consistently(plan)
            except DamagedError:
                stored.commit(give_up)
                raise
            listed = stored.commit(replace).segment_ids
            self._bitmaps.clear()
        self._held = {id: segment for id, segment in self._held.items() if id in listed}
        pa.default_memory_pool().release_unused()
        return is_listed

    def _with_dead(self, info: PagedInfo, records: np.ndarray, now: Manifest) -> PagedInfo:
        marked = with_dead(self._reader(info), info, records, now.sequence)
        if marked.dead and marked is not info:
            self._bitmaps.add(marked.dead)
        return marked

    def _reader(self, info: PagedInfo) -> PagedReader:
        return self._held.setdefault(info.id, PagedSegment(info, 0, self._disk)).reader
