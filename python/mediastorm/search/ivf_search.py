"""Search the packs of one codebook: read each query's nearest cells."""

import numpy as np

from mediastorm.index.ivf.codebook import is_lossless
from mediastorm.index.ivf.lists import Best, squared_distances
from mediastorm.index.storage.memory import Memory
from mediastorm.records.where import Filter
from mediastorm.search.scan import Found, RunSet, nearest_of
from mediastorm.search.scan_layout import Pack

_FEW_ROWS = 1024  # cheaper to scan than to probe
_MOST_CANDIDATES = 2048
_NO_CELL = -1


class Cells:
    def __init__(self, packs: list[Pack], memory: Memory) -> None:
        self.codebook, self._packs = packs[0].codebook, packs
        self._rows = RunSet(self.codebook.spec, (run for pack in packs for run in pack.runs), memory)
        self._sizes: dict[Filter | None, tuple[np.ndarray, int]] = {}

    def find(self, queries: np.ndarray, k: int, probes: int | None, where: Filter | None) -> Found:
        """Exact if `probes` is None."""
        codebook = self.codebook
        if is_lossless(codebook.spec) and ((codes := codebook.encode(queries)) == queries).all():
            scan_queries = codebook.scan_queries(codes)
            best = self._probe(scan_queries, k, probes or 0, where)
            distances = np.sqrt(squared_distances(best.scores, scan_queries))
            distances[best.names < 0] = np.inf
            return best.names, distances
        if probes and codebook.id and self._cell_sizes(where)[1] > _FEW_ROWS:
            return self._probe_and_rank(queries, k, codebook.candidates(k), probes, where)
        return self._rows.scan(queries, k, where)

    def _cell_sizes(self, where: Filter | None) -> tuple[np.ndarray, int]:
        """The allowed rows of each cell, and of all."""
        if where not in self._sizes:
            self._sizes = {held: sizes for held, sizes in self._sizes.items() if held is None}
            sizes = np.sum([pack.select(where).cell_sizes for pack in self._packs], axis=0)
            self._sizes[where] = sizes, int(sizes.sum())
        return self._sizes[where]

    def _probe(self, scan_queries: np.ndarray, size: int, probes: int, where: Filter | None) -> Best:
        """The best codes in each query's nearest cells. Where filters or deletes have thinned those, take more."""
        sizes, everything = self._cell_sizes(None)
        return self._widen(scan_queries, size, probes, where, 0.6 * probes * everything / len(sizes))

    def _widen(self, scan_queries: np.ndarray, size: int, probes: int, where: Filter | None, enough: float) -> Best:
        sizes, allowed = self._cell_sizes(where)
        if not 0 < probes < 0.6 * len(sizes) or allowed <= enough:
            return self._scan(scan_queries, None, size, where)
        cells = self.codebook.nearest_cells(scan_queries, probes)
        cells[sizes[cells].sum(axis=1) < enough] = _NO_CELL
        best = self._scan(scan_queries, cells, size, where)
        if len(short := (best.names[:, -1] < 0).nonzero()[0]):
            wider = self._widen(scan_queries[short], size, 2 * probes, where, enough)
            best.scores[short], best.names[short] = wider.scores, wider.names
        return best

    def _scan(self, scan_queries: np.ndarray, cells: np.ndarray | None, size: int, where: Filter | None) -> Best:
        best = Best(len(scan_queries), size, self._rows.has_many_vectors)
        for pack in self._packs:
            pack.tiling.scan(scan_queries, cells, best, pack.select(where).bias)
            self._rows.memory.used(pack.tiling.tiles.nbytes)
        return best

    def _probe_and_rank(self, queries: np.ndarray, k: int, size: int, probes: int, where: Filter | None) -> Found:
        """Rank `size` candidates by true distance. Ask again for more where the codes were too coarse to be sure."""
        if size > max(_MOST_CANDIDATES, self.codebook.candidates(k)):
            return self._rows.scan(queries, k, where)
        scan_queries = self.codebook.scan_queries(queries)
        best = self._probe(scan_queries, size, probes, where)
        names, distances = nearest_of([(best.names, self._rows.distances(queries, best.names))], k)
        least = self.codebook.least_distances(queries, scan_queries, best.scores[:, -1])
        doubtful = np.flatnonzero((best.names[:, -1] >= 0) & (least < distances[:, -1]))
        for some in np.array_split(doubtful, 4):
            if len(some):
                names[some], distances[some] = self._probe_and_rank(queries[some], k, 4 * size, probes, where)
        return names, distances
