"""Answer queries from a mirror. The command line, the Python verbs and the search job all come here."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.index.mirror import ROW_BITS, Mirror, MirroredRun
from mediastorm.index.packs import Pack, repack
from mediastorm.index.results import Results
from mediastorm.index.window import DEFAULT_WINDOW, GlobalList
from mediastorm.methods.codebook import is_lossless
from mediastorm.methods.distances import ranking, to_candidates
from mediastorm.methods.options import SearchOptions
from mediastorm.methods.tiling import Best, squared_distances
from mediastorm.methods.where import Filter, parse_where

_BATCH_HITS = 32_768  # queries are answered in batches of about this many hits
_STEP_VALUES = 2**18  # float64 values in one temporary array
_FEW_ROWS = 1024  # cheaper to scan than to probe
_FEW_HITS = 500  # cheaper to look up one by one than run by run
_MOST_CANDIDATES = 2048
_FAULT_BYTES = 2**18  # touching a row can map this much: its neighbours come with it
_ROW_MASK = 2**ROW_BITS - 1

_parsed = lru_cache(64)(parse_where)

Found = tuple[np.ndarray, np.ndarray]  # (queries, k) row names, -1 for none, and their true distances


class Searcher:
    """Not for use by two threads at once."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self._spec = mirror, mirror.stored.spec
        self._version = -1
        self._packs: list[Pack] = []
        self._list: tuple[Filter | None, GlobalList] | None = None

    def refresh(self) -> None:
        self.mirror.refresh(with_vectors=True)
        mirror = self.mirror
        if mirror.version == self._version:
            return
        self._codebook = mirror.stored.codebook(mirror.manifest.codebook)
        self._runs: dict[int, MirroredRun] = {run.number: run for run in mirror.runs.values() if run.info.rows}
        self._distinct = any(run.has_many_vectors for run in self._runs.values())
        self._list = None
        self._sizes: dict[Filter | None, np.ndarray] = {}
        self._is_packed = self._spec.key == "cells" and (is_lossless(self._spec) or bool(self._codebook.id))
        if self._is_packed:
            repack(self._packs, self._codebook, list(self._runs.values()), mirror.memory)
        self._version = mirror.version

    def search(self, queries: np.ndarray, options: SearchOptions, refresh: bool = True) -> Results:
        """`queries` is (n, dim) float32, as check_queries gives it."""
        unused = "window" if self._spec.key == "cells" else "probes"
        if getattr(options, unused) is not None:
            used = "probes" if unused == "window" else "window"
            raise UsageError(f"{unused} does not apply to a collection with the key {self._spec.key}; use {used}")
        if refresh or self.mirror.version != self._version:
            self.refresh()
        where = None if options.where is None else _parsed(options.where)
        batch = max(1, _BATCH_HITS // options.k)
        found = (self._find(queries[start : start + batch], options, where) for start in range(0, len(queries), batch))
        return Results.joined([self._describe(*part, options) for part in found] or [Results.empty(0, options.k)])

    def global_list(self, where: Filter | None = None) -> GlobalList:
        if not self._list or self._list[0] != where:
            self._list = where, GlobalList(self._codebook, list(self._runs.values()), where)
        return self._list[1]

    def _find(self, queries: np.ndarray, options: SearchOptions, where: Filter | None) -> Found:
        k, codebook = options.k, self._codebook
        if self._is_packed and self._packs:
            probes = len(codebook.centroids) if options.exact else options.probes or codebook.probes
            if is_lossless(self._spec) and ((codes := codebook.encode(queries)) == queries).all():
                scan_queries = codebook.scan_queries(codes)
                best = self._probe(scan_queries, k, probes, where)
                return best.names, np.sqrt(np.maximum(squared_distances(best.scores, scan_queries), 0))
            if not options.exact and codebook.id and self._cell_sizes(where).sum() > _FEW_ROWS:
                return self._probe_and_rank(queries, k, codebook.candidates(k), probes, where)
        elif self._spec.key == "dvc" and codebook.id and not options.exact and self._runs:
            return self._window(queries, k, options.window or DEFAULT_WINDOW, where)
        return self._scan(queries, k, where)

    def _cell_sizes(self, where: Filter | None) -> np.ndarray:
        if where not in self._sizes:
            self._sizes = {held: sizes for held, sizes in self._sizes.items() if held is None}
            self._sizes[where] = np.sum([pack.select(where).cell_sizes for pack in self._packs], axis=0)
        return self._sizes[where]

    def _probe(self, scan_queries: np.ndarray, size: int, probes: int, where: Filter | None) -> Best:
        """The best codes in each query's nearest cells. Where filters or deletes have thinned those, take more."""
        everything, sizes = self._cell_sizes(None), self._cell_sizes(where)
        enough = 0.6 * probes * everything.sum() / len(sizes)
        result, pending = Best(len(scan_queries), size), np.arange(len(scan_queries))
        while len(pending):
            cells, ready = None, np.ones(len(pending), bool)
            if probes < 0.6 * len(sizes) and probes and sizes.sum() > enough:
                cells = self._codebook.nearest_cells(scan_queries[pending], probes)
                ready = sizes[cells].sum(axis=1) >= enough
                cells = cells[ready]
            chosen = pending[ready]
            best, chosen_queries = Best(len(chosen), size, self._distinct), scan_queries[chosen]
            for pack in self._packs if len(chosen) else ():
                pack.tiling.scan(chosen_queries, cells, best, pack.select(where).bias)
                self.mirror.memory.used(pack.tiling.tiles.nbytes)
            result.scores[chosen], result.names[chosen] = best.scores, best.names
            if cells is None:
                break
            pending, probes = pending[result.names[pending, -1] < 0], 2 * probes
        return result

    def _probe_and_rank(self, queries: np.ndarray, k: int, size: int, probes: int, where: Filter | None) -> Found:
        """Rank `size` candidates by true distance. Ask again for more where the codes were too coarse to be sure."""
        if size > max(_MOST_CANDIDATES, self._codebook.candidates(k)):
            return self._scan(queries, k, where)
        scan_queries = self._codebook.scan_queries(queries)
        best = self._probe(scan_queries, size, probes, where)
        distances = self._distances(queries, best.names)
        nearest = np.arange(len(queries))[:, None], np.argsort(distances, axis=1)[:, :k]
        names, distances = best.names[nearest], distances[nearest]
        least = self._codebook.least_distances(queries, scan_queries, best.scores[:, -1])
        doubtful = np.flatnonzero((best.names[:, -1] >= 0) & (least < distances[:, -1]))
        for some in np.array_split(doubtful, 4):
            if len(some):
                names[some], distances[some] = self._probe_and_rank(queries[some], k, 4 * size, probes, where)
        return names, distances

    def _window(self, queries: np.ndarray, k: int, window: int, where: Filter | None) -> Found:
        best, listed = Best(len(queries), k, self._distinct, np.float64), self.global_list(where)
        if len(listed.names):
            listed.search(queries, window, best)
        short = np.flatnonzero(best.names[:, -1] < 0)
        if len(short) and window < len(listed.names):
            best.names[short] = self._window(queries[short], k, 4 * window, where)[0]
        return best.names, self._distances(queries, best.names)

    def _scan(self, queries: np.ndarray, k: int, where: Filter | None) -> Found:
        """Every allowed vector, by its true distance."""
        best = Best(len(queries), k, self._distinct, np.float64)
        step = max(1, _STEP_VALUES // max(self._spec.dim, min(len(queries), 256)))
        for run in self._runs.values():
            allowed = np.flatnonzero(run.allowed(where)[run.owners])
            for rows in (allowed[start : start + step] for start in range(0, len(allowed), step)):
                vectors, owners = run.vectors[rows], run.owners[rows].astype(np.int64) + run.first_name
                for some in (slice(start, start + 256) for start in range(0, len(queries), 256)):
                    best.keep(ranking(self._spec.metric, queries[some], vectors), rows + run.first_name, owners, some)
            self.mirror.memory.used(run.info.size)
        return best.names, self._distances(queries, best.names)

    def _distances(self, queries: np.ndarray, names: np.ndarray) -> np.ndarray:
        distances = np.empty(names.shape)
        step = max(1, _STEP_VALUES // (self._spec.dim * names.shape[1]))
        for some in (slice(start, start + step) for start in range(0, len(names), step)):
            vectors = np.ones((names[some].size, self._spec.dim), self._spec.dtype)
            for run, places, rows in self._by_run(names[some].ravel()):
                vectors[places] = run.vectors[rows]
            candidates = vectors.reshape(*names[some].shape, -1)
            distances[some] = to_candidates(self._spec.metric, queries[some], candidates)
        return np.where(names < 0, np.inf, distances)

    def _by_run(self, names: np.ndarray) -> Iterator[tuple[MirroredRun, np.ndarray, np.ndarray]]:
        """Each run that has some of these rows, where they stand in `names`, and their places in the run."""
        order = np.argsort(names)[np.count_nonzero(names < 0) :]
        numbers, rows = names[order] >> ROW_BITS, names[order] & _ROW_MASK
        edges = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(order)] if len(order) else []
        for start, stop in pairwise(edges):
            run = self._runs[int(numbers[start])]
            yield run, order[start:stop], rows[start:stop]
            self.mirror.memory.used(min(run.info.size, (stop - start) * _FAULT_BYTES))

    def _describe(self, names: np.ndarray, distances: np.ndarray, options: SearchOptions) -> Results:
        if options.radius is not None:
            names = np.where(distances <= options.radius, names, -1)
        ids, tags = np.empty(names.size, object), np.empty(names.size, object)
        if names.size < _FEW_HITS:
            for place, name in enumerate(names.ravel().tolist()):
                if name >= 0:
                    ids[place], tags[place] = self._runs[name >> ROW_BITS].describe_one(name & _ROW_MASK)
            self.mirror.memory.used(names.size * _FAULT_BYTES)
        else:
            for run, places, rows in self._by_run(names.ravel()):
                ids[places], tags[places] = run.describe(rows)
        distances = np.where(names >= 0, distances, np.inf)
        return Results(ids.reshape(names.shape), distances, tags.reshape(names.shape)).nearest(options.k)
