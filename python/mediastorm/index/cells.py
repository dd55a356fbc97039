"""Search the packs of one codebook: read each query's nearest cells."""

import numpy as np

from mediastorm.index.memory import Memory
from mediastorm.index.packs import Pack
from mediastorm.index.scan import Found, RunSet, nearest_of
from mediastorm.methods.codebook import is_lossless
from mediastorm.methods.tiling import Best, squared_distances
from mediastorm.methods.where import Filter

_FEW_ROWS = 1024  # cheaper to scan than to probe
_MOST_CANDIDATES = 2048


class Cells:
    def __init__(self, packs: list[Pack], memory: Memory) -> None:
        self.codebook, self._packs = packs[0].codebook, packs
        self._rows = RunSet(self.codebook.spec, (run for pack in packs for run in pack.runs), memory)
        self._sizes: dict[Filter | None, np.ndarray] = {}

    def find(self, queries: np.ndarray, k: int, probes: int | None, where: Filter | None) -> Found:
        """Exact if `probes` is None."""
        codebook = self.codebook
        if is_lossless(codebook.spec) and ((codes := codebook.encode(queries)) == queries).all():
            scan_queries = codebook.scan_queries(codes)
            best = self._probe(scan_queries, k, probes or 0, where)
            distances = np.sqrt(np.maximum(squared_distances(best.scores, scan_queries), 0))
            return best.names, np.where(best.names < 0, np.inf, distances)
        if probes and codebook.id and self._cell_sizes(where).sum() > _FEW_ROWS:
            return self._probe_and_rank(queries, k, codebook.candidates(k), probes, where)
        return self._rows.scan(queries, k, where)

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
                cells = self.codebook.nearest_cells(scan_queries[pending], probes)
                ready = sizes[cells].sum(axis=1) >= enough
                cells = cells[ready]
            chosen = pending[ready]
            best, chosen_queries = Best(len(chosen), size, self._rows.has_many_vectors), scan_queries[chosen]
            for pack in self._packs if len(chosen) else ():
                pack.tiling.scan(chosen_queries, cells, best, pack.select(where).bias)
                self._rows.memory.used(pack.tiling.tiles.nbytes)
            result.scores[chosen], result.names[chosen] = best.scores, best.names
            if cells is None:
                break
            pending, probes = pending[result.names[pending, -1] < 0], 2 * probes
        return result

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
