"""Real float vectors for benchmarks of cosine search, made without a neural model.

A vector describes one crop of a photo, shrunk to 48 x 48 pixels, in 384 values: histograms of oriented gradients
(6 x 6 cells of 8 directions, as square roots of shares) and the colour layout (mean lightness in 8 x 8 cells, and
the two CIELAB colour axes in 4 x 4). Gradients and lightness are centred on the crop's own mean.
"""

import zlib
from pathlib import Path

import cv2
import numpy as np

DIMENSIONS = 384
_CROPS_PER_PHOTO = 32
_SIDE = 48
_DIRECTIONS = 8
_GRADIENT_CELLS = 6


def floats_of_photo(path: Path) -> np.ndarray:
    """(n, 384) float32, for up to 32 crops."""
    photo = cv2.imread(str(path), cv2.IMREAD_COLOR)
    if photo is None:
        return np.empty((0, DIMENSIONS), np.float32)
    lab = cv2.cvtColor(photo, cv2.COLOR_BGR2Lab)
    size = np.array(lab.shape[:2])
    chance = np.random.default_rng(zlib.crc32(photo[::8, ::8].tobytes()))
    vectors = []
    for _ in range(_CROPS_PER_PHOTO):
        rows, cols = extent = np.ceil(size * chance.uniform(0.25, 0.9, 2)).astype(int)
        top, left = chance.integers(0, size - extent + 1)
        crop = _shrunk(lab[top : top + rows, left : left + cols], _SIDE).astype(np.float32)
        if crop[..., 0].std() > 1:  # Flat crops would be copies of each other, and some have no direction.
            vectors.append(_describe(crop))
    return np.array(vectors, np.float32).reshape(-1, DIMENSIONS)


def _describe(lab: np.ndarray) -> np.ndarray:
    lightness = np.ascontiguousarray(lab[..., 0])
    strength, angle = cv2.cartToPolar(cv2.Sobel(lightness, cv2.CV_32F, 1, 0), cv2.Sobel(lightness, cv2.CV_32F, 0, 1))
    direction = np.rint(angle * (_DIRECTIONS / np.pi)).astype(int) % _DIRECTIONS
    band = np.arange(_SIDE) * _GRADIENT_CELLS // _SIDE
    bins = (band[:, None] * _GRADIENT_CELLS + band) * _DIRECTIONS + direction
    sums = np.bincount(bins.ravel(), strength.ravel(), _GRADIENT_CELLS**2 * _DIRECTIONS)
    gradients = np.sqrt(sums / sums.sum())
    layout = _shrunk(lightness, 8).ravel()
    colours = _shrunk(lab, 4)[..., 1:].ravel() - 128
    return np.concatenate([gradients - gradients.mean(), (layout - layout.mean()) / 800, colours / 250])


def _shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
