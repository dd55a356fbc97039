"""The cheap part of the MPEG-7 ranking distance. Where colours alone exceed a radius, edges need not be compared."""

import math
from typing import Any

import numpy as np
from numba import types

from mediastorm.features.mpeg7.descriptors import COLOR_COEFFICIENTS, EDGE_CODES, LAYOUT_CODES
from mediastorm.features.mpeg7.distance import _WHOLE_OF_HALF, COLOR_SCALE, LAYOUT_SCALE, layout_weights
from mediastorm.jit import kernel, reads, writes

_ENDS = np.cumsum([EDGE_CODES + COLOR_COEFFICIENTS, *LAYOUT_CODES])
_WEIGHTS = np.concatenate([np.zeros(_ENDS[0], int), *map(layout_weights, range(3), LAYOUT_CODES)]).astype(np.int64)


def whole_numbers(query: np.ndarray) -> np.ndarray:
    """A query as the distance reads it."""
    return _WHOLE_OF_HALF[query.astype(np.float16).view(np.uint16)]


def may_be_within(own: np.ndarray, descriptors: np.ndarray, rows: np.ndarray, radius: float) -> np.ndarray:
    """For each of these rows of float16 descriptors: False only if it is surely further from `own` whole numbers."""
    found = np.empty(len(rows), bool)
    _compare(own, descriptors.view(np.uint16), rows, _WHOLE_OF_HALF, radius * (1 + 1e-6), found)
    return found


@kernel(
    *(reads(types.int16), reads(types.uint16, 2), reads(types.int64), reads(types.int16)),
    *(types.float64, writes(types.boolean)),
)
def _compare(query: Any, bits: Any, rows: Any, whole: Any, radius: float, found: Any) -> None:
    # The rows are scattered. A first pass of loads that wait for nothing has memory fetch many at once.
    for place in range(len(rows)):
        row = rows[place]
        found[place] = (bits[row, 80] ^ bits[row, 111] ^ bits[row, 143] ^ bits[row, 175]) == 0
    for place in range(len(rows)):
        stored, colour = bits[rows[place]], 0
        for value in range(EDGE_CODES, EDGE_CODES + COLOR_COEFFICIENTS):
            colour += abs(np.int64(query[value]) - whole[stored[value]])
        distance = colour / COLOR_SCALE
        for channel in range(3):
            if distance <= radius:
                squares = 0
                for at in range(np.uint64(_ENDS[channel]), np.uint64(_ENDS[channel + 1])):
                    gap = np.int64(query[at]) - whole[stored[at]]
                    squares += _WEIGHTS[at] * gap * gap
                distance += math.sqrt(squares) / LAYOUT_SCALE
        found[place] = distance <= radius
