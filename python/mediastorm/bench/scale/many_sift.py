"""A hundred million SIFT vectors, made as they are needed from an eighth as many stored ones."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mediastorm.bench.datasets import Dataset, photo_folder
from mediastorm.bench.photo_vectors import vectors_of_folder
from mediastorm.features.sift import DIMENSIONS
from mediastorm.progress import Report

_SCALES = (0.6, 0.75, 0.9, 1.1)
_CONTRAST = 0.01  # a quarter of OpenCV's default, for half as many points again
_QUERIES = 100_000


def _forms() -> np.ndarray:
    """A descriptor is 4 x 4 cells of 8 directions. These permutations turn it by right angles, and mirror it."""
    plain = np.arange(DIMENSIONS).reshape(4, 4, 8)
    mirrored = plain[::-1, :, -np.arange(8)]
    turned = (np.roll(np.rot90(one, turns), 2 * turns, axis=2) for one in (plain, mirrored) for turns in range(4))
    return np.array([one.ravel() for one in turned])


class TurnedVectors:
    """Behaves as an array with eight rows for each stored one. Rows past its end repeat it."""

    dtype, _FORMS = np.dtype(np.uint8), _forms()

    def __init__(self, stored: np.ndarray) -> None:
        self._stored, self.shape = stored, (len(self._FORMS) * len(stored), DIMENSIONS)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        turn, row = np.divmod(np.ravel(rows), len(self._stored))
        vectors, forms = np.asarray(self._stored.take(row, axis=0)), (turn + row) % len(self._FORMS)
        for form in range(1, len(self._FORMS)):
            own = np.flatnonzero(forms == form)
            vectors[own] = vectors.take(own, axis=0).take(self._FORMS[form], axis=1)
        return vectors.reshape(*np.shape(rows), DIMENSIONS)

    def take(self, rows: np.ndarray, **_: Any) -> np.ndarray:
        return self[rows]


def load_many(data: Path, count: int, report: Report) -> Dataset:
    stored, queries = vectors_of_folder("sift4", _at_four_scales, photo_folder(data), -(-count // 8), _QUERIES, report)
    base: Any = TurnedVectors(stored)
    return Dataset("SIFT", base, queries, "l2")


def _at_four_scales(path: Path) -> np.ndarray:
    grey, sift = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), cv2.SIFT.create(contrastThreshold=_CONTRAST)
    sizes = () if grey is None or min(grey.shape) < 16 else (cv2.resize(grey, None, fx=by, fy=by) for by in _SCALES)
    found = (sift.detectAndCompute(size, None)[1] for size in sizes)
    return np.concatenate([np.empty((0, DIMENSIONS)), *(one for one in found if one is not None)]).astype(np.uint8)
