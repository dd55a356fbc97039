"""Where a reference lies in a query, from their points.

A pose is a 3 x 3 map from the reference to the query, with each picture's longer side as its unit.
"""

import cv2
import numpy as np

from mediastorm.duplicates.algorithm import point_kernels
from mediastorm.features.keypoints.detection import detect
from mediastorm.features.keypoints.reference import POINT, places_in
from mediastorm.features.keypoints.signatures import MIRROR, signatures

# Three times the pixels of a reference's, so that one is still found at half its size.
_QUERY_PIXELS, _QUERY_POINTS = 240_000, 700
_FARTHEST = 19  # bits, between two points that lie where a seed expects them
_LEAST_INLIERS = 5
_TOLERANCE = 0.007
LISTED_BITS = 22  # the most that choose a point's list


class QueryPoints:
    """The first half are the picture's, and the second its mirror image's."""

    def __init__(self, grey: np.ndarray) -> None:
        places, values = detect(grey, _QUERY_PIXELS, _QUERY_POINTS)
        self.places = np.concatenate([places, places * [-1, 1, 1, -1] + [0, 0, 0, np.pi]], dtype=np.float32)
        self.signatures = signatures(np.concatenate([values, values * MIRROR]))
        self.doubts = np.tile(np.argsort(np.abs(values[:, :LISTED_BITS]), axis=1).astype(np.uint8), (2, 1))


def pairs_of(own: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """From the places of matching points in a reference and a query, as `find_consensus` takes them."""
    scale, turn = asked[:, 2] / own[:, 2], asked[:, 3] - own[:, 3]
    return np.column_stack([own[:, :2], asked[:, :2], scale * np.cos(turn), scale * np.sin(turn)])


def pose_near(seed: np.ndarray, is_mirrored: bool, query: QueryPoints, stored: bytes) -> np.ndarray | None:
    """From all the matches that roughly agree with one pair."""
    points, half = np.frombuffer(stored, POINT), len(query.places) // 2
    side, distances = slice(half * is_mirrored, half + half * is_mirrored), np.empty((len(points), half), np.uint8)
    point_kernels.measure_all(points["signature"].copy(), query.signatures[side], distances)
    nearest = distances.argmin(axis=1)
    near = distances[np.arange(len(points)), nearest] <= _FARTHEST
    pairs = pairs_of(places_in(points["place"][near]), query.places[side][nearest[near]])
    (own, asked, turn), (own_seed, asked_seed, turn_seed) = pairs.view(np.complex64).T, seed.view(np.complex64)
    expected = turn_seed * (own - own_seed)
    agreeing = (abs(asked - asked_seed - expected) < 0.35 * abs(expected) + 0.02) & (abs(turn / turn_seed - 1) < 0.6)
    if (pose := fitted(pairs[agreeing, :2], pairs[agreeing, 2:4], _TOLERANCE * min(abs(turn_seed), 1.5))) is None:
        return None
    return np.diag([-1, 1, 1]) @ pose if is_mirrored else pose


def fitted(own: np.ndarray, asked: np.ndarray, tolerance: float) -> np.ndarray | None:
    """The plainest map that explains about as many pairs as any: a similarity, an affine map or a homography."""
    if len(own) < _LEAST_INLIERS:
        return None
    own, asked, best, most = 1000 * own, 1000 * asked, None, 0.0  # OpenCV's checks suit pixels
    fits = cv2.estimateAffinePartial2D, cv2.estimateAffine2D, cv2.findHomography
    for fit in fits:
        if most < 0.95 * len(own):
            found, inliers = fit(own, asked, method=cv2.RANSAC, ransacReprojThreshold=1000 * tolerance, maxIters=200)
            if found is not None and (count := int(inliers.sum())) > (most and 1.1 * most + 2):
                best, most = np.vstack([found, [0, 0, 1]])[:3], count
    if best is None or most < _LEAST_INLIERS:
        return None
    return np.diag([0.001, 0.001, 1]) @ best @ np.diag([1000, 1000, 1])
