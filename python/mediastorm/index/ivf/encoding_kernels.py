"""Compiled loops that turn floats into 8-bit codes."""

import math
from typing import Any

import numpy as np
from numba import njit, types

from mediastorm.jit import kernel, reads, writes

PLAIN, FOLDED, EXCESS = range(3)  # what a projection makes of the length of the rest

_f32, _f64 = types.float32, types.float64
_FARTHEST = 1e9  # in a projection's units. The squares of such values stay within float32.


@njit(inline="always")
def _inverse_length(vector: Any) -> float:
    squares = 0.0
    for dimension in range(len(vector)):
        squares += float(np.float64(vector[dimension]) ** 2)
    return 1.0 / math.sqrt(squares) if squares else 0.0


@kernel(reads(_f32, 2), types.boolean, reads(_f64), _f64, writes(types.uint8, 2))
def quantise(vectors: Any, normalise: bool, centre: Any, step: float, codes: Any) -> None:
    for row in range(len(vectors)):
        vector, inverse = vectors[row], 1.0 / step
        scale = _inverse_length(vector) if normalise else 1.0
        for dimension in range(len(vector)):
            value = (vector[dimension] * scale - centre[dimension]) * inverse + 128.5
            codes[row, dimension] = np.int32(min(max(value, 0.0), 255.0))


@kernel(reads(_f32, 2), reads(_f64), _f64, writes(types.int8, 2), writes(_f64, 2))
def quantise_directions(queries: Any, centre: Any, step: float, codes: Any, lines: Any) -> None:
    """For the inner product, where a query's length does not change its order.

    A row that scores s has a distance of at least lines[0] + lines[1] * s, which allows for rounding noise.
    """
    for row in range(len(queries)):
        query, largest, at_centre, total, squares = queries[row], 0.0, 0.0, 0.0, 0.0
        for dimension in range(len(query)):
            largest = max(largest, abs(float(query[dimension])))
            at_centre += query[dimension] * centre[dimension]
        own_step = (largest or 1.0) / 127
        for dimension in range(len(query)):
            codes[row, dimension] = value = np.rint(query[dimension] / own_step)
            total, squares = total + value, squares + value * value
        noise = 4 * math.sqrt((squares + len(query) * 64**2) / 12)
        lines[row, 0], lines[row, 1] = (128 * total - noise) * step * own_step - at_centre, step * own_step / 2


@kernel(
    reads(_f32, 2), types.boolean, reads(_f64), _f64, reads(_f32, 2), _f64, types.int64, writes(_f32, 2), writes(_f32)
)
def project(
    vectors: Any, normalise: bool, origin: Any, unit: float, basis: Any, cap: float, last: int, out: Any, rests: Any
) -> None:
    """See `Projection`. The basis has an even number of rows, of which the last is zero."""
    centred, squares = np.zeros((4, vectors.shape[1]), np.float32), np.zeros(4, np.float32)
    a, b, c, d = centred[0], centred[1], centred[2], centred[3]
    for first in range(0, len(vectors), 4):
        count = min(4, len(vectors) - first)
        for row in range(count):
            vector, own, inverse, total = vectors[first + row], centred[row], 1.0 / unit, np.float32(0)
            scale = _inverse_length(vector) if normalise else 1.0
            for at in range(len(vector)):
                own[at] = min(max((vector[at] * scale - origin[at]) * inverse, -_FARTHEST), _FARTHEST)
            for at in range(len(vector)):
                total += own[at] * own[at]
            squares[row] = total
        for axis in range(0, len(basis), 2):
            one, two = basis[axis], basis[axis + 1]
            a1 = a2 = b1 = b2 = c1 = c2 = d1 = d2 = np.float32(0)
            if count == 1:
                for at in range(len(one)):
                    a1, a2 = a1 + a[at] * one[at], a2 + a[at] * two[at]
            else:
                for at in range(len(one)):
                    x, y = one[at], two[at]
                    a1, a2, b1, b2 = a1 + a[at] * x, a2 + a[at] * y, b1 + b[at] * x, b2 + b[at] * y
                    c1, c2, d1, d2 = c1 + c[at] * x, c2 + c[at] * y, d1 + d[at] * x, d2 + d[at] * y
            ones, twos = (a1, b1, c1, d1), (a2, b2, c2, d2)
            for row in range(count):
                out[first + row, axis], out[first + row, axis + 1] = ones[row], twos[row]
        for row in range(count):
            left = squares[row]
            for axis in range(len(basis)):
                left -= out[first + row, axis] * out[first + row, axis]
            rests[first + row] = rest = math.sqrt(max(left, 0.0))
            if last != PLAIN:
                rest = max(0.0, min(rest, 2 * cap - rest) if last == FOLDED else 2 * (rest - cap))
            out[first + row, len(basis) - 1] = rest
