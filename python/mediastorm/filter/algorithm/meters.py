"""What a running stage measures without labels, and the share of items that the measurements put in time."""

from collections.abc import Sequence

import numpy as np

from mediastorm.filter.algorithm.feedback import Correction, corrected
from mediastorm.filter.algorithm.planner import KEEPS
from mediastorm.filter.algorithm.trellis import hand_on

_WINDOW = 1000
_SWAMPED = 1.5  # a load that no noise in the measurements explains
_HELD_OUT_WORTH = 20  # items
_DRIFT_ITEMS, _DRIFTED = 300, 0.4
_RATE_MEMORY = 0.6  # for each interval, at least
_RATE_ITEMS = 500  # A rate from fewer is so noisy that, near an overload, it decides which point wins.
_RATE_JUMP = 3  # a factor that chance does not explain


class Window:
    """The latest calibrated scores of one stream at one node, and what each of those items is worth to the chain."""

    def __init__(self, scores: Sequence[float] = (), worths: Sequence[float] | None = None) -> None:
        self.scores, self.worths = np.array([scores, scores if worths is None else worths], np.float64)

    def add(self, scores: np.ndarray, worths: np.ndarray) -> None:
        self.scores, self.worths = np.r_[self.scores, scores][-_WINDOW:], np.r_[self.worths, worths][-_WINDOW:]

    def least_worth(self, threshold: float, keep: float) -> float:
        """That which keeps this share of the items that pass the threshold."""
        if keep >= 1 or not len(passing := self.worths[self.scores >= threshold]):
            return -np.inf
        return float(np.partition(passing, at := int((1 - keep) * (len(passing) - 1) + 0.5))[at])

    def passing(self, threshold: float, expected: float) -> float:
        """The share of items that pass. What the held-out items lead one to expect stands in until scores have come.

        The paper multiplies the mean score by the held-out rates. But the stages before have changed which positives
        and negatives arrive, so here the scores that pass are counted, and for their precision summed.
        """
        count = (self.scores >= threshold).sum() + _HELD_OUT_WORTH * expected
        return float(count / (len(self.scores) + _HELD_OUT_WORTH))

    def precisions(self, threshold: float, expected: np.ndarray, correction: Correction) -> np.ndarray:
        """Among the best of what passes, for each of KEEPS."""
        ranked = self.scores[np.argsort(-self.worths)]
        best = corrected(ranked[ranked >= threshold], correction)
        right = np.interp(KEEPS * len(best), np.arange(len(best) + 1), np.r_[0, best.cumsum()])
        return (right / KEEPS + _HELD_OUT_WORTH * expected) / (len(best) + _HELD_OUT_WORTH)


class DriftMeter:
    """How far the latest items' mean lies from that of the training items, in their standard deviations."""

    def __init__(self) -> None:
        self._sum: np.ndarray | float = 0.0
        self._items = 0.0

    def add(self, standardised: np.ndarray) -> None:
        memory = (1 - 1 / _DRIFT_ITEMS) ** len(standardised)
        self._sum = self._sum * memory + standardised.clip(-5, 5).sum(axis=0)
        self._items = self._items * memory + len(standardised)

    @property
    def is_seen(self) -> bool:
        return self._items > _DRIFT_ITEMS / 3 and float(np.mean((self._sum / self._items) ** 2)) > _DRIFTED**2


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

    The utility is then the paper's zero, on which `probit` tightens at once. Searching for the way out
    would take many intervals, and they are long while new points wait behind a queue.
    """
    return any(one.min() > _SWAMPED and any(can_tighten[:stage]) for stage, one in enumerate(load))
