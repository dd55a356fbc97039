"""Answer queries from a mirror. The command line, the Python verbs and the search job all come here."""

import dataclasses
import math
from functools import lru_cache

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.index.cells import Cells
from mediastorm.index.mirror import Mirror
from mediastorm.index.packing import Packing
from mediastorm.index.pivot_search import PivotSearch
from mediastorm.index.results import Results
from mediastorm.index.scan import Found, RunSet, nearest_of
from mediastorm.index.window import DEFAULT_WINDOW, GlobalList
from mediastorm.methods.codebook import is_lossless
from mediastorm.methods.options import SearchOptions
from mediastorm.methods.tiling import Best
from mediastorm.methods.where import Filter, parse_where

_BATCH_HITS = 131_072  # queries are answered in batches of about this many hits
_ROWS_MOVED_A_QUERY = 256  # about a millisecond

_parsed = lru_cache(64)(parse_where)


class Searcher:
    """Not for use by two threads at once."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self._spec = mirror, mirror.stored.spec
        self._version = -1
        self._packing = Packing(mirror.stored.codebook, mirror.memory)
        self._cells: list[Cells] = []
        self._pivots = PivotSearch(mirror)
        self._list: tuple[Filter | None, GlobalList] | None = None

    def refresh(self) -> None:
        self.mirror.refresh(with_vectors=True)
        mirror = self.mirror
        if mirror.version == self._version:
            return
        self._codebook = mirror.stored.codebook(mirror.manifest.codebook)
        self._rows = RunSet(self._spec, (run for run in mirror.runs.values() if run.info.rows), mirror.memory)
        self._list, self._cells = None, []
        self._pivots.forget_rows()
        if self._spec.key == "cells" and (is_lossless(self._spec) or self._codebook.id):
            self._packing.follow(self._codebook, list(self._rows.runs.values()))
            self._group_packs()
        self._version = mirror.version

    def tidy(self, rows: int) -> bool:
        """Move or join about this many rows, which speeds up searches. True if more are left."""
        version, self._version = self._version, -1  # after an error, `refresh` must pack what is missing
        if self._packing.advance(rows):
            self._group_packs()
        self._version = version
        return not self._packing.is_tidy

    def search(self, queries: np.ndarray, options: SearchOptions, refresh: bool = True) -> Results:
        """`queries` is (n, dim) float32, as check_queries gives it."""
        unused = "window" if self._spec.key == "cells" else "probes"
        if getattr(options, unused) is not None:
            used = "probes" if unused == "window" else "window"
            raise UsageError(f"{unused} does not apply to a collection with the key {self._spec.key}; use {used}")
        if refresh or self.mirror.version != self._version:
            self.refresh()
        if options.radius is not None and options.probes is None and options.window is None:
            options = dataclasses.replace(options, exact=True)
        if not options.exact and not self._packing.is_tidy:
            self.tidy(len(queries) * _ROWS_MOVED_A_QUERY)
        where = None if options.where is None else _parsed(options.where)
        batch = max(1, min(_BATCH_HITS, self.mirror.memory.budget // 2048) // options.k)
        parts = [
            self._answer(queries[start : start + batch], options, where) for start in range(0, len(queries), batch)
        ]
        return Results.joined(parts or [Results.empty(0, options.k)])

    def _answer(self, queries: np.ndarray, options: SearchOptions, where: Filter | None) -> Results:
        if not options.exact:
            return self._describe(*self._find(queries, options, where), options)
        found = self._pivots.find(self._rows, queries, options.k, options.radius, where)
        if len(left := np.flatnonzero(~found.answered)):
            found.names[left], found.distances[left] = self._find(queries[left], options, where)
            found.computed[left] += self._pivots.allowed_rows(self._rows, where)
        effort = np.column_stack([found.answered, found.computed])
        return dataclasses.replace(self._describe(found.names, found.distances, options), effort=effort)

    def _group_packs(self) -> None:
        packs = self._packing.packs
        self._cells = [
            Cells([pack for pack in packs if pack.codebook.id == id], self.mirror.memory)
            for id in sorted({pack.codebook.id for pack in packs})
        ]

    def _find(self, queries: np.ndarray, options: SearchOptions, where: Filter | None) -> Found:
        k = options.k
        if self._cells:
            parts = [cells.find(queries, k, self._probes(cells, options), where) for cells in self._cells]
            return parts[0] if len(parts) == 1 else nearest_of(parts, k)
        if self._spec.key == "dvc" and self._codebook.id and not options.exact and self._rows.runs:
            return self._window(queries, k, options.window or DEFAULT_WINDOW, where)
        return self._rows.scan(queries, k, where)

    def _probes(self, cells: Cells, options: SearchOptions) -> int | None:
        """The number that was asked for is of the current codebook's cells. An older one gets its like."""
        if options.exact or (options.probes or 0) >= len(self._codebook.centroids):
            return None
        return math.ceil((options.probes or self._codebook.probes) * cells.codebook.probes / self._codebook.probes)

    def _window(self, queries: np.ndarray, k: int, window: int, where: Filter | None) -> Found:
        if not self._list or self._list[0] != where:
            self._list = where, GlobalList(self._codebook, list(self._rows.runs.values()), where)
        best, listed = Best(len(queries), k, self._rows.has_many_vectors, np.float64), self._list[1]
        if len(listed.names):
            listed.search(queries, window, best)
        short = np.flatnonzero(best.names[:, -1] < 0)
        if len(short) and window < len(listed.names):
            best.names[short] = self._window(queries[short], k, 4 * window, where)[0]
        return best.names, self._rows.distances(queries, best.names)

    def _describe(self, names: np.ndarray, distances: np.ndarray, options: SearchOptions) -> Results:
        if options.radius is not None:
            beyond = distances > options.radius
            names[beyond], distances[beyond] = -1, np.inf
        ids, tags = self._rows.describe(names)
        return Results(ids, distances, tags).nearest(options.k)
