"""A paged segment's bitmap of the records that a later write has outranked."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mediastorm.index.ivf.simd import BLOCK_ROWS
from mediastorm.index.storage.blobs import read_blobs, write_blob
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import PagedInfo
from mediastorm.index.storage.paged.reader import PagedReader


class DeadBits(NamedTuple):
    """A bit for each record, and the same for each row, which a scan reads. The lowest bit comes first."""

    records: np.ndarray
    rows: np.ndarray

    @classmethod
    def read(cls, stored: StoredCollection, info: PagedInfo) -> "DeadBits":
        return next(cls.read_all(stored, [info]))

    @classmethod
    def read_all(cls, stored: StoredCollection, segments: Sequence[PagedInfo]) -> Iterator["DeadBits"]:
        contents = iter(read_blobs(stored.store, stored.uid, [info.dead for info in segments if info.dead]))
        for info in segments:
            records, rows = (-(-count // BLOCK_ROWS) * BLOCK_ROWS // 8 for count in (info.records, info.rows))
            yield cls(
                *np.split(np.frombuffer(next(contents) if info.dead else bytes(records + rows), np.uint8), [records])
            )

    def has(self, records: np.ndarray) -> np.ndarray:
        return (self.records[records >> 3] >> (records & 7) & 1).astype(bool)

    def by_record(self, info: PagedInfo) -> np.ndarray:
        return np.unpackbits(self.records, count=info.records, bitorder="little").view(bool)


def with_dead(reader: PagedReader, info: PagedInfo, records: np.ndarray, sequence: int) -> PagedInfo:
    """Store a bitmap that has these records too. It counts once a commit lists the result."""
    if not len(records):
        return info
    stored = reader.stored
    old = DeadBits.read(stored, info)
    if not len(records := np.unique(records[~old.has(records)])):
        return info
    bitmaps = [old.records.copy(), old.rows.copy()]
    for bits, places in zip(bitmaps, (records, reader.rows_of(records)), strict=True):
        np.bitwise_or.at(bits, places >> 3, (1 << (places & 7)).astype(np.uint8))
    live = info.live - int(np.count_nonzero(~reader.at("deleted", records)))
    dead = write_blob(stored.store, stored.uid, b"".join(bits.data for bits in bitmaps), sequence)
    return dataclasses.replace(info, dead=dead, outranked=info.outranked + len(records), live=live)
