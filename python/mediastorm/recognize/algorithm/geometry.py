"""Outlines, and the maps between an object's photo and a frame. Pixel centres are whole numbers."""

from collections.abc import Sequence

import cv2
import numpy as np

_SMALLEST_SIDE = 16


def corners(width: float, height: float) -> np.ndarray:
    """Clockwise from the top left."""
    return np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float64) - 0.5


def project(transform: np.ndarray, places: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(places[None].astype(np.float64), transform)[0]


def scaling(factor: float) -> np.ndarray:
    """From a picture to one `factor` times as large."""
    return np.array([[factor, 0, (factor - 1) / 2], [0, factor, (factor - 1) / 2], [0, 0, 1]])


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """The share of the smaller of two convex outlines that lies in the other."""
    first, second = np.asarray(first, np.float32), np.asarray(second, np.float32)
    return cv2.intersectConvexConvex(first, second)[0] / max(min(map(cv2.contourArea, (first, second))), 1e-9)


def is_plausible(transform: np.ndarray, size: Sequence[float]) -> bool:
    """Whether the outline is convex, not mirrored, not tiny, and has no side shrunk three times as much as another."""
    outline = project(transform, corners(*size))
    sides = outline[[1, 2, 3, 0]] - outline
    following, lengths = sides[[1, 2, 3, 0]], np.hypot(*sides.T)
    scales = lengths / [*size, *size]
    convex = (sides[:, 0] * following[:, 1] > sides[:, 1] * following[:, 0]).all()
    return bool(convex and lengths.max() > _SMALLEST_SIDE and scales.max() < 3 * scales.min())


def fit(
    known: np.ndarray, seen: np.ndarray, size: Sequence[float], tolerance: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """The simplest of a similarity, an affine map and a homography that explains the pairs, and which pairs it does.

    A freer one would bend to the noise, and throw the corners far off when the points lie in the middle.
    """
    known, seen = np.ascontiguousarray(known, np.float32), np.ascontiguousarray(seen, np.float32)
    fits = {}
    if len(seen) >= 2:
        fits[4] = cv2.estimateAffinePartial2D(known, seen, ransacReprojThreshold=tolerance, maxIters=60)[0]
    if len(seen) >= 4:
        fits[6] = cv2.estimateAffine2D(known, seen, ransacReprojThreshold=tolerance, maxIters=100)[0]
    if len(seen) >= 10:
        fits[8] = cv2.findHomography(known, seen, cv2.RHO, tolerance, maxIters=150)[0]
    best, least = None, np.inf
    for freedoms, found in fits.items():
        transform = found if found is None or len(found) == 3 else np.vstack([found, [0, 0, 1]])
        if transform is not None and is_plausible(transform, size):
            errors = np.hypot(*(project(transform, known) - seen).T) / tolerance
            # The Bayesian information criterion, for errors with heavy tails.
            cost = 4 * np.log1p((4 * np.minimum(errors, 1)) ** 2).sum() + freedoms * np.log(2 * len(seen))
            if cost < least:
                best, least = (transform, errors < 1), cost
    return best
