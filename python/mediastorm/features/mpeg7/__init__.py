"""Three MPEG-7 descriptors of a picture, their distances, and the combined descriptor that photos are ranked by."""

from mediastorm.features.mpeg7.descriptors import DIMENSIONS, DTYPE, Descriptors, describe
from mediastorm.features.mpeg7.distance import (
    all_distances,
    color_layout_distance,
    distances,
    edge_histogram_distance,
    scalable_color_distance,
)
from mediastorm.features.mpeg7.euclidean import euclidean_form

__all__ = [
    "DIMENSIONS",
    "DTYPE",
    "Descriptors",
    "all_distances",
    "color_layout_distance",
    "describe",
    "distances",
    "edge_histogram_distance",
    "euclidean_form",
    "scalable_color_distance",
]
