"""The metric behind each ranking distance. For cosine that is the chord between unit vectors."""

import math

import numpy as np

from mediastorm.features.distances import euclidean_form

METRICS = ("l2", "cosine", "mpeg7")  # the inner product is none
EUCLIDEAN = ("l2", "cosine")


def metric_distances(metric: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(a, dim) and (b, dim) -> (a, b) float64."""
    if metric == "mpeg7":
        from mediastorm.features import mpeg7

        return mpeg7.all_distances(left, right).astype(np.float64)
    # Slower than a matrix product, but small distances keep their precision, and bounds are made of differences.
    from scipy.spatial.distance import cdist

    return cdist(euclidean_form(metric, left), euclidean_form(metric, right))


def metric_radius(metric: str, distance: float) -> float:
    """From a distance as it is reported."""
    return math.sqrt(2 * max(distance, 0)) if metric == "cosine" else max(distance, 0)
