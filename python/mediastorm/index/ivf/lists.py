"""IVF lists, with their codes in blocks of 16 rows for scanning, and the top k rows of a scan."""

import copy
from collections.abc import Callable

import numpy as np

from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.simd import BLOCK_ROWS, DIMENSION_MULTIPLE

Allocate = Callable[[int, type], np.ndarray]  # (length, type) -> an array with any contents

_NO_OWNERS = np.empty(0, np.int64)


def padded(codes: np.ndarray) -> np.ndarray:
    """Extra dimensions hold the middle code, which adds nothing to a norm and is zero in a query."""
    extra = -codes.shape[1] % DIMENSION_MULTIPLE
    return np.pad(codes, ((0, 0), (0, extra)), constant_values=128) if extra else np.ascontiguousarray(codes)


def signed(codes: np.ndarray) -> np.ndarray:
    """Codes as the queries of a scan."""
    return (padded(codes) ^ np.uint8(128)).view(np.int8)


def squared_distances(scores: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Add what a scan leaves out because it is the same for all rows."""
    wide = queries.astype(np.int32)
    return scores + (wide * (wide + 256)).sum(axis=1, keepdims=True)


class TopK:
    """For each query, the lowest scores so far in rising order, and the names of their rows (-1 for none)."""

    def __init__(self, queries: int, size: int, distinct: bool = False, kind: type = np.int32) -> None:
        self.scores: np.ndarray = np.empty((queries, size), kind)
        self.names = np.empty((queries, size), np.int64)
        self.owners = np.full((queries, size), -1, np.int64) if distinct else np.empty((0, size), np.int64)
        self.scores.fill(kernels.NO_SCORE if kind is np.int32 else np.inf)  # a lone query would notice `np.full`
        self.names.fill(-1)

    def of(self, queries: np.ndarray) -> "TopK":
        """A copy for some of the queries, which `put` takes back."""
        some = copy.copy(self)
        some.scores, some.names = self.scores[queries], self.names[queries]
        some.owners = self.owners[queries] if len(self.owners) else self.owners
        return some

    def put(self, queries: np.ndarray, some: "TopK") -> None:
        self.scores[queries], self.names[queries] = some.scores, some.names
        if len(self.owners):
            self.owners[queries] = some.owners

    def keep(self, scores: np.ndarray, names: np.ndarray, owners: np.ndarray, which: slice = slice(None)) -> None:
        """Take in float64 scores, a row for each query in `which` and a column for each name."""
        kernels.keep_top_k(scores, names, owners, self.scores[which], self.names[which], self.owners[which])


class InvertedLists:
    """Room for sizes[c] rows in list c. Each list starts on a block; the places left over stay hidden."""

    def __init__(self, sizes: np.ndarray, dim: int, allocate: Allocate = np.empty, owned: bool = False) -> None:
        self.starts = np.concatenate([[0], np.cumsum(-(-sizes // BLOCK_ROWS))]).astype(np.int64)
        self._free = self.starts[:-1] * BLOCK_ROWS
        words, places = (dim + -dim % DIMENSION_MULTIPLE) // 4, int(self.starts[-1]) * BLOCK_ROWS
        # A load that straddles two cache lines costs two.
        room = allocate(places * words + BLOCK_ROWS, np.uint32)
        skip = -room.ctypes.data % 64 // 4
        self.blocks = room[skip : skip + places * words].reshape(-1, words, BLOCK_ROWS)
        self.bias = allocate(places, np.int32)
        self.bias[:] = kernels.HIDDEN_BIAS
        self.names = allocate(places, np.int64)
        self.owners = allocate(places, np.int64) if owned else _NO_OWNERS

    @classmethod
    def of(cls, codes: np.ndarray, allocate: Allocate = np.empty) -> "InvertedLists":
        """One list with every row, named by its index."""
        lists, rows = cls(np.array([len(codes)]), codes.shape[1], allocate), np.arange(len(codes))
        lists.names[lists.fill(codes, rows, np.zeros_like(rows))] = rows
        return lists

    def fill(self, codes: np.ndarray, rows: np.ndarray, list_ids: np.ndarray) -> np.ndarray:
        """Add codes[rows] to the lists `list_ids`, with the bias that ranks by distance, and return their places."""
        places = np.empty(len(rows), np.int32)
        kernels.take_places(list_ids.astype(np.int64, copy=False), self._free, places)
        kernels.fill_blocks(padded(codes), rows, places, self.blocks, self.bias)
        return places

    def scan(self, queries: np.ndarray, probes: np.ndarray | None, top: TopK, bias: np.ndarray | None = None) -> None:
        """Improve `top` with each query's lists in `probes`, or with all lists."""
        starts = self.starts
        if probes is None:
            starts, probes = starts[[0, -1]], np.zeros((len(queries), 1), np.int64)
        owners = self.owners if len(top.owners) else _NO_OWNERS
        if len(top.owners) and not len(owners):
            owners = self.names
        bias = self.bias if bias is None else bias
        kernels.scan(self.blocks, bias, self.names, owners, starts, queries, probes, top.scores, top.names, top.owners)

    def nearest(self, queries: np.ndarray, count: int, bias: np.ndarray | None = None) -> np.ndarray:
        top = TopK(len(queries), count)
        self.scan(queries, None, top, bias)
        return top.names

    def nearest_unordered(self, queries: np.ndarray, count: int, bias: np.ndarray, leading: int = 0) -> np.ndarray:
        """For lists made by `of`, with at least `count` rows. The `leading` nearest come before the others."""
        found = np.empty((len(queries), count), np.int64)
        kernels.nearest_unordered(self.blocks, bias, queries, leading, found)
        return found
