"""The simplex bound, for Euclidean distance only.

An object's distances to the pivots give its coordinates in their affine span, and its height above that span. Two
objects are at least as far apart as those two points. Stored distances are rounded, and pivots that lie nearly flat
magnify that, so each point comes with the most that it can be off by.
"""

import numpy as np

from mediastorm.features.distances import euclidean_form
from mediastorm.index.pivots.selection import Pivots

_ROUNDING = float(np.finfo(np.float32).eps)
_FLATTEST = 0.05  # a pivot this near the span of those before it, for its distance from the first, is left out
_MOST_SLACK = 0.03  # of the largest distance. A point that may be further off gets a bound of 0.


class Simplex:
    """Bounds are squares, in shares of the largest distance. The methods are those of `Triangle`."""

    kind = np.float32
    worst = np.inf

    def __init__(self, pivots: Pivots) -> None:
        self._largest = pivots.largest
        corners = euclidean_form(pivots.metric, pivots.vectors)
        edges = (corners - corners[0]) / pivots.largest
        axes, used = np.empty((0, edges.shape[1])), list[int]()
        for number, edge in enumerate(edges):
            rest = edge - axes @ edge @ axes
            rest -= axes @ rest @ axes
            if np.linalg.norm(rest) > _FLATTEST * np.linalg.norm(edge):
                axes, used = np.vstack([axes, rest / np.linalg.norm(rest)]), [*used, number]
        self._used = np.array(used, int)
        self._squares = (edges[self._used] ** 2).sum(axis=1)
        # It is triangular, so its first rows and columns serve a table that lacks the later pivots.
        self._inverse = np.tril(np.linalg.inv(edges[self._used] @ axes.T))

    @staticmethod
    def nanoseconds(columns: int, queries: int) -> float:
        return 1.5 + columns * (0.05 + 0.12 / queries)

    def prepare(self, table: np.ndarray) -> tuple[np.ndarray, float]:
        points, squares, slacks, trusted = self._points(table)
        rows = np.column_stack([points, squares, trusted]).astype(np.float32)
        return rows, float(slacks.max(initial=0))

    def ask(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, squares, slacks, trusted = self._points(distances)
        return np.column_stack([-2 * points, trusted, squares]).astype(np.float32), slacks

    def fill(self, prepared: np.ndarray, asked: np.ndarray, bounds: np.ndarray, start: int, stop: int) -> None:
        np.matmul(asked, prepared.T, out=bounds[:, start:stop])

    def limit(self, radius: float, slack: float) -> float:
        reach = min(radius / self._largest + slack, 1e15)
        return reach * reach * (1 + 1e-5) + 1e-30

    def _points(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each point, its squared length, its slack, and whether it is of any use. All are zero where it is not."""
        size = int(np.searchsorted(self._used, len(distances)))
        inverse, used = self._inverse[:size, :size], self._used[:size]
        with np.errstate(all="ignore"):
            first, others = distances[0].astype(np.float64) ** 2, distances[used].astype(np.float64) ** 2
            coordinates = inverse @ ((first + self._squares[:size, None] - others) / 2)
            flat = (coordinates**2).sum(axis=0)
            height = np.sqrt(np.maximum(first - flat, 0))
            error = _ROUNDING * np.maximum(first, others.max(axis=0, initial=0))  # of a square, and so of their sum
            off = error * np.linalg.norm(np.abs(inverse).sum(axis=1))
            off_squared_height = error + off * (2 * np.sqrt(flat) + off)
            slacks = off + np.fmin(np.sqrt(off_squared_height), off_squared_height / height)
            trusted = slacks <= _MOST_SLACK
            points = np.where(trusted, np.vstack([coordinates, height]), 0).T
        # Shortened by more than a product in float32 can add.
        squares = (points**2).sum(axis=1) * (1 - 2 * (size + 6) * _ROUNDING)
        return points, squares, np.where(trusted, slacks, 0), trusted
