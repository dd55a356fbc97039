"""The standard distance of each descriptor, and the ranking distance between combined descriptors."""

import math
from collections.abc import Sequence

import numba
import numpy as np
from numpy import int32

from mediastorm.errors import UsageError
from mediastorm.methods.mpeg7.descriptors import COLOR_COEFFICIENTS, DIMENSIONS, EDGE_CODES, LAYOUT_CODES
from mediastorm.methods.mpeg7.pixels import compiled
from mediastorm.methods.mpeg7.tables import EDGE_GROUPS, EDGE_LEVELS, LAYOUT_WEIGHTS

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
    for at, query in enumerate(_expanded(queries)):
        _compare(query[None], _expanded(stored[at]), found[at : at + 1], 0)
    return found


def all_distances(queries: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """(q, 176) and (n, 176) -> (q, n) float32: the ranking distance of every pair."""
    found = np.empty((len(queries), len(stored)), np.float32)
    expanded = _expanded(queries)
    for start in range(0, len(stored), _ROWS_IN_CACHE):
        _compare(expanded, _expanded(stored[start : start + _ROWS_IN_CACHE]), found, start)
    return found


# For speed, descriptors are compared in an expanded form of 32-bit integers, whose sums are exact in any order:
# the 150 pooled edge shares times _EDGE_UNIT, the colour coefficients, then the layout codes. Each part
# is padded with zeros to fill whole vector registers.
_EDGE_UNIT = 16_000_000
_COLOR_AT, _LAYOUT_AT, _CHANNEL_WIDTH, _EXPANDED = 160, 192, 32, 288
_ROWS_IN_CACHE = 256
_SIXTEENTHS = np.rint(EDGE_LEVELS * (_EDGE_UNIT // 16)).astype(int32)
_WEIGHTS = np.array([layout_weights(channel, _CHANNEL_WIDTH) for channel in range(3)], int32)
# Numba has no float16, so values are looked up by their bits. The clip keeps a vector that is no descriptor harmless.
_WHOLE_OF_HALF = np.nan_to_num(np.arange(2**16, dtype=np.uint16).view(np.float16)).clip(-255, 255).astype(np.int16)


def _expanded(descriptors: np.ndarray) -> np.ndarray:
    if descriptors.ndim != 2 or descriptors.shape[1] != DIMENSIONS:
        raise UsageError(f"the descriptors have shape {descriptors.shape}; each must have {DIMENSIONS} values")
    bits = np.ascontiguousarray(descriptors, np.float16).view(np.uint16)
    bits.flags.writeable = False  # Of our view only. Otherwise numba compiles once for each kind of array.
    expanded = np.zeros((len(bits), _EXPANDED), int32)
    _expand(bits, _WHOLE_OF_HALF, expanded)
    return expanded


@compiled
def _expand(bits: np.ndarray, whole: np.ndarray, expanded: np.ndarray) -> None:
    for row in range(len(bits)):
        given, out = bits[row], expanded[row]
        for kind in range(5):
            total = 0
            for region in range(16):
                share = _SIXTEENTHS[kind, max(0, min(7, whole[given[5 * region + kind]]))]
                out[32 * kind + region] = 16 * share
                total += share
            for group in range(len(EDGE_GROUPS)):
                pooled = 0
                for member in range(4):
                    pooled += out[32 * kind + EDGE_GROUPS[group, member]]
                out[32 * kind + 16 + group] = pooled >> 2
            out[32 * kind + 29] = 5 * total
        for at in range(COLOR_COEFFICIENTS):
            out[_COLOR_AT + at] = whole[given[EDGE_CODES + at]]
        start = EDGE_CODES + COLOR_COEFFICIENTS
        for channel in range(3):
            for at in range(LAYOUT_CODES[channel]):
                out[_LAYOUT_AT + _CHANNEL_WIDTH * channel + at] = whole[given[start + at]]
            start += LAYOUT_CODES[channel]


@compiled
def _compare(queries: np.ndarray, stored: np.ndarray, found: np.ndarray, first_column: int) -> None:
    for query in range(len(queries)):
        one = queries[query]
        for row in range(len(stored)):
            other = stored[row]
            layout = 0.0
            for channel in range(3):
                squares = int32(0)
                for at in range(_CHANNEL_WIDTH):
                    place = _LAYOUT_AT + _CHANNEL_WIDTH * channel + at
                    gap = int32(one[place] - other[place])
                    squares = int32(squares + _WEIGHTS[channel, at] * gap * gap)
                layout += math.sqrt(squares)
            found[query, first_column + row] = (
                _l1(one, other, 0, _COLOR_AT) * (1 / (_EDGE_UNIT * EDGE_SCALE))
                + _l1(one, other, _COLOR_AT, COLOR_COEFFICIENTS) * (1 / COLOR_SCALE)
                + layout * (1 / LAYOUT_SCALE)
            )


@numba.njit(inline="always")
def _l1(one: np.ndarray, other: np.ndarray, start: int, length: int) -> int32:
    total = int32(0)
    for at in range(length):
        total = int32(total + abs(int32(one[start + at] - other[start + at])))
    return total
