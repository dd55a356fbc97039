"""The part of `bench filter` that runs the job's nodes and tuner on a simulated clock, judged by the true labels."""

from collections.abc import Iterator

import numpy as np

from mediastorm.bench.figures import Figure
from mediastorm.filter.bench.chains import Query
from mediastorm.filter.items import Batch
from mediastorm.filter.replay import Replay
from mediastorm.records.parsing.images import ImageMessage

RATE = 100
OVERLOAD = 5

_LOADS = (0.5, 1.5, OVERLOAD)  # of the second stage, at the trained points
_SECONDS = 60
_NOISE = 0.05


def measure(query: Query, other: Query) -> Iterator[Figure]:
    """`other` has photos of another kind."""
    random = np.random.default_rng(0)
    photos = np.concatenate(
        [random.permutation(len(query.photos)) for _ in range(_SECONDS * RATE // len(query.photos))]
    )
    times = random.exponential(1 / RATE, len(photos)).cumsum()
    fixed = {stage.name: stage.start for stage in query.trained.stages}
    for load in _LOADS:
        worth, label = [], f"{query.name}, load {load}"
        for policy, pins in (("fixed points and shedding", fixed), ("the default", {})):
            with Replay(query.chain(RATE * query.passing / load), pins) as replay:
                accepted = _accepted(replay, query, photos, times)
            worth.append(1000 * sum(1 if query.wanted[photo] else -1 for photo in accepted) / len(photos))
            yield Figure(f"{label}, {policy}: utility", worth[-1], "per 1,000")
        yield Figure(f"{label}: default / fixed", worth[1] / worth[0], "x", 1.3 if load == OVERLOAD else 1 - _NOISE)
    yield Figure(f"{query.name}: own photos flagged as drift", replay.tuner.counts["drifted"] / len(photos), at_most=0)
    with Replay(query.chain(np.inf), {}) as replay:
        _accepted(replay, other, photos := random.permutation(len(other.photos)), times[: len(photos)])
    yield Figure(f"{query.name}: photos of another kind flagged", replay.tuner.counts["drifted"] / len(photos))


def _accepted(replay: Replay, query: Query, photos: np.ndarray, times: np.ndarray) -> list[int]:
    """From the first photo on, so the time that tuning takes counts."""
    kind, accepted = query.trained.stages[0].features, list[int]()
    for photo, time in zip(photos.tolist(), times.tolist(), strict=True):
        batch = Batch("", time, 0, ImageMessage(str(photo), b""), {kind: query.features[photo]})
        accepted += [photo for outcome in replay.feed([batch], []) if outcome.accepted]
    return accepted
