"""An inverted file of points, by the first bits of their signatures, and the photos that a query's points vote for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mediastorm.duplicates.algorithm import point_kernels
from mediastorm.duplicates.algorithm.poses import LISTED_BITS, QueryPoints, pairs_of
from mediastorm.features.keypoints.reference import places_in

_NEIGHBOURS = 24
_FARTHEST = 13  # bits. One in 10,000 unrelated points is as near.
_LEAST_SCORE = 0.8


class KeptPoints(NamedTuple):
    signatures: np.ndarray
    places: np.ndarray
    owners: np.ndarray  # the number of each one's picture


class PointLists:
    def __init__(self, parts: Sequence[KeptPoints], allocate: Callable[[int, np.dtype], np.ndarray]) -> None:
        count = sum(len(part.owners) for part in parts)
        # Longer lists find more, so they are kept at the length that a query can afford.
        self._bits = int(np.clip(np.log2(1 + count / 24), 10, LISTED_BITS))
        sizes, self.points = (
            np.zeros(2**self._bits, np.uint32),
            KeptPoints(*(allocate(count, one.dtype) for one in parts[0])),
        )
        for part in parts:
            point_kernels.count_lists(part.signatures, self._bits, sizes)
        self._starts = np.r_[0, sizes.cumsum()].astype(np.uint32)
        free = self._starts.copy()
        for part in parts:
            point_kernels.fill_lists(*part, self._bits, free, *self.points)

    def __len__(self) -> int:
        return len(self.points.owners)

    def improve(self, query: QueryPoints, allowed: np.ndarray, best: Sequence[np.ndarray]) -> None:
        point_kernels.find_nearest(
            query.signatures, query.doubts, self._bits, self._starts, *self.points, allowed, *best
        )


class Vote(NamedTuple):
    owner: int
    is_mirrored: bool
    seed: np.ndarray  # the pair of points that most others agree with
    voters: np.ndarray  # the query's points
    weights: np.ndarray


def votes(query: QueryPoints, searched: Iterable[PointLists], allowed: np.ndarray) -> Iterator[Vote]:
    """For the pictures that are `allowed`, the likeliest first."""
    shape = len(query.signatures), _NEIGHBOURS
    best = np.full(shape, _FARTHEST + 1, np.uint8), np.empty(shape, np.int32), np.empty(shape, np.uint32)
    for lists in searched:
        lists.improve(query, allowed, best)
    distances, owners, places = best
    points, ranks = np.nonzero(distances <= _FARTHEST)
    if not len(points):
        return
    # A point that many photos have, as in a frame or a logo, is weak evidence for any of them.
    nearness = np.exp(-((distances / np.float32(9)) ** 2)) * (distances <= _FARTHEST)
    weights = (nearness / np.sqrt(np.maximum(nearness.sum(axis=1, keepdims=True), 1)))[points, ranks]
    order = np.argsort(groups := 2 * owners[points, ranks] + (2 * points >= shape[0]), kind="stable")
    starts = np.append(np.flatnonzero(np.diff(groups[order], prepend=-1)), len(order))
    is_enough = np.add.reduceat(weights[order], starts[:-1]) >= _LEAST_SCORE
    order = order[np.repeat(is_enough, np.diff(starts))]
    starts = np.r_[0, np.diff(starts)[is_enough].cumsum()]
    pairs = pairs_of(places_in(places[points[order], ranks[order]]), query.places[points[order]])
    scores, seeds = np.empty(len(starts) - 1, np.float32), np.empty(len(starts) - 1, np.int64)
    point_kernels.find_consensus(starts, pairs, weights[order], scores, seeds)
    for at in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= _LEAST_SCORE)].tolist():
        own = order[starts[at] : starts[at + 1]]
        owner, is_mirrored = divmod(int(groups[own[0]]), 2)
        yield Vote(owner, bool(is_mirrored), pairs[seeds[at]], points[own], weights[own])
