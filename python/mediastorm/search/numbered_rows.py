"""The rows of all runs as one list, which a query's bounds are laid out by."""

from collections.abc import Iterator

import numpy as np

from mediastorm.features.distances import to_candidates
from mediastorm.index.storage.mirror import ROW_BITS, MirroredRun
from mediastorm.records.where import Filter
from mediastorm.search.scan import RunSet

_STEP_VALUES = 2**18
_FAULT_BYTES = 2**18  # touching a row can map this much


class NumberedRows:
    def __init__(self, rows: RunSet, where: Filter | None) -> None:
        self.set, self.runs = rows, list(rows.runs.values())
        self.starts = np.cumsum([0, *(run.info.rows for run in self.runs)])
        self.allowed = np.concatenate([run.allowed(where)[run.owners] for run in self.runs])
        self.hidden, self.count = np.flatnonzero(~self.allowed), int(self.allowed.sum())
        self._size = sum(run.info.size for run in self.runs)
        self._shifts = np.array([run.first_name for run in self.runs]) - self.starts[:-1]

    def names(self, numbers: np.ndarray) -> np.ndarray:
        return numbers + self._shifts[np.searchsorted(self.starts, numbers, "right") - 1]

    def within(self, query: np.ndarray, numbers: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Those of these rows, given in rising order, that are within the radius, and their distances."""
        spec, step = self.set.spec, max(1, _STEP_VALUES // len(query))
        if spec.metric == "mpeg7" and len(numbers) and radius < np.inf:
            from mediastorm.index.pivots.partial import may_be_within, whole_numbers

            own = whole_numbers(query)
            near = [may_be_within(own, run.vectors, rows, radius) for run, rows in self._by_run(numbers)]
            numbers = numbers[np.concatenate(near)]
        distances = np.empty(len(numbers))
        for at in range(0, len(numbers), step):
            vectors = [run.vectors.take(rows, axis=0) for run, rows in self._by_run(numbers[at : at + step])]
            distances[at : at + step] = to_candidates(spec.metric, query[None], np.concatenate(vectors)[None])[0]
        return numbers[distances <= radius], distances[distances <= radius]

    def _by_run(self, numbers: np.ndarray) -> Iterator[tuple[MirroredRun, np.ndarray]]:
        cuts = np.searchsorted(numbers, self.starts).tolist()
        for run, first, start, stop in zip(self.runs, self.starts.tolist(), cuts, cuts[1:], strict=False):
            if start < stop:
                yield run, numbers[start:stop] - first
        self.set.memory.used(min(self._size, len(numbers) * _FAULT_BYTES))

    def nearest(self, numbers: np.ndarray, distances: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The k nearest records. Among equals the earlier row wins, as in a scan."""
        order = np.lexsort([numbers, distances])
        if self.set.has_many_vectors:
            names, owners = self.names(numbers[order]), np.empty(len(order), np.int64)
            for run, places, rows in self.set.by_run(names):
                owners[places] = run.owners[rows].astype(np.int64) + (run.number << ROW_BITS)
            order = order[np.sort(np.unique(owners, return_index=True)[1])]
        return numbers[order[:k]], distances[order[:k]]
