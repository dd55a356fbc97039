"""From a grey picture to its points, each with 64 values whose signs are its signature."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np

from mediastorm.features.keypoints import kernels
from mediastorm.features.keypoints.kernels import LAYERS, SIGMA
from mediastorm.features.keypoints.scaling import resized
from mediastorm.features.keypoints.signatures import signature_values

_SIGMAS = SIGMA * 2 ** (np.arange(LAYERS + 3) / LAYERS)
_LEAST_SIDE = 12
_TILES = 36  # the points are spread over so many, or a caption would take them all


class Keypoints(NamedTuple):
    """Lengths are shares of the picture's longer side, from its top left corner."""

    places: np.ndarray  # (n, 4) float32: x, y, size, angle in radians
    values: np.ndarray  # (n, 64) float32


def detect(grey: np.ndarray, area: int, most: int) -> Keypoints:
    """The picture is first brought to `area` pixels, so that the number of points does not follow its size."""
    sized = resized(grey, (area / grey.size) ** 0.5)
    octaves = _octaves(cv2.GaussianBlur(sized.astype(np.float32), (9, 9), 1.4))
    extrema = np.concatenate([np.empty((0, 4), np.float32), *(found for _, found in octaves)])
    octave = np.repeat(np.arange(len(octaves)), [len(found) for _, found in octaves])
    at = (extrema[:, :2] * 2.0 ** octave[:, None] + 0.5) / sized.shape[::-1] * grey.shape[::-1] / max(grey.shape)
    sizes = SIGMA * 2 ** (octave + extrema[:, 2] / LAYERS) / max(sized.shape)
    chosen = np.sort(_spread(at * max(grey.shape) / (grey.size / _TILES) ** 0.5, extrema[:, 3] * sizes**0.5)[:most])
    angles, cells = np.empty(len(chosen), np.float32), np.empty((len(chosen), 4, 4, 8), np.float32)
    for number, (levels, _) in enumerate(octaves):
        own = slice(*octave[chosen].searchsorted([number, number + 1]))
        kernels.describe(levels, extrema[chosen[own]], angles[own], cells[own])
    return Keypoints(np.column_stack([at[chosen], sizes[chosen], angles]).astype(np.float32), signature_values(cells))


def _octaves(base: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The blurred levels of each, and its extrema."""
    octaves = []
    while min(base.shape) >= _LEAST_SIDE:
        levels = np.empty((len(_SIGMAS), *base.shape), np.float32)
        levels[0] = base
        for level, (before, after) in enumerate(itertools.pairwise(_SIGMAS), 1):
            sigma = (after**2 - before**2) ** 0.5
            cv2.GaussianBlur(levels[level - 1], (2 * round(3 * sigma) + 1,) * 2, sigma, levels[level])
        found, count = np.empty((base.size // 8, 4), np.float32), np.zeros(1, np.int64)
        kernels.find_extrema(levels[1:] - levels[:-1], found, count)
        octaves.append((levels, found[: count[0]]))
        base = levels[LAYERS, ::2, ::2]
    return octaves


def _spread(tiles: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """An order in which a point counts for less, the more of its tile's points are stronger."""
    keys = tiles.astype(int) @ [1, 2**16]
    order = np.lexsort((-strengths, keys))
    ranks = np.arange(len(order)) - keys[order].searchsorted(keys[order])
    return order[np.argsort(-strengths[order] / (ranks + 2), kind="stable")]
