"""The rows of all segments as one list, which a query's bounds are laid out by."""

from collections.abc import Iterator

import numpy as np

from mediastorm.features.distances import to_candidates
from mediastorm.index.storage.memory import FAULT_BYTES
from mediastorm.index.storage.views import ROW_BITS, MirroredSegment
from mediastorm.records.where import Filter
from mediastorm.search.scan import STEP_VALUES, SegmentSet


class NumberedRows:
    def __init__(self, rows: SegmentSet, where: Filter | None) -> None:
        self.set, self.segments = rows, list(rows.segments.values())
        self.starts = np.cumsum([0, *(segment.info.rows for segment in self.segments)])
        self.allowed = np.concatenate([segment.allowed(where)[segment.owners] for segment in self.segments])
        self.hidden, self.count = np.flatnonzero(~self.allowed), int(self.allowed.sum())
        self._size = sum(segment.info.size for segment in self.segments)
        self._shifts = np.array([segment.first_name for segment in self.segments]) - self.starts[:-1]

    def names(self, numbers: np.ndarray) -> np.ndarray:
        return numbers + self._shifts[np.searchsorted(self.starts, numbers, "right") - 1]

    def within(self, query: np.ndarray, numbers: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Those of these rows, given in rising order, that are within the radius, and their distances."""
        spec, step = self.set.spec, max(1, STEP_VALUES // len(query))
        if spec.metric == "mpeg7" and len(numbers) and radius < np.inf:
            from mediastorm.index.pivots.partial import may_be_within, whole_numbers

            own = whole_numbers(query)
            near = [may_be_within(own, segment.vectors, rows, radius) for segment, rows in self._by_segment(numbers)]
            numbers = numbers[np.concatenate(near)]
        distances = np.empty(len(numbers))
        for at in range(0, len(numbers), step):
            vectors = [segment.fetched.vectors_at(rows) for segment, rows in self._by_segment(numbers[at : at + step])]
            distances[at : at + step] = to_candidates(spec.metric, query[None], np.concatenate(vectors)[None])[0]
        return numbers[distances <= radius], distances[distances <= radius]

    def _by_segment(self, numbers: np.ndarray) -> Iterator[tuple[MirroredSegment, np.ndarray]]:
        cuts = np.searchsorted(numbers, self.starts).tolist()
        for segment, first, start, stop in zip(self.segments, self.starts.tolist(), cuts, cuts[1:], strict=False):
            if start < stop:
                yield segment, numbers[start:stop] - first
        self.set.memory.used(min(self._size, len(numbers) * FAULT_BYTES))

    def nearest(self, numbers: np.ndarray, distances: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The k nearest records. Among equals the earlier row wins, as in a scan."""
        order = np.lexsort([numbers, distances])
        if self.set.has_many_vectors:
            names, owners = self.names(numbers[order]), np.empty(len(order), np.int64)
            for segment, places, rows in self.set.by_segment(names):
                owners[places] = segment.fetched.owners_at(rows) + (segment.number << ROW_BITS)
            order = order[np.sort(np.unique(owners, return_index=True)[1])]
        return numbers[order[:k]], distances[order[:k]]
