"""A block of records while it is being checked."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.limits import MAX_RECORD_BYTES, MAX_VECTORS_PER_RECORD
from mediastorm.records.answers import Refusal
from mediastorm.records.arrays import from_numpy, from_utf8
from mediastorm.records.block import COLUMNS, Records
from mediastorm.records.parsing.fields import text_in
from mediastorm.records.parsing.updates import check_update, is_update
from mediastorm.records.parsing.vectors import GatheredVectors, convert
from mediastorm.records.spec import Spec

Checked = tuple[Records, list[Refusal]]
Gather = Callable[[Any, int], GatheredVectors]


class RecordsBuilder:
    """Readers fill in the fields of every input row, and `finish` drops the rows that were refused on the way."""

    def __init__(self, size: int, spec: Spec) -> None:
        self.size = size
        self.spec = spec
        self.ids: pa.Array = pa.nulls(size, pa.string())
        self.tags: pa.Array = self.ids
        self.versions = np.zeros(size, np.int64)
        self.deleted = np.zeros(size, bool)
        self._reasons: dict[int, str] = {}
        self._updates: dict[int, tuple[bytes, bytes]] = {}  # each with its id and its encoded change
        # Matrices, each with the input row that owns each of its rows.
        self._vectors: list[tuple[np.ndarray, np.ndarray]] = []
        self._points: tuple[np.ndarray, np.ndarray] | None = None

    def refuse(self, row: int, reason: str) -> None:
        """A record's first reason stands. The rules for records do not hold for an update."""
        if row not in self._updates:
            self._reasons.setdefault(row, reason)

    def take_if_update(self, row: int, record: Mapping[Any, Any]) -> bool:
        """Whether that settles the row."""
        try:
            if not is_update(record, self.spec):
                return False
            id, change = check_update(record, self.spec)
            self._updates[row] = id, change.encode()
        except InputError as error:
            self.refuse(row, str(error))
        return True

    def refuse_where(self, flags: np.ndarray, reason: str) -> None:
        for row in np.flatnonzero(flags).tolist():
            self.refuse(row, reason)

    def add_vectors(self, gather: Gather, vectors: Any, owners: np.ndarray, many: bool = False) -> None:
        """`owners` has the input row of each vector, in rising order."""
        label = "vectors[{}]" if many else "vector"
        gathered = gather(vectors, self.spec.dim)
        self._vectors.append(self._convert(gathered, owners, label, self.spec.dtype, self.spec.metric == "cosine"))

    def add_points(self, gather: Gather, points: Any, owners: np.ndarray) -> None:
        self._points = self._convert(gather(points, 4), owners, "points[{}] (x, y, size, angle)", "float32", False)

    def admits(self, row: int, vectors: int, points: int | None) -> bool:
        """Whether a record may have so many vectors and points. If not, it is refused."""
        size = vectors * self.spec.dim * np.dtype(self.spec.dtype).itemsize + 16 * (points or 0)
        if vectors > MAX_VECTORS_PER_RECORD:
            self.refuse(row, f"it has {vectors} vectors; the limit is {MAX_VECTORS_PER_RECORD}")
        elif points is not None and points != vectors:
            self.refuse(row, f"it has {vectors} vectors but {points} points; give a point for each vector, or none")
        elif size > MAX_RECORD_BYTES:
            self.refuse(row, f"its vectors and points take {size} bytes; the limit is {MAX_RECORD_BYTES}")
        return row not in self._reasons

    def _convert(
        self, gathered: GatheredVectors, owners: np.ndarray, label: str, dtype: str, cosine: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, converted, faults = convert(gathered, dtype, cosine)
        for row in sorted(faults):
            owner = int(owners[row])
            if owner not in self._reasons:
                self.refuse(owner, f"its {label.format(row - owners.searchsorted(owner))} {faults[row]}")
        return converted, owners[rows]

    def finish(self, source: Callable[[int], str]) -> Checked:
        vectors, owners = self._merged_vectors()
        if self.spec.of_texts:
            self._check_texts(np.setdiff1d(np.flatnonzero(~self.deleted), owners))
        if self._updates:
            self._put_updates()
        refused = sorted(self._reasons)
        kept = np.ones(self.size, bool)
        kept[refused] = False
        if refused:
            vectors, owners = vectors[kept[owners]], owners[kept[owners]]
        points = None
        if self._points is not None and (chosen := kept[self._points[1]]).any():
            points = np.full((len(vectors), 4), np.nan, np.float32)
            points[np.isin(owners, self._points[1])] = self._points[0][chosen]
        rows = np.arange(self.size, dtype=np.uint32)
        counts = np.bincount(owners, minlength=self.size).astype(np.uint32)
        numbers: list[np.ndarray] = [self.versions, rows, self.deleted, counts]
        columns = [self.ids, *map(from_numpy, numbers), self.tags]
        if refused:
            mask = from_numpy(kept)
            columns = [column.filter(mask) for column in columns]
        refusals = [Refusal(source(row), self._reasons[row], self.ids[row].as_py()) for row in refused]
        return Records(pa.RecordBatch.from_arrays(columns, schema=COLUMNS), vectors, points), refusals

    def _put_updates(self) -> None:
        places = np.arange(self.size)
        places[[*self._updates]] = self.size + np.arange(len(self._updates))
        ids, changes = map(from_utf8, zip(*self._updates.values(), strict=True))
        self.ids = pa.concat_arrays([self.ids, ids]).take(from_numpy(places))
        self.tags = pa.concat_arrays([self.tags, changes]).take(from_numpy(places))
        self.deleted = self.deleted & (places < self.size)

    def _check_texts(self, rows: np.ndarray) -> None:
        """These records go on without a vector, and get that of their text when they are indexed."""
        for row in rows.tolist():
            try:
                text_in(self.tags[row].as_py())
            except InputError as error:
                self.refuse(row, str(error))

    def _merged_vectors(self) -> tuple[np.ndarray, np.ndarray]:
        parts = [part for part in self._vectors if len(part[1])]
        if not parts:
            return np.empty((0, self.spec.dim), self.spec.dtype), np.empty(0, np.intp)
        if len(parts) == 1:
            return parts[0]
        vectors, owners = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        order = np.argsort(owners, kind="stable")
        return vectors[order], owners[order]
