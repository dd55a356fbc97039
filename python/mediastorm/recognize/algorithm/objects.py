"""Decide which of a frame's candidate objects are really there, and where their outlines lie.

Departure: pMocha classifies a vector of similarities. This checks geometry, which also says where the object is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from mediastorm.recognize.algorithm.alignment import Pyramid, align
from mediastorm.recognize.algorithm.gallery import MANY, MOST_GUESSES, as_complex
from mediastorm.recognize.algorithm.geometry import corners, fit, overlap, project, scaling

# Either is enough. Points alone find a thing whose photo is mostly background; detail finds one with few points.
_ENOUGH_POINTS = 18
_ENOUGH_DETAIL = 0.4

_INLIER_PIXELS = 3.0
_LEAST_SPREAD = 0.02  # the share of the photo that the points must span: a shared logo or caption spans less
_MOST_CANDIDATES = 32


@dataclass(frozen=True)
class Candidate:
    """A gallery's Cluster, with what is known of its object."""

    name: str
    size: Sequence[float]  # the photo's width and height
    thumbnail: np.ndarray | None  # grey
    weight: float
    seen: np.ndarray
    known: np.ndarray


@dataclass(frozen=True)
class Sighting:
    name: str
    outline: np.ndarray  # (4, 2): where the photo's corners lie
    score: float  # 0.5 where the evidence is just enough, and towards 1 with more
    places: np.ndarray  # of its points in the frame, as complex numbers


def sightings(candidates: Sequence[Candidate], grey: np.ndarray) -> list[Sighting]:
    """Best first. Where two rest on the same points of the frame, only the likelier one stands."""
    frame, guesses = Pyramid(grey), 0
    kept: list[Sighting] = []
    for candidate in sorted(candidates, key=lambda one: -one.weight)[:_MOST_CANDIDATES]:
        places = as_complex(candidate.seen)
        if any(np.isin(places, one.places).mean() > 0.5 for one in kept):
            continue
        guesses += len(places) < MANY
        if len(places) < MANY and guesses > MOST_GUESSES:
            continue
        found = _check(candidate, frame)
        if found and not any(one.name == found.name and overlap(one.outline, found.outline) > 0.5 for one in kept):
            kept.append(found)
    return sorted(kept, key=lambda one: -one.score)


def _check(candidate: Candidate, frame: Pyramid) -> Sighting | None:
    distinct = np.unique(as_complex(candidate.seen), return_index=True)[1]
    seen, known = candidate.seen[distinct, :2], candidate.known[distinct, :2]
    if not (fitted := fit(known, seen, candidate.size, _INLIER_PIXELS)):
        return None
    transform, inliers = fitted
    spread = cv2.contourArea(cv2.convexHull(known[inliers])) / np.prod(candidate.size) if inliers.any() else 0
    points, detail = len(np.unique(as_complex(known[inliers]))) * (spread > _LEAST_SPREAD), 0.0
    if candidate.thumbnail is not None:
        enlarge = scaling(max(candidate.size) / max(candidate.thumbnail.shape))
        aligned, detail = align(candidate.thumbnail, frame, transform @ enlarge)
        if detail >= _ENOUGH_DETAIL:
            transform = aligned @ np.linalg.inv(enlarge)
    evidence = max(points / _ENOUGH_POINTS, detail / _ENOUGH_DETAIL)
    if evidence < 1:
        return None
    outline = project(transform, corners(*candidate.size))
    return Sighting(candidate.name, outline, float(evidence**2 / (1 + evidence**2)), as_complex(seen[inliers]))
