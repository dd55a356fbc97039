"""Match a frame's SIFT points against the points of known objects, one shard of them at a time."""

from typing import NamedTuple

import cv2
import numpy as np

from mediastorm.features.sift import sift_features
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.ivf.lists import InvertedLists, TopK, signed, squared_distances

MOST_GUESSES = 3  # clusters of few matches that are worth a closer look, in one frame
MANY = 12

_NEIGHBOURS = 4
_PROBES = 8
_CHANCE = 400.0  # the distance of unrelated points, where a gallery has too few to measure it
_LEAST_WEIGHT = 0.05
_SEEDS = 100
_SLACK_PIXELS, _SLACK = 4, 0.3  # how far a match may lie from where another puts it, and more with their distance
_TURN_SLACK = 0.5  # in radians, and in the logarithm of the scale
_FEWEST_FOR_A_SCALE = 4


class Cluster(NamedTuple):
    """Matches that put one object in one place: row i of `seen`, in the frame, looks like row i of `known`."""

    owner: int
    weight: float
    seen: np.ndarray  # (n, 4): x, y, size, angle
    known: np.ndarray


def root_sift(vectors: np.ndarray) -> np.ndarray:
    """Arandjelović and Zisserman's square roots, kept in a byte each. The norm stays 512, as OpenCV's."""
    shares = vectors / np.maximum(vectors.sum(axis=1, keepdims=True, dtype=np.float32), 1)
    return np.minimum(np.sqrt(shares) * 512 + 0.5, 255).astype(np.uint8)


class Gallery:
    """`owners` says whose each vector is. The collection's codebook says which vectors are worth comparing."""

    def __init__(self, owners: np.ndarray, vectors: np.ndarray, points: np.ndarray, codebook: Codebook) -> None:
        self._owners, self._points, self._codebook = owners, points, codebook
        if len(vectors):
            list_ids, rows = codebook.assign(vectors), np.arange(len(vectors))
            self._lists = InvertedLists(np.bincount(list_ids, minlength=len(codebook.centroids)), vectors.shape[1])
            self._lists.names[self._lists.fill(root_sift(vectors), rows, list_ids)] = rows

    def clusters(self, vectors: np.ndarray, points: np.ndarray) -> list[Cluster]:
        """The likeliest objects and places for a frame's points, best first."""
        if not len(vectors) or not len(self._owners):
            return []
        queries, top, list_ids = signed(root_sift(vectors)), TopK(len(vectors), _NEIGHBOURS), None
        if len(self._codebook.centroids) > _PROBES:
            list_ids = self._codebook.nearest_lists(signed(vectors), _PROBES)
        self._lists.scan(queries, list_ids, top)
        squares = np.where(top.names >= 0, squared_distances(top.scores, queries), _CHANCE**2)
        # A match weighs more the further it stands out from the last neighbour. Against the second, as in Lowe's
        # ratio test, two photos of one thing would hide each other.
        weights = 1 + _LEAST_WEIGHT - squares / np.maximum(squares[:, -1:], 1)
        rows, ranks = np.nonzero((top.names >= 0) & (weights > 0))
        known = top.names[rows, ranks]
        return _cluster(self._owners[known], weights[rows, ranks], points[rows], self._points[known])


def _cluster(owners: np.ndarray, weights: np.ndarray, seen: np.ndarray, known: np.ndarray) -> list[Cluster]:
    """One match implies a turn, a scale and a shift (Lowe). Gather, round each good match, those that loosely agree."""
    turns = seen[:, 2] / known[:, 2] * np.exp(1j * np.radians(seen[:, 3] - known[:, 3]))
    here, there = as_complex(seen), as_complex(known)
    # SIFT reports a place once for each of its main directions, which is no further evidence.
    _, same, repeats = np.unique(here + 1e5 * owners, return_inverse=True, return_counts=True)
    seeds, weights = np.argsort(-weights, kind="stable")[:_SEEDS], weights / repeats[same]
    found: list[Cluster] = []
    free = np.ones(len(owners), bool)
    for _ in range(2):  # again without the first clusters, in case they had taken most of the seeds
        groups, members = np.nonzero((owners[seeds, None] == owners) & free)
        seed = seeds[groups]
        expected = turns[seed] * (there[members] - there[seed])
        agree = np.abs(here[members] - here[seed] - expected) < _SLACK_PIXELS + _SLACK * np.abs(expected)
        agree &= np.abs(np.log(turns[members] / turns[seed])) < _TURN_SLACK
        groups, members = groups[agree], members[agree]
        places = np.bincount(groups, 1 / repeats[same[members]], len(seeds))
        totals = np.bincount(groups, weights[members], len(seeds)) * (places > 1.5)
        for group in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]:
            own = members[groups == group]
            if sum(len(one.seen) < MANY for one in found) >= MOST_GUESSES and len(own) < MANY:
                break
            if free[own].mean() > 0.75:
                free[own] = False
                found.append(Cluster(int(owners[own[0]]), float(totals[group]), seen[own], known[own]))
        if free[seeds].mean() > 0.5:
            break
        seeds = np.flatnonzero(free)[np.argsort(-weights[free], kind="stable")[:_SEEDS]]
    return sorted(found, key=lambda one: -one.weight)


def as_complex(places: np.ndarray) -> np.ndarray:
    return places[:, 0].astype(np.float64) + 1j * places[:, 1]


def photo_size(points: np.ndarray, vectors: np.ndarray, thumbnail: np.ndarray | None) -> tuple[float, float]:
    """A photo's width and height, which a collection does not record, from its points and its thumbnail.

    The thumbnail's own points are matched to the photo's, and their places give the scale between the two. Without
    such matches it is the smallest picture of the thumbnail's shape that holds every point.
    """
    reach = (points[:, :2] + points[:, 2:3] / 2).max(axis=0)
    if thumbnail is None:
        return float(reach[0]), float(reach[1])
    shape = np.array(thumbnail.shape[1::-1])
    scale = float((reach / shape).max())
    small_vectors, small = sift_features(thumbnail)
    if len(small) and len(vectors) > 1:
        pairs = cv2.BFMatcher(cv2.NORM_L2).knnMatch(small_vectors.astype("f4"), vectors.astype("f4"), 2)
        good = [(one.queryIdx, one.trainIdx) for one, two in pairs if one.distance < 0.8 * two.distance]
        here, there = np.array(good, int).reshape(-1, 2).T
        before, after = small[here, :2] + 0.25, points[there, :2] + 0.25
        ratios = (before * after).sum(axis=1) / (before * before).sum(axis=1)
        ratios = ratios[np.linalg.norm(after - ratios[:, None] * before, axis=1) < 2 * ratios]
        if len(ratios) >= _FEWEST_FOR_A_SCALE:
            scale = float(np.median(ratios))
    return float(shape[0] * scale), float(shape[1] * scale)
