"""Checked records, in columns: what every reader produces and the indexer takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.records.arrays import from_numpy, to_numpy

COLUMNS = pa.schema(
    [
        ("id", pa.string()),
        ("version", pa.int64()),  # 0 in a collection without versions
        ("row", pa.uint32()),  # the place in its message, which orders two writes of one id
        ("deleted", pa.bool_()),
        ("count", pa.uint32()),  # how many vectors it has
        ("tags", pa.string()),  # a JSON object, or null for none
    ]
)


@dataclass(frozen=True)
class Records:
    """`table` has a row a record, with COLUMNS and perhaps more. `vectors` has theirs, one record after another."""

    table: pa.RecordBatch
    vectors: np.ndarray  # (sum of counts, dim), in the collection's type
    points: np.ndarray | None = None  # (sum of counts, 4) float32: x, y, size, angle; NaN where a record gave none
    attachments: pa.BinaryArray | None = None  # bytes for each record that no search reads, such as a thumbnail

    def __len__(self) -> int:
        return self.table.num_rows

    @property
    def nbytes(self) -> int:
        return sum(
            part.nbytes for part in (self.table, self.vectors, self.points, self.attachments) if part is not None
        )

    def take(self, chosen: np.ndarray) -> "Records":
        """The records at these indexes, in that order."""
        rows = vector_rows(column(self.table, "count"), chosen)
        points = None if self.points is None else self.points[rows]
        attachments = None if self.attachments is None else self.attachments.take(from_numpy(chosen))
        return Records(take(self.table, chosen), self.vectors.take(rows, axis=0), points, attachments)


def column(table: pa.RecordBatch, name: str) -> np.ndarray:
    return to_numpy(table.column(name))


def take(table: pa.RecordBatch, chosen: np.ndarray) -> pa.RecordBatch:
    return table.take(from_numpy(chosen))


def vector_rows(counts: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Where the chosen records' vectors lie, when record i has counts[i] of them."""
    if (counts == 1).all():
        return chosen
    counts = counts.astype(np.int64)
    taken = counts[chosen]
    shift = np.cumsum(counts)[chosen] - np.cumsum(taken)
    return np.repeat(shift, taken) + np.arange(taken.sum())


def concat_tables(tables: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(tables) == 1:
        return tables[0]
    columns = [pa.concat_arrays(parts) for parts in zip(*(table.columns for table in tables), strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=tables[0].schema)


def concat(parts: Sequence[Records], vectors: np.ndarray | None = None) -> Records:
    """`vectors` are those of all parts, if they already lie together."""
    if len(parts) == 1:
        return parts[0]
    attachments = None
    if any(part.attachments is not None for part in parts):
        blank = [pa.nulls(len(part), pa.binary()) if part.attachments is None else part.attachments for part in parts]
        attachments = pa.concat_arrays(blank)
    vectors = np.concatenate([part.vectors for part in parts]) if vectors is None else vectors
    return Records(concat_tables([part.table for part in parts]), vectors, concat_points(parts), attachments)


def concat_points(parts: Sequence[Any]) -> np.ndarray | None:
    """The `points` for the `vectors` of all parts, or None if no part has any."""
    if all(part.points is None for part in parts):
        return None
    return np.concatenate([points_or_blank(part.points, len(part.vectors)) for part in parts])


def points_or_blank(points: np.ndarray | None, rows: int) -> np.ndarray:
    return np.full((rows, 4), np.nan, np.float32) if points is None else points
