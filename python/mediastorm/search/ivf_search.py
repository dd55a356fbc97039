"""Search the layouts and paged segments of one codebook: read each query's nearest lists."""

import numpy as np

from mediastorm.index.ivf.codebook import Codebook, is_lossless
from mediastorm.index.ivf.lists import TopK, squared_distances
from mediastorm.index.storage.memory import Memory
from mediastorm.records.where import Filter
from mediastorm.search.paged_lists import PagedLists
from mediastorm.search.scan import Found, SegmentSet, nearest_of
from mediastorm.search.scan_layout import ScanLayout

_FEW_ROWS = 1024  # cheaper to scan than to probe
_MOST_CANDIDATES = 2048
_NO_LIST = -1


class IvfSearch:
    def __init__(self, codebook: Codebook, layouts: list[ScanLayout], paged: PagedLists | None, memory: Memory) -> None:
        self.codebook, self._layouts, self.paged = codebook, layouts, paged
        self._all: list[ScanLayout | PagedLists] = [*layouts, paged] if paged else [*layouts]
        self._rows = SegmentSet(codebook.spec, (segment for one in self._all for segment in one.segments), memory)
        self._sizes: dict[Filter | None, tuple[np.ndarray, int]] = {}

    def find(self, queries: np.ndarray, k: int, probes: int | None, where: Filter | None) -> Found:
        """Exact if `probes` is None."""
        codebook = self.codebook
        if is_lossless(codebook.spec) and ((codes := codebook.encode(queries)) == queries).all():
            scan_queries = codebook.scan_queries(codes)
            top = self._probe(scan_queries, k, probes or 0, where)
            distances = np.sqrt(squared_distances(top.scores, scan_queries))
            distances[top.names < 0] = np.inf
            return top.names, distances
        if probes and codebook.id and self._list_sizes(where)[1] > _FEW_ROWS:
            return self._probe_and_rank(queries, k, codebook.candidates(k), probes, where)
        return self._rows.scan(queries, k, where)

    def _list_sizes(self, where: Filter | None) -> tuple[np.ndarray, int]:
        """The allowed rows of each list, and of all."""
        if where not in self._sizes:
            self._sizes = {held: sizes for held, sizes in self._sizes.items() if held is None}
            sizes = np.sum([layout.select(where).list_sizes for layout in self._all], axis=0)
            self._sizes[where] = sizes, int(sizes.sum())
        return self._sizes[where]

    def _probe(self, scan_queries: np.ndarray, size: int, probes: int, where: Filter | None) -> TopK:
        """The best codes in each query's nearest lists. Where filters or deletes have thinned those, take more."""
        sizes, everything = self._list_sizes(None)
        return self._widen(scan_queries, size, probes, where, 0.6 * probes * everything / len(sizes))

    def _widen(self, scan_queries: np.ndarray, size: int, probes: int, where: Filter | None, enough: float) -> TopK:
        sizes, allowed = self._list_sizes(where)
        if not 0 < probes < 0.6 * len(sizes) or allowed <= enough:
            return self._scan(scan_queries, None, size, where)
        list_ids = self.codebook.nearest_lists(scan_queries, probes)
        list_ids[sizes[list_ids].sum(axis=1) < enough] = _NO_LIST
        top = self._scan(scan_queries, list_ids, size, where)
        if len(short := (top.names[:, -1] < 0).nonzero()[0]):
            wider = self._widen(scan_queries[short], size, 2 * probes, where, enough)
            top.scores[short], top.names[short] = wider.scores, wider.names
        return top

    def _scan(self, scan_queries: np.ndarray, list_ids: np.ndarray | None, size: int, where: Filter | None) -> TopK:
        top = TopK(len(scan_queries), size, self._rows.has_many_vectors)
        for layout in self._layouts:
            layout.lists.scan(scan_queries, list_ids, top, layout.select(where).bias)
            self._rows.memory.used(layout.lists.blocks.nbytes)
        if self.paged:
            self.paged.scan(scan_queries, list_ids, top, where)
        return top

    def _probe_and_rank(self, queries: np.ndarray, k: int, size: int, probes: int, where: Filter | None) -> Found:
        """Rank `size` candidates by true distance. Ask again for more where the codes were too coarse to be sure."""
        if size > max(_MOST_CANDIDATES, self.codebook.candidates(k)):
            return self._rows.scan(queries, k, where)
        scan_queries = self.codebook.scan_queries(queries)
        top = self._probe(scan_queries, size, probes, where)
        names, distances = nearest_of([(top.names, self._rows.distances(queries, top.names))], k)
        least = self.codebook.least_distances(queries, scan_queries, top.scores[:, -1])
        doubtful = np.flatnonzero((top.names[:, -1] >= 0) & (least < distances[:, -1]))
        for some in np.array_split(doubtful, 4):
            if len(some):
                names[some], distances[some] = self._probe_and_rank(queries[some], k, 4 * size, probes, where)
        return names, distances
