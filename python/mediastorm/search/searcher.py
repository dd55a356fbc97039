"""Answer queries from a mirror. The command line, the Python API and the search job all come here."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.index.ivf.codebook import is_lossless
from mediastorm.index.ivf.lists import TopK
from mediastorm.index.storage.mirror import Mirror
from mediastorm.limits import MAX_K
from mediastorm.records.search_options import SearchOptions
from mediastorm.records.where import Filter
from mediastorm.search.ivf_search import IvfSearch
from mediastorm.search.layout_manager import LayoutManager
from mediastorm.search.pivot_search import PivotSearch
from mediastorm.search.results import Results, UnevenResults
from mediastorm.search.scan import Found, SegmentSet, nearest_of
from mediastorm.search.window_search import DEFAULT_WINDOW, GlobalList

_BATCH_HITS = 131_072  # queries are answered in batches of about this many hits
_ROWS_MOVED_A_QUERY = 256  # about a millisecond
_RADIUS_WIDTHS = (16, 128, MAX_K)
_STREAM_QUERIES = 1024


class Searcher:
    """Not for use by two threads at once."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self._spec = mirror, mirror.stored.spec
        self._version = -1
        self._manager = LayoutManager(mirror.stored.codebook, mirror.memory)
        self._ivfs: list[IvfSearch] = []
        self._pivots = PivotSearch(mirror)
        self._list: tuple[Filter | None, GlobalList] | None = None

    def refresh(self) -> None:
        self.mirror.refresh(with_vectors=True)
        mirror = self.mirror
        if mirror.version == self._version:
            return
        self._codebook = mirror.stored.codebook(mirror.manifest.codebook)
        self._rows = SegmentSet(
            self._spec, (segment for segment in mirror.segments.values() if segment.info.rows), mirror.memory
        )
        self._list, self._ivfs = None, []
        self._pivots.forget_rows()
        if self._spec.key == "cells" and (is_lossless(self._spec) or self._codebook.id):
            self._manager.follow(self._codebook, list(self._rows.segments.values()))
            self._group_layouts()
        self._version = mirror.version

    def optimise_layout(self, rows: int) -> bool:
        """Move or join about this many rows, which speeds up searches. True if more are left."""
        version, self._version = self._version, -1  # after an error, `refresh` must lay out what is missing
        if self._manager.advance(rows):
            self._group_layouts()
        self._version = version
        return not self._manager.is_optimal

    def search(self, queries: np.ndarray, options: SearchOptions, refresh: bool = True) -> Results:
        """`queries` is (n, dim) float32, as check_queries gives it."""
        if refresh:
            self.refresh()
        if not (k := options.width):
            return UnevenResults(list(self.stream(queries, options)))
        options, where = self._prepare(options)
        if not options.exact and not self._manager.is_optimal:
            self.optimise_layout(len(queries) * _ROWS_MOVED_A_QUERY)
        batch = max(1, min(_BATCH_HITS, self.mirror.memory.budget // 2048) // k)
        parts = [
            self._answer(queries[start : start + batch], k, options, where) for start in range(0, len(queries), batch)
        ]
        return Results.joined(parts or [Results.empty(0, k)])

    def stream(self, queries: np.ndarray, options: SearchOptions) -> Iterator[Results]:
        """Each query's hits within the radius, for options with no `width`. Other calls may come between two.

        Most queries have few, so all start with little room, and only those that fill it are asked again.
        """
        for block in (queries[start : start + _STREAM_QUERIES] for start in range(0, len(queries), _STREAM_QUERIES)):
            found: dict[int, Results] = {}
            for k in _RADIUS_WIDTHS:
                if crowded := [query for query in range(len(block)) if query not in found or found[query].more]:
                    wider = self.search(block[crowded], dataclasses.replace(options, k=k), refresh=False)
                    found.update(zip(crowded, wider.each(), strict=True))
            for vector, one in zip(block, found.values(), strict=True):
                yield self._measure_all(vector, options) if one.more else one

    def _prepare(self, options: SearchOptions) -> tuple[SearchOptions, Filter | None]:
        unused = "window" if self._spec.key == "cells" else "probes"
        if getattr(options, unused) is not None:
            used = "probes" if unused == "window" else "window"
            raise UsageError(f"{unused} does not apply to a collection with the key {self._spec.key}; use {used}")
        if self.mirror.version != self._version:
            self.refresh()
        if options.radius is not None and options.probes is None and options.window is None:
            options = dataclasses.replace(options, exact=True)
        return options, self.mirror.filter(options.where)

    def _answer(self, queries: np.ndarray, k: int, options: SearchOptions, where: Filter | None) -> Results:
        sought = k if options.radius is None else k + 1  # the last shows whether k cuts the answer
        if not options.exact:
            return self._describe(*self._find(queries, sought, options, where), options.radius).nearest(k)
        found = self._pivots.find(self._rows, queries, sought, options.radius, where)
        if len(left := np.flatnonzero(~found.answered)):
            found.names[left], found.distances[left] = self._find(queries[left], sought, options, where)
            found.computed[left] += self._pivots.allowed_rows(self._rows, where)
        effort = np.column_stack([found.answered, found.computed])
        return self._describe(found.names, found.distances, options.radius, effort).nearest(k)

    def _measure_all(self, query: np.ndarray, options: SearchOptions) -> Results:
        """A scan keeps its best by insertion, which is too slow for this many."""
        options, where = self._prepare(options)
        assert options.radius is not None
        names, distances, computed = np.empty(0, np.int64), np.empty(0), 0
        if self._rows.segments:
            rows = self._pivots.numbered(self._rows, where)
            near = rows.within(query, np.flatnonzero(rows.allowed), options.radius)
            numbers, distances = rows.nearest(*near, (options.k or rows.count) + 1)
            names, computed = rows.names(numbers), rows.count
        effort = np.array([[0, computed]]) if options.exact else None
        return self._describe(names[None], distances[None], options.radius, effort).nearest(options.k or len(names))

    def _group_layouts(self) -> None:
        layouts = self._manager.layouts
        self._ivfs = [
            IvfSearch([layout for layout in layouts if layout.codebook.id == id], self.mirror.memory)
            for id in sorted({layout.codebook.id for layout in layouts})
        ]

    def _find(self, queries: np.ndarray, k: int, options: SearchOptions, where: Filter | None) -> Found:
        if self._ivfs:
            parts = [ivf.find(queries, k, self._probes(ivf, options), where) for ivf in self._ivfs]
            return parts[0] if len(parts) == 1 else nearest_of(parts, k)
        if self._spec.key == "dvc" and self._codebook.id and not options.exact and self._rows.segments:
            return self._window(queries, k, options.window or DEFAULT_WINDOW, where)
        return self._rows.scan(queries, k, where)

    def _probes(self, ivf: IvfSearch, options: SearchOptions) -> int | None:
        """The number that was asked for is of the current codebook's lists. An older codebook gets it to scale."""
        if options.exact or (options.probes or 0) >= len(self._codebook.centroids):
            return None
        return math.ceil((options.probes or self._codebook.probes) * ivf.codebook.probes / self._codebook.probes)

    def _window(self, queries: np.ndarray, k: int, window: int, where: Filter | None) -> Found:
        if not self._list or self._list[0] != where:
            self._list = where, GlobalList(self._codebook, list(self._rows.segments.values()), where)
        top, listed = TopK(len(queries), k, self._rows.has_many_vectors, np.float64), self._list[1]
        if len(listed.names):
            listed.search(queries, window, top)
        short = np.flatnonzero(top.names[:, -1] < 0)
        if len(short) and window < len(listed.names):
            top.names[short] = self._window(queries[short], k, 4 * window, where)[0]
        return top.names, self._rows.distances(queries, top.names)

    def _describe(
        self, names: np.ndarray, distances: np.ndarray, radius: float | None, effort: np.ndarray | None = None
    ) -> Results:
        if radius is not None:
            beyond = distances > radius
            names[beyond], distances[beyond] = -1, np.inf
        ids, tags = self._rows.describe(names)
        return Results(ids, distances, tags, effort, None if radius is None else np.zeros(len(ids), bool))
