"""The triangle bound, for any metric: d(q, o) is at least |d(q, p) - d(o, p)| for every pivot p."""

from typing import Any

import numpy as np
from numba import njit, types

from mediastorm.index.pivots.selection import Pivots
from mediastorm.jit import kernel, reads, writes

_STEPS = 200  # codes to the largest distance. What lies beyond code 255 is clipped, which only weakens the bound.
_BLOCK = 1024  # rows whose codes stay in the cache while every query visits them
_AT_ONCE = 4  # pivots


def _codes(distances: np.ndarray) -> np.ndarray:
    """(pivots, n) -> uint8, with the last pivot repeated up to a multiple of _AT_ONCE."""
    codes = (np.minimum(distances, 255.5 / _STEPS) * _STEPS).astype(np.uint8)
    return np.pad(codes, ((0, -len(codes) % _AT_ONCE), (0, 0)), "edge")


class Triangle:
    """Bounds are whole numbers of codes."""

    kind = np.uint8
    worst = 255

    def __init__(self, pivots: Pivots) -> None:
        self._largest = pivots.largest

    @staticmethod
    def nanoseconds(columns: int, queries: int) -> float:
        """For one row and one of so many queries."""
        return 0.3 + columns * (0.025 + 0.03 / queries)

    def prepare(self, table: np.ndarray) -> tuple[np.ndarray, float]:
        """A (columns, rows) table as `fill` takes it, and how far its rounding can raise a bound."""
        codes = np.pad(_codes(table), ((0, 0), (0, -table.shape[1] % _BLOCK)))
        return np.ascontiguousarray(codes.reshape(len(codes), -1, _BLOCK).transpose(1, 0, 2)), 0.0

    def ask(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for (columns, queries) distances."""
        return np.ascontiguousarray(_codes(distances).T), np.zeros(distances.shape[1])

    def fill(self, prepared: np.ndarray, asked: np.ndarray, bounds: np.ndarray, start: int, stop: int) -> None:
        _largest_gaps(prepared, asked, bounds, start, stop)

    def limit(self, radius: float, slack: float) -> float:
        """The highest bound that a row within `radius` can have. Both codes were rounded down, by less than 1."""
        return int(min(radius / self._largest * _STEPS + 1.01, self.worst))


@njit(inline="always")
def _gap(first: Any, second: Any) -> Any:
    return np.uint8(max(first, second) - min(first, second))


@kernel(reads(types.uint8, 3), reads(types.uint8, 2), writes(types.uint8, 2), types.int64, types.int64)
def _largest_gaps(blocks: Any, queries: Any, bounds: Any, start: int, stop: int) -> None:
    for number in range(len(blocks)):
        block, at = blocks[number], start + number * _BLOCK
        for query in range(len(queries)):
            gaps, own = bounds[query, at : min(at + _BLOCK, stop)], queries[query]
            for row in range(len(gaps)):
                gaps[row] = 0
            for first in range(0, len(own), _AT_ONCE):
                # Spelled out, or the compiler does not vectorise the loop over rows.
                a, b, c, d = own[first], own[first + 1], own[first + 2], own[first + 3]
                for row in range(len(gaps)):
                    left = max(_gap(block[first, row], a), _gap(block[first + 1, row], b))
                    right = max(_gap(block[first + 2, row], c), _gap(block[first + 3, row], d))
                    gaps[row] = max(gaps[row], max(left, right))
