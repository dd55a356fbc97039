"""SIFT points and their descriptors, by OpenCV."""

import cv2
import numpy as np

DIMENSIONS = 128


def sift_features(rgb_or_grey: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """(rows, cols[, 3]) uint8 -> vectors (n, 128) uint8 and points (n, 4) float32: x, y, size, angle in degrees.

    The strongest points come first, and at most `most` are kept. A flat picture has none.
    """
    grey = cv2.cvtColor(rgb_or_grey, cv2.COLOR_RGB2GRAY) if rgb_or_grey.ndim == 3 else rgb_or_grey
    found, vectors = cv2.SIFT.create(nfeatures=most or 0).detectAndCompute(grey, None)
    if not found:
        return np.empty((0, DIMENSIONS), np.uint8), np.empty((0, 4), np.float32)
    table = np.array([(*point.pt, point.size, point.angle, -point.response) for point in found], np.float32)
    # OpenCV keeps every point that ties with the last, and promises no order.
    strongest = np.lexsort(table.T)[:most]
    return vectors[strongest].astype(np.uint8), table[strongest, :4]
