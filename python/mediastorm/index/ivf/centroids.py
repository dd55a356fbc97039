"""Find centroids for 8-bit codes, and each code's centroid."""

import math
from collections.abc import Callable

import numpy as np

from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.lists import InvertedLists, TopK, signed

_FEW_LISTS = 512  # up to here, groups save nothing
_FEW_BYTES = 2**19  # of centroids, which cost an embedding about as much as its projection
_ITERATIONS = 5
_NEIGHBOURING_LISTS = 32
_NEIGHBOURHOOD_BYTES = 2**20
_PROBED_GROUPS = 5


def are_few(centroids: np.ndarray, diffuse: bool) -> bool:
    """Whether to look at all. Embeddings are `diffuse`: their nearest centroid is often in another group."""
    return len(centroids) <= _FEW_LISTS or (diffuse and centroids.size <= _FEW_BYTES)


class Grouped:
    """Centroids in groups. Looking only in the nearest few finds the nearest centroid for about 97% of SIFT vectors."""

    def __init__(self, centroids: np.ndarray, diffuse: bool = False) -> None:
        count, rows = math.isqrt(len(centroids)), np.arange(len(centroids))
        centres = k_means(centroids, count, np.random.default_rng(0))
        used, homes = np.unique(InvertedLists.of(centres).nearest(signed(centroids), 1)[:, 0], return_inverse=True)
        self._centres = InvertedLists.of(centres[used])
        self._probes = min(_PROBED_GROUPS * (4 if diffuse else 1), len(used))
        self._members = InvertedLists(np.bincount(homes), centroids.shape[1])
        self._members.names[self._members.fill(centroids, rows, homes)] = rows

    def near(self, queries: np.ndarray) -> np.ndarray:
        top = TopK(len(queries), 1)
        self._members.scan(queries, self._centres.nearest_unordered(queries, self._probes, self._centres.bias), top)
        return top.names[:, 0]


def k_means(
    codes: np.ndarray,
    nlist: int,
    random: np.random.Generator,
    diffuse: bool = False,
    adjust: Callable[[np.ndarray], np.ndarray] = lambda means: means,
) -> np.ndarray:
    """Lloyd's algorithm on distinct, shuffled codes. Among many centroids, a code looks only around its own list."""
    centroids, queries = codes[:nlist], signed(codes)
    nearest = np.empty(0, np.int64)
    for round in range(_ITERATIONS):
        if are_few(centroids, diffuse) and (diffuse or not round):
            nearest = InvertedLists.of(centroids).nearest(queries, 1)[:, 0]
        elif round:
            nearest = _nearest_around(centroids, queries, nearest, _NEIGHBOURING_LISTS * (4 if diffuse else 1))
        else:
            nearest = Grouped(centroids, diffuse).near(queries)
        sums = np.zeros(centroids.shape, np.int64)
        kernels.add_to_lists(codes, nearest, sums)
        sizes = np.bincount(nearest, minlength=nlist)
        centroids = np.rint(adjust(sums / np.maximum(sizes, 1)[:, None])).astype(np.uint8)
        # A random vector is most likely to lie in a crowded list, which it then splits.
        idle = np.flatnonzero(sizes == 0)
        centroids[idle] = codes[random.choice(len(codes), len(idle), replace=False)]
    return centroids


def _nearest_around(centroids: np.ndarray, queries: np.ndarray, homes: np.ndarray, count: int) -> np.ndarray:
    everything, count = InvertedLists.of(centroids), min(count, len(centroids))
    neighbours = everything.nearest_unordered(signed(centroids), count, everything.bias)
    nearest = np.empty_like(homes)
    step = max(1, _NEIGHBOURHOOD_BYTES // (count * centroids.shape[1]))
    for first in range(0, len(centroids), step):
        some, asking = neighbours[first : first + step], np.flatnonzero((homes >= first) & (homes < first + step))
        around, top = InvertedLists(np.full(len(some), count), centroids.shape[1]), TopK(len(asking), 1)
        around.names[around.fill(centroids, some.ravel(), np.arange(len(some)).repeat(count))] = some.ravel()
        around.scan(queries[asking], homes[asking, None] - first, top)
        nearest[asking] = top.names[:, 0]
    return nearest
