"""Each source's chain: predict its next bin, draw from that belief, and learn from what is observed."""

import numpy as np

from mediastorm.jit import cached_njit
from mediastorm.shed.algorithm.model import LEVELS


@cached_njit(error_model="numpy")
def predict(belief: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """(sources, bins) beliefs, one step on. `moves` (sources, bins, bins) has rows that sum to one."""
    ahead = np.zeros_like(belief)
    for source in range(belief.shape[0]):
        for origin in range(belief.shape[1]):
            weight = belief[source, origin]
            if weight > 1e-12:
                for target in range(belief.shape[1]):
                    ahead[source, target] += weight * moves[source, origin, target]
        total = 0.0
        for target in range(belief.shape[1]):
            total += ahead[source, target]
        for target in range(belief.shape[1]):
            ahead[source, target] /= total
    return ahead


@cached_njit(error_model="numpy")
def draw(belief: np.ndarray, last: np.ndarray, offsets: np.ndarray, samples: int) -> np.ndarray:
    """(sources, samples) levels at evenly spaced quantiles of each belief, shifted by an offset in [0, 1).

    A source that has stayed in its bin is taken to have kept its `last` level.
    """
    draws = np.empty((len(belief), samples), np.uint16)
    for source in range(len(belief)):
        state, below = 0, belief[source, 0]
        for sample in range(samples):
            quantile = (sample + offsets[source]) / samples * (1 - 1e-9)
            while below <= quantile and state + 1 < belief.shape[1]:
                state += 1
                below += belief[source, state]
            within = 1 - (below - quantile) / belief[source, state]
            level = state * LEVELS + min(int(within * LEVELS), LEVELS - 1)
            draws[source, sample] = last[source] if last[source] // LEVELS == state else level
    return draws


@cached_njit()
def locate(edges: np.ndarray, cuts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The level of each source's value. `edges` lie between its bins, and `cuts` between the levels of each bin."""
    levels = np.empty(len(values), np.int64)
    for source, value in enumerate(values):
        state = level = 0
        for edge in range(edges.shape[1]):
            state += value >= edges[source, edge]
        for cut in range(LEVELS - 1):
            level += value >= cuts[source, state, cut]
        levels[source] = state * LEVELS + level
    return levels


@cached_njit(error_model="numpy")
def learn(
    moves: np.ndarray, evidence: np.ndarray, before: np.ndarray, sources: np.ndarray, states: np.ndarray, memory: int
) -> None:
    """Count the move into each observed state, in place. `evidence` (sources, bins) is the count behind each row.

    If the step before was shed, the count is divided among the bins that the source may have come from.
    Departure from the paper's sliding window: a row fades to about its last `memory` moves, so that a bin
    which is seldom visited is not forgotten.
    """
    bins = moves.shape[1]
    for index in range(len(sources)):
        source, target = sources[index], states[index]
        total = 0.0
        for origin in range(bins):
            total += before[source, origin] * moves[source, origin, target]
        for origin in range(bins):
            share = before[source, origin] * moves[source, origin, target] / total
            if share > 1e-4:
                count = min(evidence[source, origin], memory) + share
                evidence[source, origin] = count
                for other in range(bins):
                    # The floor keeps every move possible, however long ago it was last seen.
                    if moves[source, origin, other] > 1e-9:
                        moves[source, origin, other] *= 1 - share / count
                moves[source, origin, target] += share / count
