"""The metric behind each ranking distance. For cosine that is the chord, and for Hamming its square root."""

import math

import numpy as np

from mediastorm.features.distances import euclidean_form

METRICS = ("l2", "cosine", "hamming", "mpeg7")  # the inner product is none
EUCLIDEAN = ("l2", "cosine", "hamming")

_OF_SQUARES = {"cosine": 0.5, "hamming": 1.0}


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
    return math.sqrt(max(distance, 0) / _OF_SQUARES[metric]) if metric in _OF_SQUARES else max(distance, 0)


def reported_distance(metric: str, radius: float) -> float:
    return radius**2 * _OF_SQUARES[metric] if metric in _OF_SQUARES else radius
