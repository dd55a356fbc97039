"""Find and describe the extrema of one octave, after Lowe, "Distinctive Image Features from Scale-Invariant Keypoints".

OpenCV's SIFT takes five times as long, since it doubles the picture and reads every pixel around a point.
"""

import math

import numpy as np
from numba import float32, int64

from mediastorm.jit import cached_njit, kernel, reads, writes

LAYERS = 3  # in an octave
SIGMA = 1.6

_FAINT = 0.8  # grey levels, in a difference of Gaussians
_EDGE = 14  # the most that one curvature may exceed the other
_BORDER = 3
_BINS, _AROUND = 36, 5
_SIDE = 16  # samples, four to a cell

_WINDOW = np.exp(-(np.arange(-_AROUND, _AROUND + 1) ** 2) / 8).astype(np.float32)
_DIRECTIONS = np.array([np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4)], np.float32)
_PLACES = (np.arange(_SIDE) + 0.5) / 4 - 2  # in cells
_POOL = (np.maximum(1 - abs(_PLACES - np.arange(-1.5, 2)[:, None]), 0) * np.exp(-(_PLACES**2) / 8)).astype(np.float32)


@cached_njit(fastmath=True)
def _is_extreme(dog: np.ndarray, layer: int, y: int, x: int) -> bool:
    sign = np.float32(1 if dog[layer, y, x] > 0 else -1)
    for near in (layer, layer - 1, layer + 1):
        for row in range(y - 1, y + 2):
            for column in range(x - 1, x + 2):
                if sign * dog[near, row, column] > sign * dog[layer, y, x]:
                    return False
    return True


@kernel(reads(float32, 3), writes(float32, 2), writes(int64))
def find_extrema(dog: np.ndarray, found: np.ndarray, count: np.ndarray) -> None:
    """Fills rows of x, y, layer and contrast."""
    maybe = np.zeros(dog.shape[2], np.bool_)
    for layer in range(1, LAYERS + 1):
        for y in range(_BORDER, dog.shape[1] - _BORDER):
            above, row, below = dog[layer, y - 1], dog[layer, y], dog[layer, y + 1]
            for x in range(dog.shape[2] - 2):  # without a branch, so that it runs in vectors
                low = min(min(row[x], row[x + 2]), min(above[x + 1], below[x + 1]), np.float32(-_FAINT))
                high = max(max(row[x], row[x + 2]), max(above[x + 1], below[x + 1]), np.float32(_FAINT))
                maybe[x] = (row[x + 1] < low) | (row[x + 1] > high)
            for x in range(_BORDER, dog.shape[2] - _BORDER):
                if not maybe[x - 1] or not _is_extreme(dog, layer, y, x):
                    continue
                xx, yy = row[x - 1] + row[x + 1] - 2 * row[x], above[x] + below[x] - 2 * row[x]
                xy = (below[x + 1] - below[x - 1] - above[x + 1] + above[x - 1]) / 4
                det = xx * yy - xy * xy
                if det * (_EDGE + 1) ** 2 <= _EDGE * (xx + yy) ** 2 or count[0] == len(found):
                    continue
                dx, dy = (row[x + 1] - row[x - 1]) / 2, (below[x] - above[x]) / 2
                finer, coarser = dog[layer - 1, y, x], dog[layer + 1, y, x]
                bend, point = finer + coarser - 2 * row[x], found[count[0]]
                point[0] = x + min(max((xy * dy - yy * dx) / det, -1), 1)
                point[1] = y + min(max((xy * dx - xx * dy) / det, -1), 1)
                point[2] = layer + ((finer - coarser) / (2 * bend) if bend else 0)
                point[3] = abs(row[x])
                count[0] += 1


@cached_njit(fastmath=True)
def _sample(level: np.ndarray, x: float, y: float, across: float, down: float, patch: np.ndarray) -> None:
    """A square around (x, y), whose rows run along (across, down)."""
    middle, right, bottom = (len(patch) - 1) / 2, level.shape[1] - 1.001, level.shape[0] - 1.001
    for row in range(len(patch)):
        for column in range(len(patch)):
            u = min(max(x + (column - middle) * across - (row - middle) * down, 0), right)
            v = min(max(y + (column - middle) * down + (row - middle) * across, 0), bottom)
            left, top = np.uint32(u), np.uint32(v)
            upper = level[top, left] + (u - left) * (level[top, left + 1] - level[top, left])
            lower = level[top + 1, left] + (u - left) * (level[top + 1, left + 1] - level[top + 1, left])
            patch[row, column] = upper + (v - top) * (lower - upper)


@cached_njit(fastmath=True)
def _direction(patch: np.ndarray, votes: np.ndarray) -> float:
    votes[:] = 0
    for row in range(len(_WINDOW)):
        for column in range(len(_WINDOW)):
            dx = patch[row + 1, column + 2] - patch[row + 1, column]
            dy = patch[row + 2, column + 1] - patch[row, column + 1]
            place = (math.atan2(dy, dx) / (2 * np.pi) + 1) * _BINS
            weight, share = math.sqrt(dx * dx + dy * dy) * _WINDOW[row] * _WINDOW[column], place - int(place)
            votes[0, int(place) % _BINS] += weight * (1 - share)
            votes[0, (int(place) + 1) % _BINS] += weight * share
    for step in range(4):
        for at in range(_BINS):
            old = votes[step % 2]
            votes[1 - step % 2, at] = old[at - 1] + 2 * old[at] + old[at + 1 - _BINS]
    best = np.argmax(votes[0])
    before, after = votes[0, best - 1], votes[0, best + 1 - _BINS]
    return (best + (before - after) / (2 * (before + after - 2 * votes[0, best]) - 1e-6)) * 2 * np.pi / _BINS


@kernel(reads(float32, 3), reads(float32, 2), writes(float32), writes(float32, 4))
def describe(levels: np.ndarray, points: np.ndarray, angles: np.ndarray, cells: np.ndarray) -> None:
    """For each extremum its angle, and the gradients of 4 x 4 cells in 8 directions."""
    around = np.empty((len(_WINDOW) + 2, len(_WINDOW) + 2), np.float32)
    patch = np.empty((_SIDE + 2, _SIDE + 2), np.float32)
    votes, line = np.empty((2, _BINS)), np.empty((4, 8), np.float32)
    for number in range(len(points)):
        x, y, layer, _ = points[number]
        level, step = levels[round(layer)], 0.75 * SIGMA * 2 ** (layer / LAYERS)
        _sample(level, x, y, step, 0, around)
        angles[number] = angle = _direction(around, votes)
        _sample(level, x, y, step * math.cos(angle), step * math.sin(angle), patch)
        cells[number] = 0
        for row in range(_SIDE):
            line[:] = 0
            for column in range(_SIDE):
                dx = patch[row + 1, column + 2] - patch[row + 1, column]
                dy = patch[row + 2, column + 1] - patch[row, column + 1]
                least = np.float32(0.65) * math.sqrt(dx * dx + dy * dy)  # so only the two nearest directions count
                for cell in range(4):
                    for way in range(8):
                        along = dx * _DIRECTIONS[0, way] + dy * _DIRECTIONS[1, way] - least
                        line[cell, way] += _POOL[cell, column] * max(along, np.float32(0))
            for down in range(4):
                for cell in range(4):
                    for way in range(8):
                        cells[number, down, cell, way] += _POOL[down, row] * line[cell, way]
