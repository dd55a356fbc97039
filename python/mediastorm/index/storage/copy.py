"""Copy a collection from one store to another: a backup, a restore, and the move from a laptop to HBase."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from mediastorm.index.storage import pivot_sets, rows
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.garbage import Garbage
from mediastorm.index.storage.keyed import Keyed
from mediastorm.index.storage.manifest import AnyInfo, Manifest, PagedInfo, SegmentInfo
from mediastorm.index.storage.marks import copy_marks
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.paged.writer import write_paged
from mediastorm.index.storage.pivot_table import fill_table, table_keys
from mediastorm.index.storage.readers import reader_of
from mediastorm.index.storage.segments import sort_and_write
from mediastorm.io.stores.base import prefixed
from mediastorm.records.block import column

_KEPT = ("sequence", "codebook", "trained_rows", "rows_since_training", "epoch", "blocklist", "indexed", "refused")
_MIRROR_BYTES = 512 * 2**20

_Needed = Callable[[AnyInfo, pa.RecordBatch], np.ndarray]  # for a segment and its table: the records that have not lost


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
        copy_marks(source, target)
        return manifest

    copy = catalog.create(name, source.spec, fill, origin=source.uid)
    while source.manifest().tables and fill_table(copy):
        report(1)
    return copy


class _Copier:
    def __init__(self, source: StoredCollection, target: StoredCollection, report: Callable[[float], None]) -> None:
        self._source, self._target, self._report = source, target, report
        self._done = 0.0
        self._written: dict[str, AnyInfo] = {}  # to the target, in all attempts
        self._whole: set[str] = set()  # those that were copied as they are, which a second attempt need not read again

    def copy(self, manifest: Manifest) -> Manifest:
        source, target = self._source, self._target
        manifest, needed = self._needed_records(manifest)
        copy, listed = Manifest(**{field: getattr(manifest, field) for field in _KEPT}), list[AnyInfo]()
        for number, segment in enumerate(manifest.listed):
            self._done = number / len(manifest.listed)
            listed += self._copy_segment(manifest, segment, needed)
        copy.segments = [segment for segment in listed if isinstance(segment, SegmentInfo)]
        copy.paged = tuple(segment for segment in listed if isinstance(segment, PagedInfo))
        codebooks = {copy.codebook, *(segment.codebook for segment in listed)} - {""}
        self._transfer([rows.codebook_key(source.uid, codebook) for codebook in codebooks])
        if manifest.pivots:
            self._copy_pivots(manifest, copy)
        for id in self._written.keys() - copy.segment_ids:
            target.store.delete(_chunk_keys(target, self._written[id]))
        self._report(1)
        return copy

    def moved(self, key: str, value: bytes | None) -> tuple[str, bytes]:
        new_key = key.replace(self._source.uid, self._target.uid, 1)
        return new_key, rows.seal(new_key, rows.unseal(key, value))

    def _needed_records(self, manifest: Manifest) -> tuple[Manifest, _Needed]:
        if not manifest.paged:
            garbage = Garbage(self._source, manifest.segments, lambda: self._report(self._done))
            return manifest, lambda _, table: garbage.spares(table)
        (mirror := Mirror(self._source, Memory(_MIRROR_BYTES))).refresh()
        return mirror.manifest, lambda segment, _: mirror.segments[segment.id].wins

    def _transfer(self, keys: list[str], at_once: int = 8) -> None:
        for some in (keys[start : start + at_once] for start in range(0, len(keys), at_once)):
            self._target.store.put(list(map(self.moved, some, self._source.store.get(some))))
            self._report(self._done)

    def _copy_segment(self, manifest: Manifest, segment: AnyInfo, needed: _Needed) -> Sequence[AnyInfo]:
        source, target, cutoff = self._source, self._target, self._source.expiry_cutoff()
        table = reader_of(source, segment).table()
        deleted, kept = column(table, "deleted"), needed(segment, table)
        expired = ~deleted & (column(table, "time") < (-math.inf if cutoff is None else cutoff))
        kept = kept if source.spec.versioned else kept & ~deleted & ~expired
        if kept.all() and not expired.any():
            if segment.id not in self._whole:
                self._written[segment.id] = segment
                self._transfer(_chunk_keys(source, segment), 256 if isinstance(segment, PagedInfo) else 8)
                self._whole.add(segment.id)
            return [segment]
        codebook, written = source.codebook(segment.codebook), list[AnyInfo]()
        keyed = Keyed.read(source, [segment], reader_of, codebook).expired(cutoff)
        if isinstance(segment, SegmentInfo):
            keyed = keyed.where(kept)
            written += sort_and_write(target, keyed.records, codebook, segment.shard, manifest.sequence, keyed.keys)
        elif kept.any():
            written.append(write_paged(target, keyed, np.flatnonzero(kept), codebook, segment.shard, manifest.sequence))
        self._written |= {new.id: new for new in written}
        self._report(self._done)
        return written

    def _copy_pivots(self, manifest: Manifest, copy: Manifest) -> None:
        before = pivot_sets.read_pivots(self._source, manifest.pivots)
        kept = pivot_sets.still_stored(self._target, copy.listed, before)
        copy.pivots = pivot_sets.put_pivots(self._target, kept, manifest.pivots)
        if len(kept) == len(before):
            tabled = [segment for segment in copy.listed if segment.id in manifest.tables]
            copy.tables = {segment.id: manifest.tables[segment.id] for segment in tabled}
            self._transfer(
                [key for segment in tabled for band in table_keys(self._source.uid, manifest, segment) for key in band]
            )


def _chunk_keys(stored: StoredCollection, segment: AnyInfo) -> list[str]:
    return [rows.chunk_key(stored.uid, segment.id, chunk) for chunk in range(segment.chunks)]
