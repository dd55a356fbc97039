"""Find centroids for 8-bit codes, and each code's centroid."""

import math

import numpy as np

from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.lists import Best, Tiling, signed

FEW_CELLS = 512  # up to here, groups save nothing

_ITERATIONS = 5
_NEIGHBOURING_CELLS = 32
_NEIGHBOURHOOD_BYTES = 2**20
_PROBED_GROUPS = 5


class Grouped:
    """Centroids in groups. Looking only in the nearest few finds the nearest centroid for about 97% of SIFT vectors."""

    def __init__(self, centroids: np.ndarray) -> None:
        count, rows = math.isqrt(len(centroids)), np.arange(len(centroids))
        centres = k_means(centroids, count, np.random.default_rng(0))
        used, homes = np.unique(Tiling.of(centres).nearest(signed(centroids), 1)[:, 0], return_inverse=True)
        self._centres, self._probes = Tiling.of(centres[used]), min(_PROBED_GROUPS, len(used))
        self._members = Tiling(np.bincount(homes), centroids.shape[1])
        self._members.names[self._members.fill(centroids, rows, homes)] = rows

    def near(self, queries: np.ndarray) -> np.ndarray:
        best = Best(len(queries), 1)
        self._members.scan(queries, self._centres.nearest_unordered(queries, self._probes, self._centres.bias), best)
        return best.names[:, 0]


def k_means(codes: np.ndarray, cells: int, random: np.random.Generator) -> np.ndarray:
    """Lloyd's algorithm on distinct, shuffled codes. After the first round a code looks only around its own cell."""
    centroids, queries = codes[:cells], signed(codes)
    nearest = Grouped(centroids).near(queries) if cells > FEW_CELLS else Tiling.of(centroids).nearest(queries, 1)[:, 0]
    for round in range(_ITERATIONS):
        if round:
            nearest = _nearest_around(centroids, queries, nearest)
        sums = np.zeros(centroids.shape, np.int64)
        kernels.add_to_cells(codes, nearest, sums)
        sizes = np.bincount(nearest, minlength=cells)
        centroids = np.rint(sums / np.maximum(sizes, 1)[:, None]).astype(np.uint8)
        # A random vector is most likely to lie in a crowded cell, which it then splits.
        idle = np.flatnonzero(sizes == 0)
        centroids[idle] = codes[random.choice(len(codes), len(idle), replace=False)]
    return centroids


def _nearest_around(centroids: np.ndarray, queries: np.ndarray, homes: np.ndarray) -> np.ndarray:
    everything, count = Tiling.of(centroids), min(_NEIGHBOURING_CELLS, len(centroids))
    neighbours = everything.nearest_unordered(signed(centroids), count, everything.bias)
    nearest = np.empty_like(homes)
    step = max(1, _NEIGHBOURHOOD_BYTES // (count * centroids.shape[1]))
    for first in range(0, len(centroids), step):
        some, asking = neighbours[first : first + step], np.flatnonzero((homes >= first) & (homes < first + step))
        around, best = Tiling(np.full(len(some), count), centroids.shape[1]), Best(len(asking), 1)
        around.names[around.fill(centroids, some.ravel(), np.arange(len(some)).repeat(count))] = some.ravel()
        around.scan(queries[asking], homes[asking, None] - first, best)
        nearest[asking] = best.names[:, 0]
    return nearest
