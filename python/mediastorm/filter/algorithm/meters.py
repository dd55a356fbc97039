"""What a running stage measures without labels, and the share of items that the measurements put in time."""

from collections.abc import Sequence

import numpy as np

from mediastorm.filter.algorithm.trellis import hand_on

_WINDOW = 1000
_SWAMPED = 1.5  # a load that no noise in the measurements explains
_HELD_OUT_WORTH = 20  # items
_RATE_MEMORY = 0.6  # for each interval, at least
_RATE_ITEMS = 500  # A rate from fewer is so noisy that, near an overload, it decides which point wins.
_RATE_JUMP = 3  # a factor that chance does not explain


class Window:
    """The latest calibrated scores of one stream at one node. Their mean is the prior of what reaches it."""

    def __init__(self, scores: Sequence[float] = ()) -> None:
        self.scores = np.array(scores, np.float64)

    def add(self, scores: np.ndarray) -> None:
        self.scores = np.concatenate([self.scores, scores[-_WINDOW:]])[-_WINDOW:]

    def rates(self, threshold: float, point: float, detection: float, prior: float) -> tuple[float, float]:
        """Throughput and goodput. The held-out `detection` and `prior` only stand in until scores have come.

        The paper multiplies the mean score by the held-out rates. But the stages before have changed which positives
        and negatives arrive, so here the scores that pass are counted and summed.
        """
        passing, items = self.scores[self.scores >= threshold], len(self.scores) + _HELD_OUT_WORTH
        throughput = len(passing) + _HELD_OUT_WORTH * (prior * detection + (1 - prior) * point)
        return float(throughput / items), float((passing.sum() + _HELD_OUT_WORTH * prior * detection) / items)


class Rates:
    """Each stream's arrivals a second, over the last few intervals."""

    def __init__(self, streams: int) -> None:
        self._arrivals, self._seconds = np.zeros(streams), 0.0

    def update(self, arrivals: np.ndarray, seconds: float) -> np.ndarray:
        new, old = arrivals.sum() * self._seconds, self._arrivals.sum() * seconds
        if max(new, old) > _RATE_JUMP * min(new, old):  # or a quiet hour would hide the storm that follows it
            self._arrivals, self._seconds = np.zeros_like(self._arrivals), 0.0
        total, time = self._arrivals + arrivals, self._seconds + seconds
        memory = max(_RATE_MEMORY, 1 - arrivals.sum() / _RATE_ITEMS)
        self._arrivals, self._seconds = total * memory, time * memory
        return total / time


class Budget:
    """Lets so many items a second through, and saves up at most one second's worth."""

    def __init__(self, rate: float) -> None:
        self._rate, self._most = rate, rate + 1
        self._saved, self._time = self._most, -np.inf

    def take(self, wanted: int, now: float) -> int:
        if self._rate == np.inf:
            return wanted
        self._saved, self._time = min(self._most, self._saved + max(now - self._time, 0) * self._rate), now
        granted = min(wanted, int(self._saved))
        self._saved -= granted
        return granted


def loads(
    rates: np.ndarray, routes: Sequence[np.ndarray], throughputs: Sequence[np.ndarray], services: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Each node's arrivals over its capacity, as (replicas, 1). `services` are seconds an item, in that shape."""
    found, flow = [], rates[None]
    for route, throughput, service in zip(routes, throughputs, services, strict=True):
        arriving = hand_on(route, flow)
        found.append(arriving.sum(axis=1, keepdims=True) * service)
        flow = arriving * throughput / found[-1].clip(1)
    return found


def timely_shares(load: Sequence[np.ndarray], late: Sequence[np.ndarray]) -> list[np.ndarray]:
    """An overloaded node serves 1/load of its items, and every path also pays for the worst overload.

    The paper makes even a slight overload a flat zero, which gives no direction. But with no price on it at all,
    shedding blindly can tie with choosing, and learners settle for drowning one replica.
    """
    shares = [np.minimum(1 / one.clip(1), 1 - missed) for one, missed in zip(load, late, strict=True)]
    return [shares[0] / max(1.0, *(one.max() for one in load)), *shares[1:]]


def should_retreat(load: Sequence[np.ndarray], can_tighten: Sequence[bool]) -> bool:
    """Whether every replica of some stage is swamped, while a stage before it could still pass less.

    The utility is then the paper's zero, on which the default learner tightens at once. Searching for the way out
    would take many intervals, and they are long while new points wait behind a queue.
    """
    return any(one.min() > _SWAMPED and any(can_tighten[:stage]) for stage, one in enumerate(load))
