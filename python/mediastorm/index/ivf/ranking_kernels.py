"""The compiled loop that ranks a scan's candidates by their true distances, and reads no more of them than it must."""

import math
from typing import Any

import numpy as np
from numba import carray, njit, types

from mediastorm.index.ivf.kernels import NO_SCORE
from mediastorm.index.ivf.simd import pointer, prefetch
from mediastorm.jit import kernel, reads, writes

# The columns of `sources`, which are in order of NUMBER. Vectors are read from FILE at OFFSET, unless that is -1.
NUMBER, ADDRESS, FILE, OFFSET = range(4)
METRICS = ("l2", "cosine", "ip")

_L2, _COSINE, _IP = range(3)
_f32, _f64, _i32, _i64 = types.float32, types.float64, types.int32, types.int64
_pread: Any = types.ExternalFunction("pread", _i64(_i32, _i64, _i64, _i64))
_MATH = {"reassoc", "contract"}
_AHEAD = 2  # candidates that are on their way from memory
_LEAST_GAPS = 11  # to know their spread


@njit(fastmath=_MATH)
def _products(query: Any, vector: Any) -> Any:
    product = squares = 0.0
    for at in range(len(query)):
        product += float(np.float64(query[at]) * np.float64(vector[at]))
        squares += float(np.float64(vector[at]) * np.float64(vector[at]))
    return product, squares


@njit(fastmath=_MATH)
def _squared_distance(query: Any, vector: Any, scale: float) -> float:
    squares = 0.0
    for at in range(len(query)):
        squares += float((np.float64(vector[at]) * scale - np.float64(query[at])) ** 2)
    return squares


@njit(inline="always")
def _measure(metric: int, query: Any, query_squares: float, vector: Any) -> float:
    """As `to_candidates`, but squared under l2."""
    if metric == _L2:
        return _squared_distance(query, vector, 1.0)
    product, squares = _products(query, vector)
    if metric == _IP:
        return 0.0 - product
    distance = 1 - product / math.sqrt(squares * query_squares)
    if distance > 1e-3:
        return distance
    ratio = 1.0 if abs(query_squares - squares) < 1e-14 * squares else math.sqrt(query_squares / squares)
    return _squared_distance(query, vector, ratio) / query_squares / 2


@njit(inline="always")
def _widen(address: int, itemsize: int, vector: Any) -> None:
    """From uint8 or float16. Numba has no float16, so its bits are moved into place and its exponent corrected."""
    if itemsize == 1:
        narrow = carray(pointer(address), len(vector), np.uint8)
        for at in range(len(vector)):
            vector[at] = narrow[at]
    else:
        halves, bits = carray(pointer(address), len(vector), np.uint16), vector.view(np.uint32)
        for at in range(len(vector)):
            bits[at] = np.uint32(halves[at] & 0x7FFF) << 13 | np.uint32(halves[at] & 0x8000) << 16
        for at in range(len(vector)):
            vector[at] *= np.float32(2.0**112)


@njit(inline="always")
def _locate(sources: Any, name: int, size: int) -> Any:
    """The source of a row, and where its vector begins there."""
    low, count = 0, len(sources)
    while count > 1:
        half = count // 2
        low, count = low + half * (sources[low + half, NUMBER] <= name >> 32), count - half
    return low, (name & 0xFFFFFFFF) * size


@kernel(
    *(reads(_i64, 2), _i64, _i64, _f64, _f64),
    *(reads(_f32, 2), reads(types.int8, 2), reads(_f64, 2), reads(_i32, 2), reads(_i64, 2)),
    *(writes(_i64, 2), writes(_f64, 2), writes(_i64)),
)
def rank(
    sources: Any,
    itemsize: int,
    metric: int,
    step: float,
    caution: float,
    queries: Any,
    codes: Any,
    lines: Any,
    scores: Any,
    names: Any,
    found: Any,
    distances: Any,
    measured: Any,
) -> None:
    """Measure each query's candidates in the order of their scores, until no later one can be among the nearest.

    A score bounds a distance, but only loosely if the codes leave dimensions out. The candidates so far then show what
    those add, and a query ends when the next is `caution` deviations too far, or fewer if its nearest have long stayed
    as they are. `measured` gets the number of candidates, or -1 if they ran out too soon.
    """
    dim, last, size = queries.shape[1], found.shape[1] - 1, queries.shape[1] * itemsize
    staged, wide = np.empty(dim, np.float32), np.empty(dim, np.float32)
    for row in range(len(queries)):
        query, best, nearest, own = queries[row], distances[row], found[row], names[row]
        best[:], nearest[:] = np.inf, -1
        query_squares, changed, asked, count = _products(query, query)[1], 0, 0, -1
        kth = 0.0
        mean = squares = 0.0  # of the gaps between true distances and those of codes, by Welford's method
        # What a scan leaves out, less the 1/6 that rounding both ends adds to each dimension's square.
        shift = -codes.shape[1] / 6
        for code in codes[row]:
            shift += np.int32(code) * (np.int32(code) + 256)
        for place in range(len(own) + 1):
            score = scores[row, min(place, len(own) - 1)]
            if metric == _IP:
                least = lines[row, 0] + lines[row, 1] * score if score > -NO_SCORE else -np.inf  # or it was clipped
                least *= step * math.sqrt(query_squares) if caution else 1.0
            else:  # Rounding adds noise of deviation 0.41 to the root. Clipping only makes it shorter.
                least = (max(math.sqrt(max(score + shift, 0.0)) - 1.5, 0.0) * step) ** 2 / (1 + (metric == _COSINE))
            is_sure = (place < len(own) and own[place] < 0) or (least >= best[last] and not (caution and metric == _IP))
            if caution and place > max(last, _LEAST_GAPS) and not is_sure:
                # Another scan costs far more than another row.
                deviations = caution - min(math.log(place / changed), 1.0) - 0.7 * (place == len(own))
                spread = math.sqrt(squares / (place - 2))
                # Where the codes hardly differ, very many rows each have a small chance.
                is_sure = least + mean - deviations * spread >= best[last] and least - kth > 0.3 * caution * spread
            kth = least if place == last else kth
            if is_sure:
                count = place
                break
            if place == len(own):
                break
            while asked < min(place + 1 + _AHEAD, len(own)) and own[asked] >= 0:
                source, start = _locate(sources, own[asked], size)
                for line in range(0, size if sources[source, FILE] < 0 else 0, 64):
                    prefetch(sources[source, ADDRESS] + start + line)
                asked += 1
            source, start = _locate(sources, own[place], size)
            address, file = sources[source, ADDRESS] + start, np.int32(sources[source, FILE])
            if file >= 0 and _pread(file, np.int64(staged.ctypes.data), size, sources[source, OFFSET] + start) == size:
                address = np.int64(staged.ctypes.data)
            if itemsize < 4:
                _widen(address, itemsize, wide)
                address = np.int64(wide.ctypes.data)
            distance = _measure(metric, query, query_squares, carray(pointer(address), dim, np.float32))
            if caution and place:  # the first is often the query itself, which has no gap
                change = distance - least - mean
                mean += change / place
                squares += change * (distance - least - mean)
            if distance < best[last]:
                at, changed = last, place + 1
                while at and best[at - 1] > distance:
                    best[at], nearest[at] = best[at - 1], nearest[at - 1]
                    at -= 1
                best[at], nearest[at] = distance, own[place]
        measured[row] = count
        for at in range(last + 1 if metric == _L2 else 0):
            best[at] = math.sqrt(best[at])
    staged[0] = wide[0] = 0  # or Numba may free them while only their addresses are in use
