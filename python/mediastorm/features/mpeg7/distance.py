"""The standard distance of each descriptor, and the ranking distance between combined descriptors."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import int32

from mediastorm.errors import UsageError
from mediastorm.features.mpeg7.descriptors import COLOR_COEFFICIENTS, DIMENSIONS, EDGE_CODES, LAYOUT_CODES
from mediastorm.features.mpeg7.pixels import compiled
from mediastorm.features.mpeg7.tables import EDGE_GROUPS, EDGE_LEVELS, LAYOUT_WEIGHTS

# Typical distances between unrelated photos. Dividing by them gives the three parts an equal say.
EDGE_SCALE, COLOR_SCALE, LAYOUT_SCALE = 15, 530, 85

# (16 regions, 30): the share of each region in the 16 local, 13 semi-global and one global histogram.
POOLING = np.column_stack(
    [np.eye(16), *(np.isin(np.arange(16), group) / 4 for group in EDGE_GROUPS), np.full(16, 5 / 16)]
)


def layout_weights(channel: int, length: int) -> np.ndarray:
    return np.concatenate([LAYOUT_WEIGHTS[channel], np.ones(61, int)])[:length]


def edge_shares(codes: np.ndarray) -> np.ndarray:
    """(..., 80) codes -> (..., 5 edge types, 16 regions): the share of blocks that each stands for."""
    by_type = codes.reshape(*codes.shape[:-1], 16, 5).swapaxes(-1, -2)
    return EDGE_LEVELS[np.arange(5)[:, None], by_type.astype(int).clip(0, 7)]


def edge_histogram_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """L1 over the local, semi-global and global histograms of (..., 80) codes. The arguments broadcast."""
    return np.abs((edge_shares(first) - edge_shares(second)) @ POOLING).sum(axis=(-1, -2))


def scalable_color_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """L1 over (..., K) coefficients. The arguments broadcast."""
    return np.abs(np.subtract(first, second, dtype=float)).sum(axis=-1)


def color_layout_distance(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    """The sum of a weighted L2 over each of Y, Cb and Cr, given as three (..., length) arrays that broadcast."""
    squares = [np.subtract(one, other, dtype=float) ** 2 for one, other in zip(first, second, strict=True)]
    return np.sum([np.sqrt(part @ layout_weights(at, part.shape[-1])) for at, part in enumerate(squares)], axis=0)


def distances(queries: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """(q, 176) and (q, c, 176) -> (q, c) float32: the ranking distance from each query to its own candidates.

    It is d_edge / 15 + d_colour / 530 + d_layout / 85, a metric, and equal to that of `all_distances` to the last bit.
    """
    if stored.ndim != 3 or len(stored) != len(queries):
        raise UsageError(f"the candidates have shape {stored.shape}; give ({len(queries)}, c, {DIMENSIONS})")
    found = np.empty(stored.shape[:2], np.float32)
    expanded = _expanded(queries)
    for query in range(len(queries)):
        _compare(expanded, query, _expanded(stored[query]), found[query])
    return found


def all_distances(queries: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """(q, 176) and (n, 176) -> (q, n) float32: the ranking distance of every pair."""
    found = np.empty((len(queries), len(stored)), np.float32)
    expanded = _expanded(queries)
    for start in range(0, len(stored), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        chunk = _expanded(stored[rows])
        for query in range(len(queries)):
            _compare(expanded, query, chunk, found[query, rows])
    return found


# For speed, descriptors are compared in an expanded form of 32-bit integers, whose sums are exact in any order: the 150
# pooled edge shares times _EDGE_UNIT, then the other 96 values. A descriptor is a column, so that loops over
# descriptors vectorise.
_EDGE_UNIT = 16_000_000
_POOLS = POOLING.shape[1]
_COLOR_AT = 5 * _POOLS
_LAYOUT_AT = _COLOR_AT + COLOR_COEFFICIENTS
_EXPANDED = _LAYOUT_AT + sum(LAYOUT_CODES)
_ROWS_IN_CACHE = 448  # No power of two, whose columns would all fall into the same few lines of the cache.
_SIXTEENTHS = np.rint(EDGE_LEVELS * (_EDGE_UNIT // 16)).astype(int32)
# Numba has no float16, so values are looked up by their bits. The clip keeps a vector that is no descriptor harmless.
_WHOLE_OF_HALF = np.nan_to_num(np.arange(2**16, dtype=np.uint16).view(np.float16)).clip(-255, 255).astype(np.int16)


def check_shape(descriptors: np.ndarray) -> None:
    if descriptors.ndim != 2 or descriptors.shape[1] != DIMENSIONS:
        raise UsageError(f"the descriptors have shape {descriptors.shape}; each must have {DIMENSIONS} values")


def _expanded(descriptors: np.ndarray) -> np.ndarray:
    check_shape(descriptors)
    bits = np.ascontiguousarray(descriptors, np.float16).view(np.uint16)
    bits.flags.writeable = False  # Of our view only. Otherwise numba compiles once for each kind of array.
    expanded = np.zeros((_EXPANDED, len(bits)), int32)
    _expand(bits, _WHOLE_OF_HALF, expanded)
    return expanded


@compiled
def _expand(bits: np.ndarray, whole: np.ndarray, out: np.ndarray) -> None:
    count = len(bits)
    for kind in range(5):
        first = _POOLS * kind
        for region in range(16):
            for row in range(count):
                share = _SIXTEENTHS[kind, max(0, min(7, whole[bits[row, 5 * region + kind]]))]
                out[first + region, row] = 16 * share
                out[first + _POOLS - 1, row] += 5 * share
        for group in range(len(EDGE_GROUPS)):
            for member in range(4):
                local = first + EDGE_GROUPS[group, member]
                for row in range(count):
                    out[first + 16 + group, row] += out[local, row] >> 2
    for at in range(DIMENSIONS - EDGE_CODES):
        for row in range(count):
            out[_COLOR_AT + at, row] = whole[bits[row, EDGE_CODES + at]]


@compiled
def _compare(queries: np.ndarray, query: int, stored: np.ndarray, found: np.ndarray) -> None:
    count = stored.shape[1]
    sums = np.zeros((5, count), int32)  # edges, colours, and the squares of Y, Cb and Cr
    for at in range(_LAYOUT_AT):
        value, part = queries[at, query], int(at >= _COLOR_AT)
        for row in range(count):
            sums[part, row] += int32(max(value, stored[at, row]) - min(value, stored[at, row]))
    at = _LAYOUT_AT
    for channel in range(3):
        for code in range(LAYOUT_CODES[channel]):
            weight = int32(LAYOUT_WEIGHTS[channel, code] if code < 3 else 1)
            value = queries[at, query]
            for row in range(count):
                sums[2 + channel, row] += int32(weight * (value - stored[at, row]) * (value - stored[at, row]))
            at += 1
    for row in range(count):
        layout = math.sqrt(sums[2, row]) + math.sqrt(sums[3, row]) + math.sqrt(sums[4, row])
        found[row] = sums[0, row] / (_EDGE_UNIT * EDGE_SCALE) + sums[1, row] / COLOR_SCALE + layout / LAYOUT_SCALE
