"""Scan a mirror's vectors, measure true distances, and look up records. A row's name is its segment and place."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from mediastorm.features.distances import ranking, to_candidates
from mediastorm.index.ivf.lists import TopK
from mediastorm.index.storage.memory import FAULT_BYTES, Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.views import ROW_BITS, MirroredSegment
from mediastorm.records.spec import Spec
from mediastorm.records.where import Filter

STEP_VALUES = 2**18  # float64 values in one temporary array
_FEW_HITS = 500  # cheaper to look up one by one than segment by segment
_ROWS_A_PART = 4_000_000
_ROW_MASK = 2**ROW_BITS - 1

Found = tuple[np.ndarray, np.ndarray]  # (queries, k) row names, -1 for none, and their true distances


def nearest_of(parts: Sequence[Found], k: int) -> Found:
    names, distances = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    nearest = np.arange(len(names))[:, None], np.argsort(distances, axis=1)[:, :k]
    return names[nearest], distances[nearest]


class SegmentSet:
    def __init__(self, spec: Spec, segments: Iterable[MirroredSegment], memory: Memory) -> None:
        self.spec, self.memory = spec, memory
        self.segments = {segment.number: segment for segment in segments}
        self.count = sum(segment.info.rows for segment in self.segments.values())
        self.has_many_vectors = any(segment.has_many_vectors for segment in self.segments.values())

    def scan(self, queries: np.ndarray, k: int, where: Filter | None) -> Found:
        """Every allowed vector, by its true distance."""
        top = TopK(len(queries), k, self.has_many_vectors, np.float64)
        step = max(1, STEP_VALUES // max(self.spec.code_dim, min(len(queries), 256)))
        for segment in self.segments.values():
            allowed = np.flatnonzero(segment.allowed(where)[segment.owners])
            for rows in (allowed[start : start + step] for start in range(0, len(allowed), step)):
                vectors, owners = segment.fetched.vectors_at(rows), segment.fetched.owners_at(rows) + segment.first_name
                for some in (slice(start, start + 256) for start in range(0, len(queries), 256)):
                    top.keep(ranking(self.spec.metric, queries[some], vectors), rows + segment.first_name, owners, some)
            self.memory.used(segment.info.size)
        return top.names, self.distances(queries, top.names)

    def distances(self, queries: np.ndarray, names: np.ndarray) -> np.ndarray:
        distances = np.empty(names.shape)
        step = max(1, STEP_VALUES // (self.spec.dim * names.shape[1]))
        for some in (slice(start, start + step) for start in range(0, len(names), step)):
            vectors = np.ones((names[some].size, self.spec.dim), self.spec.dtype)
            for segment, places, rows in self.by_segment(names[some].ravel()):
                vectors[places] = segment.fetched.vectors_at(rows)
            candidates = vectors.reshape(*names[some].shape, -1)
            distances[some] = to_candidates(self.spec.metric, queries[some], candidates)
        return np.where(names < 0, np.inf, distances)

    def describe(self, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ids, and the tags as JSON, of these rows' records."""
        if names.size < _FEW_HITS:
            segments, none = self.segments, (None, None)
            found = [
                segments[name >> ROW_BITS].describe_one(name & _ROW_MASK) if name >= 0 else none
                for name in names.ravel().tolist()
            ]
            self.memory.used(names.size * FAULT_BYTES)
            pairs = np.array(found, object).reshape(*names.shape, 2)
            return pairs[..., 0], pairs[..., 1]
        ids, tags = np.empty(names.size, object), np.empty(names.size, object)
        for segment, places, rows in self.by_segment(names.ravel()):
            ids[places], tags[places] = segment.describe(rows)
        return ids.reshape(names.shape), tags.reshape(names.shape)

    def stale(self, names: np.ndarray, mirror: Mirror) -> np.ndarray:
        """True for the rows whose records only seem live, since the mirror is not resolved."""
        stale, hits = np.zeros(names.size, bool), list(self.by_segment(names.ravel()))
        found = [(segment, segment.fetched.owners_at(rows)) for segment, _, rows in hits]
        for (_, places, _), own in zip(hits, mirror.stale(found), strict=True):
            stale[places] = own
        return stale.reshape(names.shape)

    def in_parts(self) -> list["SegmentSet"]:
        """For work that takes memory for each row."""
        parts = defaultdict(list)
        ends = np.cumsum([segment.info.rows for segment in self.segments.values()])
        for part, segment in zip((ends // _ROWS_A_PART).tolist(), self.segments.values(), strict=True):
            parts[part].append(segment)
        return [self] if len(parts) == 1 else [SegmentSet(self.spec, part, self.memory) for part in parts.values()]

    def by_segment(self, names: np.ndarray) -> Iterator[tuple[MirroredSegment, np.ndarray, np.ndarray]]:
        """Each segment that has some of these rows, where they stand in `names`, and their places in the segment."""
        order = np.argsort(names)[np.count_nonzero(names < 0) :]
        numbers, rows = names[order] >> ROW_BITS, names[order] & _ROW_MASK
        edges = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(order)] if len(order) else []
        for start, stop in pairwise(edges):
            segment = self.segments[int(numbers[start])]
            yield segment, order[start:stop], rows[start:stop]
            self.memory.used(min(segment.info.size, (stop - start) * FAULT_BYTES))
