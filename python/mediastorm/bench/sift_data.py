"""Real SIFT vectors for benchmarks."""

from pathlib import Path

import cv2
import numpy as np

from mediastorm.bench.photo_vectors import Report, silent, vectors_of_folder
from mediastorm.features.sift import DIMENSIONS, sift_features


def sift_of_folder(
    folder: Path, base_count: int, query_count: int = 10_000, report: Report = silent
) -> tuple[np.ndarray, np.ndarray]:
    """(base, queries), each (n, 128) uint8, read-only and memory-mapped. See `vectors_of_folder` for the rules."""
    return vectors_of_folder("sift1", _sift_of_photo, folder, base_count, query_count, report)


def _sift_of_photo(path: Path) -> np.ndarray:
    grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    return np.empty((0, DIMENSIONS), np.uint8) if grey is None else sift_features(grey)[0]
