"""Search the layouts and paged segments of one codebook: read each query's nearest lists."""

import math
from typing import NamedTuple

import numpy as np

from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.codebook import Codebook, is_embedding, is_lossless
from mediastorm.index.ivf.lists import TopK, squared_distances
from mediastorm.index.storage.paged.disk_cache import DiskCache
from mediastorm.records.where import Filter
from mediastorm.search.paged_lists import PagedLists
from mediastorm.search.ranker import Ranker
from mediastorm.search.scan import Found, SegmentSet, nearest_of
from mediastorm.search.scan_layout import ScanLayout

_FEW_ROWS = 1024  # cheaper to scan than to probe
_MOST_CANDIDATES = 1024
_WATCHED_PLACES = 20  # of the best codes. A query goes on while its latest lists take a tenth of them.
_MOST_GROWTH = 16


class _Effort(NamedTuple):
    candidates: int
    probes: int
    caution: float
    adapts: bool

    def raised(self) -> "_Effort":
        """Codes that say little of a query's neighbours say as little of their lists."""
        return self._replace(candidates=5 * self.candidates, probes=self.probes * (1 + self.adapts))


class IvfSearch:
    def __init__(
        self, codebook: Codebook, layouts: list[ScanLayout], paged: PagedLists | None, disk: DiskCache
    ) -> None:
        self.codebook, self._layouts, self.paged = codebook, layouts, paged
        self._all: list[ScanLayout | PagedLists] = [*layouts, paged] if paged else [*layouts]
        self._rows = SegmentSet(codebook.spec, (one for part in self._all for one in part.segments), disk.memory)
        self._ranker = Ranker(codebook, self._rows, disk) if is_embedding(codebook.spec) else None
        self._sizes: dict[Filter | None, tuple[np.ndarray, int]] = {}

    def find(self, queries: np.ndarray, k: int, probes: int | None, where: Filter | None, adapts: bool) -> Found:
        """Exact if `probes` is None. If it `adapts`, a search of embeddings reads more lists while they bring hits."""
        codebook = self.codebook
        if is_lossless(codebook.spec) and ((codes := codebook.encode(queries)) == queries).all():
            scan_queries = codebook.scan_queries(codes)[0]
            top = self._probe(scan_queries, k, probes or 0, where)
            distances = np.sqrt(squared_distances(top.scores, scan_queries))
            distances[top.names < 0] = np.inf
            return top.names, distances
        probes = probes and probes + bool(codebook.projection)  # the list of strays
        if not probes or not codebook.id or self._list_sizes(where)[1] <= _FEW_ROWS:
            return self._rows.scan(queries, k, where)
        if self._ranker:
            # Whoever asks for more lists also wants the ranking to miss less.
            caution = min(max(2.6 + 0.5 * math.log2(probes / codebook.probes), 1.3), 3.4) * bool(codebook.projection)
            size = round((k + 6) * (1.4 * caution - 0.2)) if caution else max(_WATCHED_PLACES, k + 6 + k // 2)
            return self._find_embeddings(queries, k, _Effort(size, probes, caution, adapts), where)
        # The codes of bits are exact. Those of MPEG-7 bound nothing, so it gets more candidates instead.
        size = 50 + 5 * k if codebook.spec.metric == "mpeg7" else 16 + 2 * k
        top = self._probe(codebook.scan_queries(queries)[0], size, probes, where)
        return nearest_of([(top.names, self._rows.distances(queries, top.names))], k)

    def _list_sizes(self, where: Filter | None) -> tuple[np.ndarray, int]:
        """The allowed rows of each list, and of all."""
        if where not in self._sizes:
            self._sizes = {held: sizes for held, sizes in self._sizes.items() if held is None}
            sizes = np.sum([layout.select(where).list_sizes for layout in self._all], axis=0)
            self._sizes[where] = sizes, int(sizes.sum())
        return self._sizes[where]

    def _probe(self, scan_queries: np.ndarray, size: int, probes: int, where: Filter | None, watched: int = 0) -> TopK:
        """The best codes in each query's nearest lists, which are read in rounds of twice as many.

        A query goes on where filters or deletes have thinned its lists, or while a round changes its `watched` best.
        """
        (sizes, allowed), everything = self._list_sizes(where), self._list_sizes(None)[1]
        enough, most = 0.6 * probes * everything / len(sizes), 0.6 * len(sizes)
        top = TopK(len(scan_queries), size, self._rows.has_many_vectors)
        if not 0 < probes < most or allowed <= enough:
            return self._scan(scan_queries, None, top, where)
        going, own, done, count = np.arange(len(scan_queries)), top, probes // 2 if watched else 0, probes
        list_ids = self.codebook.nearest_lists(scan_queries, count, done)
        if done:
            self._scan(scan_queries, np.ascontiguousarray(list_ids[:, :done]), own, where)
        while True:
            before = own.scores[:, watched - watched // 10].copy()
            self._scan(scan_queries, np.ascontiguousarray(list_ids[:, done:]), own, where)
            more = np.empty(len(going), np.bool_)
            grows = watched if count < _MOST_GROWTH * probes else 0
            kernels.want_more(own.scores, before, grows, list_ids, sizes, enough, more)
            if own is not top:
                top.put(going, own)
            if not len(some := more.nonzero()[0]):
                return top
            going, scan_queries, done, count = going[some], scan_queries[some], count, 2 * count
            if count >= most:
                top.put(going, self._scan(scan_queries, None, TopK(len(going), size, bool(len(top.owners))), where))
                return top
            own, list_ids = own.of(some), self.codebook.nearest_lists(scan_queries, count, done)

    def _scan(self, scan_queries: np.ndarray, list_ids: np.ndarray | None, top: TopK, where: Filter | None) -> TopK:
        for layout in self._layouts:
            layout.scan(scan_queries, list_ids, top, where)
        if self.paged:
            self.paged.scan(scan_queries, list_ids, top, where)
        return top

    def _find_embeddings(self, queries: np.ndarray, k: int, effort: _Effort, where: Filter | None) -> Found:
        codes, lines = self.codebook.scan_queries(queries)
        if not (foreign := self.codebook.are_foreign(codes)).any():
            return self._probe_and_rank(queries, (codes, lines), k, effort, where)
        names, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        for some, own in ((~foreign, effort), (foreign, effort.raised())):  # which saves them a scan that is in vain
            if some.any():
                names[some], distances[some] = self._probe_and_rank(queries[some], (codes[some], lines), k, own, where)
        return names, distances

    def _probe_and_rank(
        self, queries: np.ndarray, scanned: tuple[np.ndarray, np.ndarray], k: int, effort: _Effort, where: Filter | None
    ) -> Found:
        """Rank candidates by true distance. Ask again for more where the codes were too coarse."""
        assert self._ranker
        size, probes, caution, adapts = effort
        top = self._probe(scanned[0], size, probes, where, max(k, _WATCHED_PLACES) if adapts else 0)
        names, distances, doubtful = self._ranker.rank(queries, scanned, top, k, caution)
        if not len(doubtful):
            return names, distances
        if size >= max(_MOST_CANDIDATES, 8 * k):
            if self.codebook.projection:  # only a crowd that the codes cannot tell apart is worth a scan of everything
                ends = np.sqrt(np.abs(squared_distances(top.scores[doubtful][:, [0, -1]], scanned[0][doubtful])))
                doubtful = doubtful[(ends[:, 1] - ends[:, 0] < 3) & (self.codebook.spec.metric != "ip")]
            if len(doubtful):
                names[doubtful], distances[doubtful] = self._rows.scan(queries[doubtful], k, where)
            return names, distances
        step = max(256, len(queries) // 4)
        for some in (doubtful[start : start + step] for start in range(0, len(doubtful), step)):
            again = scanned[0][some], scanned[1][some] if len(scanned[1]) else scanned[1]
            names[some], distances[some] = self._probe_and_rank(queries[some], again, k, effort.raised(), where)
        return names, distances
