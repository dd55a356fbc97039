"""Scan the IVF lists of paged segments where they lie in the disk cache, fetching those that are not there yet."""

from dataclasses import dataclass

import numpy as np

from mediastorm.index.ivf import paged_kernels
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.ivf.lists import TopK
from mediastorm.index.ivf.simd import BLOCK_ROWS
from mediastorm.index.storage.paged.disk_cache import DiskCache
from mediastorm.index.storage.paged.layout import ranges
from mediastorm.index.storage.paged.reader import Need, PagedReader, fetch
from mediastorm.index.storage.views import PagedView
from mediastorm.records.where import Filter

_REMEMBERED_FILTERS = 4
_MAPPED_AROUND_BYTES = 2**16  # what a fault maps beside the piece of a list that it is for


@dataclass(frozen=True)
class PagedSelection:
    """The rows that a search may return."""

    allowed: list[np.ndarray]
    list_sizes: np.ndarray


@dataclass(frozen=True)
class _Mapped:
    """Valid until the cache evicts a file."""

    evictions: int
    readers: list[PagedReader]
    addresses: np.ndarray
    fetched: np.ndarray  # by list


class PagedLists:
    """Segments of one codebook. Only the thread that searches may use it."""

    def __init__(self, codebook: Codebook, segments: list[PagedView], disk: DiskCache) -> None:
        self.codebook, self.segments, self._disk = codebook, segments, disk
        self._selections: dict[Filter | None, PagedSelection] = {}
        self._mapped: dict[Filter | None, _Mapped] = {}

    def select(self, where: Filter | None) -> PagedSelection:
        if where not in self._selections:
            if not self._selections:
                self._read_directories()
            allowed = [segment.allowed_rows(where) for segment in self.segments]
            sizes = np.zeros(len(self.codebook.centroids), np.int64)
            for segment, rows in zip(self.segments, allowed, strict=True):
                paged_kernels.count_allowed(rows, segment.fetched.reader.whole("directory"), sizes)
            for old in [held for held in self._selections if held][: 1 - _REMEMBERED_FILTERS]:
                del self._selections[old]
                self._mapped.pop(old, None)
            self._selections[where] = PagedSelection(allowed, sizes)
        return self._selections[where]

    def scan(self, queries: np.ndarray, probes: np.ndarray | None, top: TopK, where: Filter | None) -> None:
        """Improve `top` with each query's lists in `probes`, where -1 is none, or with all lists."""
        selection = self.select(where)
        if probes is None:
            lists, visitors = np.flatnonzero(selection.list_sizes), np.arange(len(queries))
            begins, ends = np.zeros_like(lists), np.full_like(lists, len(queries))
        else:
            order = np.argsort(probes, axis=None)
            probed, visitors = probes.ravel()[order], order // probes.shape[1]
            begins = np.flatnonzero(np.diff(probed, prepend=-1))
            lists, ends = probed[begins], np.append(begins[1:], len(probed))[: len(begins)]
        touched = np.cumsum(self._list_bytes[lists])
        cuts = (np.flatnonzero(np.diff(touched // (self._disk.memory.budget // 8))) + 1).tolist()
        for step in map(slice, [0, *cuts], [*cuts, len(lists)]):
            mapped = self._with_lists(lists[step], where)
            arrays = lists[step], begins[step], ends[step], visitors, queries, top.scores, top.names, top.owners
            if is_read := mapped.addresses[0, paged_kernels.FILE] >= 0:
                paged_kernels.read_ahead(
                    mapped.addresses, self._directories, lists[step], mapped.readers[0].block_bytes
                )
            paged_kernels.scan(mapped.addresses, self._directories, *arrays)
            if not is_read or len(top.owners):
                self._disk.memory.used(int(self._list_bytes[lists[step]].sum()))

    def _read_directories(self) -> None:
        PagedView.read_bitmaps(self.segments)
        readers = [segment.fetched.reader for segment in self.segments]
        fetch([reader.lacking("directory") for reader in readers], hurry=True)
        self._directories = np.column_stack([reader.whole("directory") for reader in readers])
        rows = np.diff(self._directories.sum(axis=1, dtype=np.int64))
        self._list_bytes = rows * readers[0].block_bytes // BLOCK_ROWS + len(readers) * _MAPPED_AROUND_BYTES

    def _with_lists(self, lists: np.ndarray, where: Filter | None) -> _Mapped:
        allowed = self._selections[where].allowed
        if not (mapped := self._mapped.get(where)) or mapped.evictions != self._disk.evictions:
            evictions, readers = self._disk.evictions, [segment.fetched.reader for segment in self.segments]
            addresses = [
                [
                    reader.arrays["codes"].ctypes.data,
                    rows.ctypes.data,
                    reader.arrays["owners"].ctypes.data if segment.has_many_vectors else 0,
                    segment.first_name,
                    reader.pages.descriptor,
                    reader.offset("codes"),
                ]
                for segment, reader, rows in zip(self.segments, readers, allowed, strict=True)
            ]
            self._mapped = {held: one for held, one in self._mapped.items() if one.evictions == evictions}
            fetched = np.zeros(len(self._list_bytes), bool)
            mapped = self._mapped[where] = _Mapped(evictions, readers, np.array(addresses), fetched)
        if len(new := lists[~mapped.fetched[lists]]):
            edges = zip(mapped.readers, allowed, self._directories[new].T, self._directories[new + 1].T, strict=True)
            fetch([need for reader, *rest in edges for need in _needs(reader, *rest)], hurry=True)
            mapped.fetched[new] = True
        return mapped


def _needs(reader: PagedReader, allowed: np.ndarray, firsts: np.ndarray, stops: np.ndarray) -> list[Need]:
    sections = ("codes", "owners") if reader.info.has_many_vectors else ("codes",)
    if reader.holds(*sections):
        return []
    firsts, stops = (edges[stops > firsts].astype(np.int64) for edges in (firsts, stops))
    blocks = ranges(firsts // BLOCK_ROWS, -(-stops // BLOCK_ROWS))
    blocks, sizes = blocks[allowed[blocks] != 0], {"codes": reader.block_bytes, "owners": BLOCK_ROWS}
    return [reader.lacking(name, blocks * sizes[name], (blocks + 1) * sizes[name]) for name in sections]
