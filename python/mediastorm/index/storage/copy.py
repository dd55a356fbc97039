"""Copy a collection from one store to another: a backup, a restore, and the move from a laptop to HBase."""

from collections.abc import Callable

import numpy as np

from mediastorm.index.storage import pivot_sets, rows
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.garbage import Garbage
from mediastorm.index.storage.manifest import Manifest, SegmentInfo
from mediastorm.index.storage.pivot_table import fill_table, table_keys
from mediastorm.index.storage.segments import SegmentReader, sort_and_write
from mediastorm.io.stores.base import prefixed
from mediastorm.records.block import column

_KEPT = ("sequence", "codebook", "trained_rows", "rows_since_training", "epoch")


def copy_collection(
    source: StoredCollection, catalog: Catalog, name: str, report: Callable[[float], None], refusals: bool = True
) -> StoredCollection:
    """Copy the live records of one manifest, checking each row, and report the share done.

    The copy has a topic of its own, and every write to it takes a later epoch. That outranks all that was copied but
    a higher version, so only a versioned collection needs its tombstones.
    """

    def fill(target: StoredCollection) -> Manifest:
        copier = _Copier(source, target, report)
        manifest = source.consistently(copier.copy)
        for key, value in source.store.scan(*prefixed(rows.refusals_prefix(source.uid))) if refusals else ():
            target.store.put([copier.moved(key, value)])
        return manifest

    copy = catalog.create(name, source.spec, fill, origin=source.uid)
    while source.manifest().tables and fill_table(copy):
        report(1)
    return copy


class _Copier:
    def __init__(self, source: StoredCollection, target: StoredCollection, report: Callable[[float], None]) -> None:
        self._source, self._target, self._report = source, target, report
        self._done = 0.0
        self._copied: set[str] = set()  # the source's keys, which a second attempt need not read again
        self._written: set[str] = set()  # the target's keys, of all attempts

    def copy(self, manifest: Manifest) -> Manifest:
        source, target = self._source, self._target
        garbage = Garbage(source, manifest.segments, lambda: self._report(self._done))
        copy = Manifest(**{field: getattr(manifest, field) for field in _KEPT})
        for number, segment in enumerate(manifest.segments):
            self._done = number / len(manifest.segments)
            copy.segments += self._copy_segment(manifest, segment, garbage)
        codebooks = {copy.codebook, *(segment.codebook for segment in copy.segments)} - {""}
        self._transfer([rows.codebook_key(source.uid, codebook) for codebook in codebooks])
        if manifest.pivots:
            self._copy_pivots(manifest, copy)
        listed = copy.segment_ids
        target.store.delete([key for key in self._written if key.split("/")[3] not in listed])
        self._report(1)
        return copy

    def moved(self, key: str, value: bytes | None) -> tuple[str, bytes]:
        new_key = key.replace(self._source.uid, self._target.uid, 1)
        return new_key, rows.seal(new_key, rows.unseal(key, value))

    def _transfer(self, keys: list[str]) -> None:
        waiting = [key for key in keys if key not in self._copied]
        for start in range(0, len(waiting), 8):
            some = waiting[start : start + 8]
            self._target.store.put(list(map(self.moved, some, self._source.store.get(some))))
            self._copied.update(some)
            self._report(self._done)

    def _copy_segment(self, manifest: Manifest, segment: SegmentInfo, garbage: Garbage) -> list[SegmentInfo]:
        source, reader = self._source, SegmentReader(self._source, segment)
        table, keeps_tombstones = reader.table(), source.spec.versioned
        if not garbage.is_in(table) and (keeps_tombstones or not column(table, "deleted").any()):
            self._written.update(_chunk_keys(self._target, segment))
            self._transfer(_chunk_keys(source, segment))
            return [segment]
        records = garbage.removed_from(reader.records())
        if not keeps_tombstones:
            records = records.take(np.flatnonzero(~column(records.table, "deleted")))
        segments = sort_and_write(
            self._target, records, source.codebook(segment.codebook), segment.shard, manifest.sequence
        )
        self._written.update(key for new in segments for key in _chunk_keys(self._target, new))
        self._report(self._done)
        return segments

    def _copy_pivots(self, manifest: Manifest, copy: Manifest) -> None:
        before = pivot_sets.read_pivots(self._source, manifest.pivots)
        kept = pivot_sets.still_stored(self._target, copy.segments, before)
        copy.pivots = pivot_sets.put_pivots(self._target, kept, manifest.pivots)
        if len(kept) == len(before):
            tabled = [segment for segment in copy.segments if segment.id in manifest.tables]
            copy.tables = {segment.id: manifest.tables[segment.id] for segment in tabled}
            self._transfer(
                [key for segment in tabled for band in table_keys(self._source.uid, manifest, segment) for key in band]
            )


def _chunk_keys(stored: StoredCollection, segment: SegmentInfo) -> list[str]:
    return [rows.chunk_key(stored.uid, segment.id, chunk) for chunk in range(len(segment.cuts()) - 1)]
