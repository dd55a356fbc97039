"""The input of a compaction: stored records with their sort keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mediastorm.index.dvc import sort_keys
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import AnyInfo
from mediastorm.records.block import Records, column, concat, vector_rows
from mediastorm.records.stamps import expire

_STEP_ROWS = 16_384


class _WholeReader(Protocol):
    def records(self) -> Records: ...
    def list_ids(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Keyed:
    records: Records
    keys: np.ndarray  # one for each vector

    @classmethod
    def read(
        cls,
        stored: StoredCollection,
        segments: Sequence[AnyInfo],
        open: Callable[..., _WholeReader],
        codebook: Codebook,
    ) -> "Keyed":
        """Finding the vectors' lists is most of a compaction's work, and a segment of this codebook has them."""
        rows = sum(segment.rows for segment in segments)
        vectors, keys = np.empty((rows, stored.spec.dim), stored.spec.dtype), np.empty(rows, np.uint64)
        parts, end = [], 0
        for segment in segments:
            reader, own = open(stored, segment), slice(end, end := end + segment.rows)
            part, known = reader.records(), reader.list_ids() if segment.codebook == codebook.id else None
            vectors[own] = part.vectors
            parts.append(replace(part, vectors=vectors[own]))
            del reader, part
            for step in (slice(start, start + _STEP_ROWS) for start in range(0, segment.rows, _STEP_ROWS)):
                keys[own][step] = sort_keys(codebook, vectors[own][step], None if known is None else known[step])
        return cls(concat(parts, vectors), keys)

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
