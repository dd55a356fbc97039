"""Search with a photo's features: its one vector is a query, and its many vectors vote."""

import dataclasses

import numpy as np

from mediastorm.index.results import Results
from mediastorm.methods.options import DEFAULT_K, SearchOptions
from mediastorm.methods.spec import Spec
from mediastorm.methods.votes import neighbours_needed, tally


def _votes(spec: Spec) -> bool:
    return bool(spec.features and spec.features["many"])


def options_for_vectors(spec: Spec, options: SearchOptions) -> SearchOptions:
    if not _votes(spec):
        return options
    return dataclasses.replace(options, k=neighbours_needed(options.width or DEFAULT_K), radius=None)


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
