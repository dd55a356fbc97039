"""Search with a photo's features: its one vector is a query, and its many vectors vote."""

import dataclasses

import numpy as np

from mediastorm.index.results import Results
from mediastorm.methods.options import SearchOptions
from mediastorm.methods.spec import Spec
from mediastorm.methods.votes import neighbours_needed, tally


def _votes(spec: Spec) -> bool:
    return bool(spec.features and spec.features["many"])


def options_for_vectors(spec: Spec, options: SearchOptions) -> SearchOptions:
    return dataclasses.replace(options, k=neighbours_needed(options.k), radius=None) if _votes(spec) else options


def photo_results(spec: Spec, found: Results, options: SearchOptions) -> Results:
    """From the hits of each of a photo's vectors to the photo's own hits."""
    if not _votes(spec):
        return found
    tags = dict(zip(found.ids.ravel().tolist(), found.tags_json.ravel().tolist(), strict=True))
    reach = np.inf if options.radius is None else options.radius
    ranked = sorted((distance, id) for id, distance in tally(found.ids, found.distances).items() if distance <= reach)
    result = Results.empty(1, options.k)
    for place, (distance, id) in enumerate(ranked[: options.k]):
        result.ids[0, place], result.distances[0, place], result.tags_json[0, place] = id, distance, tags[id]
    return result
