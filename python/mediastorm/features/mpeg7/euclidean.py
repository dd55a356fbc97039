"""A form of the combined descriptor in which near in L2 means near in the ranking distance.

The ranking distance is a sum of absolute gaps and of three L2 norms. Around its usual size g between neighbours, a norm
x is about x^2 / 2g plus a constant. So is an absolute gap, with x^2 / (pi g) if gaps are normal with a mean size of g.
The sum of those squares is one squared L2 distance, and this form is its square root, value by value.
"""

import numpy as np

from mediastorm.features.mpeg7.descriptors import COLOR_COEFFICIENTS, DIMENSIONS, EDGE_CODES, LAYOUT_CODES
from mediastorm.features.mpeg7.distance import (
    COLOR_SCALE,
    EDGE_SCALE,
    LAYOUT_SCALE,
    POOLING,
    check_shape,
    edge_shares,
    layout_weights,
)

# Mean gaps between a photo and its ten nearest, among 6,884 photos of objects and groceries. Stored codebooks are
# learned on this form, so these numbers are part of the stored format.
_EDGE_GAPS = (0.067, 0.080, 0.047, 0.045, 0.083)  # of a region's share, for each edge type
_POOL_GAPS = np.repeat([1, 0.65, 2.1], [16, 13, 1])  # of the local, semi-global and global shares, relative to that
_COLOR_GAPS = np.array([25, 18, 20, 15, 11, 6, 7, 7, 11, 8, 8, 9, 11, 5, 6, 6] + [3] * 16)
_LAYOUT_GAPS = (20, 9, 10)


def _symmetric_root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(values)) @ vectors.T


# The 30 pooled shares of an edge type are linear in its 16 local ones, so 16 values keep their L2 distance.
_REGION_MIX = _symmetric_root((POOLING / _POOL_GAPS) @ POOLING.T).astype(np.float32)
_WEIGHTS = np.sqrt(
    np.concatenate(
        [
            np.repeat(_EDGE_GAPS, 16) ** -1 / (np.pi * EDGE_SCALE),
            1 / (np.pi * COLOR_SCALE * _COLOR_GAPS[:COLOR_COEFFICIENTS]),
            *(layout_weights(at, LAYOUT_CODES[at]) / (2 * LAYOUT_SCALE * _LAYOUT_GAPS[at]) for at in range(3)),
        ]
    )
).astype(np.float32)
_ROWS_AT_ONCE = 512


def euclidean_form(descriptors: np.ndarray) -> np.ndarray:
    """(n, 176) -> (n, 176) float32. It gives neither the ranking distance nor a bound: rank its candidates again."""
    check_shape(descriptors)
    form = np.empty((len(descriptors), DIMENSIONS), np.float32)
    for start in range(0, len(form), _ROWS_AT_ONCE):
        rows = form[start : start + _ROWS_AT_ONCE]
        rows[:] = descriptors[start : start + _ROWS_AT_ONCE]
        np.nan_to_num(rows, copy=False).clip(-255, 255, out=rows)  # As the ranking distance reads them.
        shares = edge_shares(rows[:, :EDGE_CODES]).astype(np.float32).reshape(-1, 16)
        rows[:, :EDGE_CODES] = (shares @ _REGION_MIX).reshape(-1, EDGE_CODES)
        rows *= _WEIGHTS
    return form
