"""Cut a picture into overlapping tiles."""

import itertools
from typing import NamedTuple

import numpy as np

# Tiles start on this grid, so the first levels of a tile's image pyramid sample the same pixels as the frame's.
_GRID = 8


class Tile(NamedTuple):
    """Where a tile's pixels begin in the frame, and its core. The cores of all tiles divide the frame exactly."""

    left: int
    top: int
    core: tuple[int, int, int, int]  # left, top, right, bottom, in the frame

    def owns(self, points: np.ndarray) -> np.ndarray:
        """Which of these (n, 2) places in the frame lie in the core. Pixel centres are whole numbers."""
        return ((points + 0.5 >= self.core[:2]) & (points + 0.5 < self.core[2:])).all(axis=1)


def cut_tiles(pixels: np.ndarray, across: int, down: int, overlap: int) -> list[tuple[Tile, np.ndarray]]:
    """Row by row. Each reaches `overlap` pixels or a few more past its core. A tiny picture gives some empty ones."""
    tiles = []
    for (top, bottom), (left, right) in itertools.product(
        _spans(pixels.shape[0], down), _spans(pixels.shape[1], across)
    ):
        x, y = (max(0, start - overlap) // _GRID * _GRID for start in (left, top))
        tiles.append((Tile(x, y, (left, top, right, bottom)), pixels[y : bottom + overlap, x : right + overlap]))
    return tiles


def _spans(length: int, count: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise(length * part // count for part in range(count + 1)))
