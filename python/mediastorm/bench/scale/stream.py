"""The writes: Arrow blocks of new records, each with some updates and deletes of earlier ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.records.arrays import from_counts, from_numpy, from_utf8, table_bytes

NEW, UPDATED, DELETED = 4000, 80, 40  # records of one block
EDITED = "edited = true"  # what updates pass


@dataclass(frozen=True)
class WriteStream:
    """Block b goes to partition b % partitions, and changes only ids of that partition, so their order is certain."""

    data: Dataset
    count: int  # of ids in the end. Updates bring the vectors after those.
    partitions: int

    def message(self, block: int) -> bytes:
        ids, rows = self._writes(block)
        kept, dim = rows >= 0, self.data.base.shape[1]
        tags = [b'{"edited":true}' if edited else None for edited in (rows >= self.count).tolist()]
        columns = {
            "id": from_numpy(ids).cast(pa.string()),
            "vector": from_counts(from_numpy(self.data.base[rows[kept]]), kept * dim, kept),
            "tags": from_utf8(tags),
            "delete": from_numpy(~kept),
        }
        return table_bytes(pa.RecordBatch.from_arrays(list(columns.values()), list(columns))).to_pybytes()

    def raw_bytes(self, blocks: int) -> int:
        """Of the vectors and ids that are live after so many blocks."""
        live = np.flatnonzero(self.rows_by_id(blocks) >= 0)
        digits = len(live) + sum(int((live >= 10**power).sum()) for power in range(1, 12))
        return len(live) * self.data.base.shape[1] + digits

    def rows_by_id(self, blocks: int) -> np.ndarray:
        """The vector that each id has after so many blocks, or -1."""
        held = np.empty(blocks * NEW, np.int64)
        for ids, rows in map(self._writes, range(blocks)):
            held[ids] = rows
        return held

    def _writes(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        new, earlier = np.arange(block * NEW, (block + 1) * NEW), block // self.partitions * NEW
        if not earlier:
            return new, new
        turn, place = np.divmod(np.random.default_rng(block).choice(earlier, UPDATED + DELETED, replace=False), NEW)
        changed = (turn * self.partitions + block % self.partitions) * NEW + place
        rows = [new, self.count + block * UPDATED + np.arange(UPDATED), np.full(DELETED, -1)]
        return np.concatenate([new, changed]), np.concatenate(rows)


class StreamTruth:
    """A scan of what is live after so many blocks."""

    def __init__(self, stream: WriteStream, blocks: int, queries: int) -> None:
        self._held, self._base = stream.rows_by_id(blocks), stream.data.base
        self.live = self._held[self._held >= 0]
        self.edited = int((self.live >= stream.count).sum())
        self.scan = Truth(stream.data, queries, self.live)

    def rows_of(self, found: np.ndarray) -> np.ndarray:
        """Of these ids. A deleted one counts as no hit."""
        ids = np.array([[-1 if id is None else int(id) for id in own] for own in found[: len(self.scan.queries)]])
        return np.where(ids < 0, -1, self._held[ids])

    def pieces(self, rows: int) -> Iterator[np.ndarray]:
        return (self._base[self.live[start : start + rows]] for start in range(0, len(self.live), rows))
