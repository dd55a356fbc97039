"""Codes laid out for scanning, cell by cell, and the best rows that a scan has found."""

from collections.abc import Callable

import numpy as np

from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.simd import DIMENSION_MULTIPLE, TILE_ROWS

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


class Best:
    """For each query, the lowest scores so far in rising order, and the names of their rows (-1 for none)."""

    def __init__(self, queries: int, size: int, distinct: bool = False, kind: type = np.int32) -> None:
        self.scores: np.ndarray = np.full((queries, size), kernels.NO_SCORE if kind is np.int32 else np.inf, kind)
        self.names = np.full((queries, size), -1, np.int64)
        self.owners = np.full((queries if distinct else 0, size), -1, np.int64)

    def keep(self, scores: np.ndarray, names: np.ndarray, owners: np.ndarray, which: slice = slice(None)) -> None:
        """Take in float64 scores, a row for each query in `which` and a column for each name."""
        kernels.keep_best(scores, names, owners, self.scores[which], self.names[which], self.owners[which])


class Tiling:
    """Room for sizes[c] rows in cell c. Each cell starts on a tile; the places left over stay hidden."""

    def __init__(self, sizes: np.ndarray, dim: int, allocate: Allocate = np.empty, owned: bool = False) -> None:
        self.starts = np.concatenate([[0], np.cumsum(-(-sizes // TILE_ROWS))]).astype(np.int64)
        self._free = self.starts[:-1] * TILE_ROWS
        words, places = (dim + -dim % DIMENSION_MULTIPLE) // 4, int(self.starts[-1]) * TILE_ROWS
        # A load that straddles two cache lines costs two.
        room = allocate(places * words + TILE_ROWS, np.uint32)
        skip = -room.ctypes.data % 64 // 4
        self.tiles = room[skip : skip + places * words].reshape(-1, words, TILE_ROWS)
        self.bias = allocate(places, np.int32)
        self.bias[:] = kernels.HIDDEN_BIAS
        self.names = allocate(places, np.int64)
        self.owners = allocate(places, np.int64) if owned else _NO_OWNERS

    @classmethod
    def of(cls, codes: np.ndarray) -> "Tiling":
        """One cell with every row, named by its index."""
        tiling, rows = cls(np.array([len(codes)]), codes.shape[1]), np.arange(len(codes))
        tiling.names[tiling.fill(codes, rows, np.zeros_like(rows))] = rows
        return tiling

    def fill(self, codes: np.ndarray, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Add codes[rows] to `cells`, with the bias that ranks by distance, and return their places."""
        places = np.empty(len(rows), np.int32)
        kernels.take_places(cells.astype(np.int64, copy=False), self._free, places)
        kernels.fill_tiles(padded(codes), rows, places, self.tiles, self.bias)
        return places

    def cells_at(self, places: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, places // TILE_ROWS, "right") - 1

    def scan(self, queries: np.ndarray, probes: np.ndarray | None, best: Best, bias: np.ndarray | None = None) -> None:
        """Improve `best` with each query's cells in `probes`, or with all cells."""
        starts = self.starts
        if probes is None:
            starts, probes = starts[[0, -1]], np.zeros((len(queries), 1), np.int64)
        owners = self.owners if len(best.owners) else _NO_OWNERS
        if len(best.owners) and not len(owners):
            owners = self.names
        bias = self.bias if bias is None else bias
        kernels.scan(
            self.tiles, bias, self.names, owners, starts, queries, probes, best.scores, best.names, best.owners
        )

    def nearest(self, queries: np.ndarray, count: int, bias: np.ndarray | None = None) -> np.ndarray:
        best = Best(len(queries), count)
        self.scan(queries, None, best, bias)
        return best.names

    def nearest_unordered(self, queries: np.ndarray, count: int, bias: np.ndarray) -> np.ndarray:
        """For a tiling made by `of`, with at least `count` rows."""
        found = np.empty((len(queries), count), np.int64)
        kernels.nearest_unordered(self.tiles, bias, queries, found)
        return found
