"""The inner loops of the search by points."""

from typing import Any

import numpy as np
from numba import bool_, float32, int32, int64, uint8, uint32, uint64
from numba.extending import intrinsic

from mediastorm.jit import kernel, reads, writes

_FLIPPED_BITS = 4


def _count_ones(_: Any, bits: Any) -> Any:
    return int64(uint64), lambda _context, builder, _signature, values: builder.ctpop(values[0])


_ones: Any = intrinsic(_count_ones)


@kernel(
    *(reads(uint64), reads(uint8, 2), int64, reads(uint32), reads(uint64), reads(uint32), reads(int32)),
    *(reads(bool_), writes(uint8, 2), writes(int32, 2), writes(uint32, 2)),
)
def find_nearest(
    asked: np.ndarray,
    doubts: np.ndarray,
    bits: int,
    starts: np.ndarray,
    signatures: np.ndarray,
    places: np.ndarray,
    owners: np.ndarray,
    allowed: np.ndarray,
    best_distances: np.ndarray,
    best_owners: np.ndarray,
    best_places: np.ndarray,
) -> None:
    """Improve each point's nearest from its own list, and from those that it reaches by flipping its weakest bits."""
    keys = np.empty(2**_FLIPPED_BITS, np.uint64)
    for point in range(len(asked)):
        signature, distances, count = asked[point], best_distances[point], 1
        keys[0] = signature >> np.uint64(64 - bits)
        for bit in doubts[point]:
            if bit < bits and count < len(keys):
                for at in range(count):
                    keys[count + at] = keys[at] ^ np.uint64(1 << (bits - 1 - bit))
                count *= 2
        for key in keys:
            worst = distances[-1]
            for row in range(np.uint64(starts[key]), np.uint64(starts[key + np.uint64(1)])):
                distance = _ones(signatures[row] ^ signature)
                if distance >= worst or not allowed[owners[row]]:
                    continue
                at = len(distances) - 1
                while at and distances[at - 1] > distance:
                    distances[at], best_owners[point, at] = distances[at - 1], best_owners[point, at - 1]
                    best_places[point, at] = best_places[point, at - 1]
                    at -= 1
                distances[at], best_owners[point, at], best_places[point, at] = distance, owners[row], places[row]
                worst = distances[-1]


@kernel(reads(uint64), reads(uint64), writes(uint8, 2))
def measure_all(first: np.ndarray, second: np.ndarray, distances: np.ndarray) -> None:
    for one in range(len(first)):
        for other in range(len(second)):
            distances[one, other] = _ones(first[one] ^ second[other])


@kernel(reads(int64), reads(float32, 2), reads(float32), writes(float32), writes(int64))
def find_consensus(
    starts: np.ndarray, pairs: np.ndarray, weights: np.ndarray, scores: np.ndarray, seeds: np.ndarray
) -> None:
    """In each group of matches, the one whose turn, scale and shift the most weight agrees with.

    A pair is x and y in the reference, x and y in the query, and the turn and scale as a complex number. A group is in
    order of the query's points, each of which counts once.
    """
    for group in range(len(scores)):
        first, stop = starts[group], starts[group + 1]
        scores[group] = 0
        for seed in range(first, stop, 1 + (stop - first) // 48):
            x, y, u, v, real, imaginary = pairs[seed]
            power, total, count, last = real * real + imaginary * imaginary, 0.0, 0, -1.0
            for other in range(first, stop):
                pair = pairs[other]
                if (pair[4] - real) ** 2 + (pair[5] - imaginary) ** 2 > 0.2 * power or pair[2] == last:
                    continue
                across = real * (pair[0] - x) - imaginary * (pair[1] - y)
                down = imaginary * (pair[0] - x) + real * (pair[1] - y)
                reach = across * across + down * down
                miss = (pair[2] - u - across) ** 2 + (pair[3] - v - down) ** 2
                if other == seed or (reach > 0.0004 * power and miss < 0.04 * reach):
                    total, count, last = total + weights[other], count + 1, pair[2]
            if count >= 3 and total > scores[group]:
                scores[group], seeds[group] = total, seed


@kernel(reads(uint64), int64, writes(uint32))
def count_lists(signatures: np.ndarray, bits: int, sizes: np.ndarray) -> None:
    for signature in signatures:
        sizes[signature >> np.uint64(64 - bits)] += 1


@kernel(
    reads(uint64), reads(uint32), reads(int32), int64, writes(uint32), writes(uint64), writes(uint32), writes(int32)
)
def fill_lists(
    signatures: np.ndarray,
    places: np.ndarray,
    owners: np.ndarray,
    bits: int,
    free: np.ndarray,
    listed_signatures: np.ndarray,
    listed_places: np.ndarray,
    listed_owners: np.ndarray,
) -> None:
    for row in range(len(signatures)):
        key = signatures[row] >> np.uint64(64 - bits)
        at, free[key] = free[key], free[key] + 1
        listed_signatures[at], listed_places[at], listed_owners[at] = signatures[row], places[row], owners[row]
