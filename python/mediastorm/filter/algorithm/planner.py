"""The default tuning: routes that spread the load, and stages that tighten only as far as the capacity demands.

A stage tightens by keeping the best share of what passes its point. Unlike a false-alarm rate, that share can be made
as small as needed, however accurate the stage is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mediastorm.filter.algorithm.trellis import Trellis, hand_on, stream_utilities

PLANNED = "planned"
KEEPS = np.array([0.02, 0.05, 0.1, 0.15, 0.25, 0.35, 0.5, 0.7, 1])  # at which a node reports its precision

_FULLEST = 0.95  # Arrivals come in clumps, which a full node would shed.
_LEAST_KEEP = 1e-5
_ROUNDING = 1e-6
_LARGEST_STEP, _MOST_STEPS = 0.7, 1000
_ROUTING_ROUNDS, _SHARPNESS = 60, 8


@dataclass(frozen=True)
class Forecast:
    """What a stage's replicas expect at their points."""

    passing: np.ndarray  # (replicas, streams): the share of their items
    precisions: np.ndarray  # (replicas, streams, KEEPS)
    least: np.ndarray  # (replicas, streams): the keep that a pin or a bound allows
    service: np.ndarray  # (replicas, 1): seconds an item, by its budget or its cost
    cost: np.ndarray  # (replicas, 1): seconds of the process that the replicas with its number share

    def precision(self, keeps: np.ndarray) -> np.ndarray:
        place = np.interp(np.log(keeps), np.log(KEEPS), np.arange(len(KEEPS)))
        return (self.precisions * (1 - abs(place[..., None] - np.arange(len(KEEPS)))).clip(0)).sum(axis=-1)


@dataclass(frozen=True)
class Planner:
    trellis: Trellis
    forecasts: Sequence[Forecast]
    false_alarm_cost: float
    shared: Callable[[np.ndarray], np.ndarray]  # the utility of all streams, from that of each

    def plan(self, rates: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Routes and keeps. Each step tightens where the least utility is lost for the overload that goes."""
        rates = rates * min(1, _FULLEST * self._capacities()[0] / rates.sum())  # the first stage sheds the rest
        keeps = [np.ones_like(one.passing) for one in self.forecasts]
        tightest = [one.least.clip(_LEAST_KEEP) for one in self.forecasts]
        routes = self._routes(rates, keeps)
        enough, tried = max(1, 1.05 * self._loads(rates, self._routes(rates, tightest), tightest).max()), []
        for _ in range(_MOST_STEPS):
            loads, utility = self._loads(rates, routes, keeps), self._utility(routes, keeps)
            if loads.max() <= 1 + _ROUNDING:
                return routes, keeps
            tried.append((utility / loads.max(), routes, keeps))
            steps = self._steps(keeps, tightest, loads)
            gains = _excess(loads) - _excess(self._loads(rates, routes, steps))
            if loads.max() <= enough or gains.max() < 1e-9:
                break
            worth = np.where(gains >= 1e-9, (self._utility(routes, steps) - utility) / gains.clip(1e-9), -np.inf)
            keeps = [one[worth.argmax()] for one in steps]
            routes = self._routes(rates, keeps)
        best = max(one[0] for one in tried)  # Nothing fits. Of equals, the tightest sheds the fewest blindly.
        return next(one[1:] for one in reversed(tried) if one[0] >= best - _ROUNDING * abs(best))

    def room(self, rates: np.ndarray) -> tuple[float, float]:
        """The items a second that the chain takes untightened: like these, and if each reached every stage."""
        keeps = [np.ones_like(one.passing) for one in self.forecasts]
        load = self._loads(rates, self._routes(rates, keeps), keeps).max()
        whole_way = sum(one.cost.mean() / len(one.cost) for one in self.forecasts)
        return float(rates.sum() / load), float(1 / max(whole_way, 1 / min(self._capacities())))

    def _capacities(self) -> list[float]:
        return [float((1 / one.service).sum()) for one in self.forecasts]

    def _loads(self, rates: np.ndarray, routes: Sequence[np.ndarray], keeps: Sequence[np.ndarray]) -> np.ndarray:
        """(..., stages, replicas), as if nothing were shed. A node is at least as loaded as its process."""
        shape = (*keeps[0].shape[:-2], len(keeps), max(self.trellis.replicas))
        own, busy, flow = np.zeros(shape), np.zeros(shape), rates[None]
        for stage, (one, route, keep) in enumerate(zip(self.forecasts, routes, keeps, strict=True)):
            items, nodes = (arriving := hand_on(route, flow)).sum(axis=-1), np.s_[..., stage, : len(one.cost)]
            own[nodes], busy[nodes] = items * one.service[:, 0] / _FULLEST, items * one.cost[:, 0]
            flow = arriving * one.passing * keep
        return np.maximum(own, busy.sum(axis=-2, keepdims=True) * (busy > 0))

    def _utility(self, routes: Sequence[np.ndarray], keeps: Sequence[np.ndarray]) -> np.ndarray:
        passed = [one.passing * keep for one, keep in zip(self.forecasts, keeps, strict=True)]
        right = [share * one.precision(keep) for one, keep, share in zip(self.forecasts, keeps, passed, strict=True)]
        in_time = [np.ones(1)] * len(keeps)
        return self.shared(stream_utilities(routes, passed, right, in_time, self.false_alarm_cost)[..., 0, :])

    def _steps(self, keeps: list[np.ndarray], tightest: list[np.ndarray], loads: np.ndarray) -> list[np.ndarray]:
        """The keeps after each possible step, on a new first axis. One tightens a stream where it feeds an overload."""
        streams, feeding = self.trellis.streams, np.zeros(1, bool)
        factor = np.clip(loads.max() ** -streams, _LARGEST_STEP, 0.99)
        steps = [np.tile(one, (len(keeps) * streams, 1, 1)) for one in keeps]
        for stage in reversed(range(len(keeps))):
            feeding = self.trellis.linked(stage + 1) @ feeding
            for stream in range(streams):
                steps[stage][stage * streams + stream, feeding, stream] *= factor
            feeding |= loads[stage, : len(feeding)] > 1
        return [np.maximum(one, least) for one, least in zip(steps, tightest, strict=True)]

    def _routes(self, rates: np.ndarray, keeps: Sequence[np.ndarray]) -> list[np.ndarray]:
        """In proportion to capacity. With partial links, items then move to the paths whose nodes are least loaded."""
        routes = [_shares(self.trellis.linked(at) / one.service.T) for at, one in enumerate(self.forecasts)]
        for _ in range(_ROUTING_ROUNDS if any(self.trellis.links) else 0):
            loads, onward = self._loads(rates, routes, keeps), np.zeros(1)
            prices = (loads / loads.max()) ** _SHARPNESS + 1e-12
            for stage, one in reversed(list(enumerate(self.forecasts))):
                passing = (one.passing * keeps[stage]) @ rates / rates.sum()
                ahead = prices[stage, : len(passing)] * one.service[:, 0] + passing * onward
                routes[stage] = _shares(routes[stage] * (ahead / ahead.min()) ** (-0.5 / _SHARPNESS))
                onward = routes[stage] @ ahead
        return routes


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=1, keepdims=True)


def _excess(loads: np.ndarray) -> np.ndarray:
    return np.log(loads.clip(1)).sum(axis=(-2, -1))
