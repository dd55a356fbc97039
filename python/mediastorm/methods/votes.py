"""Rank photos by the votes of a query's local descriptors."""

from collections import defaultdict

import numpy as np

VOTERS_NEIGHBOURS = 8  # each descriptor votes for this many photos; the next one says what a chance match looks like

_CHANCE_DISTANCE = 400.0  # between two unrelated SIFT vectors, where there are too few photos to measure it


def neighbours_needed(k: int) -> int:
    return max(VOTERS_NEIGHBOURS, min(k, 100)) + 1


def tally(ids: np.ndarray, distances: np.ndarray) -> dict[str, float]:
    """From each descriptor's nearest photos, (descriptors, neighbours), to each photo's distance between 0 and 1.

    A vote is worth more the further the match stands out from the descriptor's last neighbour, so a descriptor that
    matches everything a little says nearly nothing. The distance is 1 minus the mean vote.
    """
    chance = np.where(np.isfinite(distances[:, -1]), distances[:, -1], _CHANCE_DISTANCE)[:, None]
    ratios = np.minimum(np.divide(distances, chance, out=np.zeros(distances.shape), where=chance > 0), 1)
    votes: dict[str, float] = defaultdict(float)
    for id, vote in zip(ids.ravel().tolist(), ((1 - ratios**2) ** 2).ravel().tolist(), strict=True):
        if id is not None:
            votes[id] += vote
    return {id: max(0.0, 1 - total / len(ids)) for id, total in votes.items()}
