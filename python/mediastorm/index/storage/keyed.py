"""The input of a compaction: stored records with their sort keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mediastorm.index.dvc import sort_keys
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.storage.segments import SegmentReader
from mediastorm.records.block import Records, column, concat, vector_rows
from mediastorm.records.stamps import expire


@dataclass(frozen=True)
class Keyed:
    records: Records
    keys: np.ndarray  # one for each vector

    @classmethod
    def read(cls, reader: SegmentReader, codebook: Codebook) -> "Keyed":
        """Finding the vectors' lists is most of a compaction's work, and a segment of this codebook has them."""
        records = reader.records()
        known = reader.primary_keys()[reader.stored_rows()] if reader.info.codebook == codebook.id else None
        return cls(records, sort_keys(codebook, records.vectors, known))

    @classmethod
    def joined(cls, parts: Sequence["Keyed"]) -> "Keyed":
        return cls(concat([part.records for part in parts]), np.concatenate([part.keys for part in parts]))

    def where(self, kept: np.ndarray) -> "Keyed":
        if kept.all():
            return self
        chosen = np.flatnonzero(kept)
        return Keyed(self.records.take(chosen), self.keys[vector_rows(column(self.records.table, "count"), chosen)])

    def expired(self, cutoff: int | None) -> "Keyed":
        """With tombstones in place of the records from before `cutoff`."""
        if cutoff is None:
            return self
        young = np.repeat(column(self.records.table, "time") >= cutoff, column(self.records.table, "count"))
        return Keyed(expire(self.records, cutoff), self.keys[young])
