"""Search with a photo's features: its one vector is a query, and its many vectors vote."""

import dataclasses
from collections import defaultdict

import numpy as np

from mediastorm.records.search_options import DEFAULT_K, SearchOptions
from mediastorm.records.spec import Spec
from mediastorm.search.results import Results

VOTERS_NEIGHBOURS = 8  # each descriptor votes for this many photos; the next one says what a chance match looks like

_CHANCE_DISTANCE = 400.0  # between two unrelated SIFT vectors, where there are too few photos to measure it


def _votes(spec: Spec) -> bool:
    return bool(spec.features and spec.features["many"])


def options_for_vectors(spec: Spec, options: SearchOptions) -> SearchOptions:
    if not _votes(spec):
        return options
    voted_for = max(VOTERS_NEIGHBOURS, min(options.width or DEFAULT_K, 100))
    return dataclasses.replace(options, k=voted_for + 1, radius=None)


def photo_results(spec: Spec, found: Results, options: SearchOptions) -> Results:
    """From the hits of each vector of one photo or record to its own hits. Without votes, the nearest counts."""
    if not _votes(spec) and len(found) == 1:
        return found
    held = found.distances < np.inf
    ids, distances, tags = (array[held].tolist() for array in (found.ids, found.distances, found.tags_json))
    if _votes(spec):
        nearness = tally(found.ids, found.distances)
    else:
        nearness = {id: distance for distance, id in sorted(zip(distances, ids, strict=True), reverse=True)}
    reach, tags_of = np.inf if options.radius is None else options.radius, dict(zip(ids, tags, strict=True))
    ranked = sorted((distance, id) for id, distance in nearness.items() if distance <= reach)
    kept = ranked[: options.k]
    result = Results.empty(1, options.width or len(kept))
    for place, (distance, id) in enumerate(kept):
        result.ids[0, place], result.distances[0, place], result.tags_json[0, place] = id, distance, tags_of[id]
    if options.radius is None:
        return result
    more = len(kept) < len(ranked) or (found.more is not None and found.more.any())
    return dataclasses.replace(result, more=np.array([more]))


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
