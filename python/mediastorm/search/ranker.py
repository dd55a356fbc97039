"""Rank the candidates of a scan by their true vectors, which are read where they lie."""

import numpy as np

from mediastorm.index.ivf import ranking_kernels
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.ivf.lists import TopK
from mediastorm.index.storage.paged.disk_cache import DiskCache
from mediastorm.index.storage.paged.reader import PagedReader, fetch
from mediastorm.index.storage.views import FlatView, PagedView
from mediastorm.search.scan import SegmentSet


class Ranker:
    """For embeddings. Only the thread that searches may use it."""

    def __init__(self, codebook: Codebook, rows: SegmentSet, disk: DiskCache) -> None:
        spec, self._rows, self._disk = codebook.spec, rows, disk
        self._itemsize, self._metric = np.dtype(spec.dtype).itemsize, ranking_kernels.METRICS.index(spec.metric)
        unit = codebook.projection.unit if codebook.projection else 1.0
        self._step = unit if spec.metric == "ip" else unit * codebook.step
        self._state: tuple[int, bool] | None = None  # of the cache and the memory, when the sources were listed
        self._readers: dict[int, PagedReader] = {}
        self._is_fetched = False

    def rank(
        self, queries: np.ndarray, scanned: tuple[np.ndarray, np.ndarray], top: TopK, k: int, caution: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The names and distances of the k nearest, and the queries that need more candidates to be sure."""
        if self._state != (state := (self._disk.evictions, self._rows.memory.is_outgrown)):
            self._list_sources()
            self._state = state
        if not self._is_fetched:
            self._fetch(top.names)
        count = len(queries)
        names, distances, measured = np.empty((count, k), np.int64), np.empty((count, k)), np.empty(count, np.int64)
        how = self._sources, self._itemsize, self._metric, self._step, caution
        ranking_kernels.rank(*how, queries, *scanned, top.scores, top.names, names, distances, measured)
        return names, distances, (measured < 0).nonzero()[0]

    def _list_sources(self) -> None:
        views, sources = sorted(self._rows.segments.items()), []
        self._readers = {number: view.fetched.reader for number, view in views if isinstance(view, PagedView)}
        for number, view in views:
            if isinstance(view, FlatView):
                sources.append([number, view.vectors.ctypes.data, view.fetched.descriptor, 0])
            else:
                reader = self._readers[number]
                address = reader.arrays["vectors"].ctypes.data
                sources.append([number, address, reader.pages.descriptor, reader.offset("vectors")])
        self._sources, self._is_fetched = np.array(sources), False

    def _fetch(self, names: np.ndarray) -> None:
        self._is_fetched = all(reader.holds("vectors") for reader in self._readers.values())
        size, needs = self._rows.spec.dim * self._itemsize, []
        for segment, _, rows in () if self._is_fetched else self._rows.by_segment(names.ravel()):
            if reader := self._readers.get(segment.number):
                needs.append(reader.lacking("vectors", rows * size, (rows + 1) * size))
        fetch(needs, hurry=True)
