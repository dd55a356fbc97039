"""A network of M/M/1 queues, tuned by the learners that the job uses. Its cost does not grow with the rates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtr

from mediastorm.filter.algorithm.curves import Curve
from mediastorm.filter.algorithm.learners import FURTHEST, Bounds, LearnerGroup
from mediastorm.filter.algorithm.planner import KEEPS, PLANNED, Forecast, Planner
from mediastorm.filter.algorithm.trellis import Links, Plan, Trellis, hand_on, shared_utility, stream_utilities

_GRID_POINTS = 70_000


@dataclass(frozen=True)
class World:
    """Items come in kinds, and a kind is positive or not for each stage. So a stage's prior depends on those before."""

    curves: Sequence[Curve]
    capacities: Sequence[Sequence[float]]  # items a second, of each stage's replicas
    kinds: np.ndarray  # (kinds, stages) bool
    arrivals: np.ndarray  # (streams, kinds) items a second
    weights: np.ndarray  # (streams,)
    objective: str = "sum"
    deadline: float = 10.0
    false_alarm_cost: float = 1.0
    links: tuple[Links, ...] = ()
    bounds: Sequence[Bounds] = ()  # of each stage's points

    @property
    def trellis(self) -> Trellis:
        return Trellis(tuple(map(len, self.capacities)), len(self.weights), self.links)

    def utility(self, plan: Plan) -> np.ndarray:
        """(..., stages): the shared utility, as each stage finds it."""
        return shared_utility(self.of_streams(plan), self.arrivals.sum(axis=1), self.weights, self.objective)

    def of_streams(self, plan: Plan) -> np.ndarray:
        """(..., stages, streams). Each stage has an equal part of the deadline."""
        throughputs, goodputs, timely = [], [], []
        for stage, (rates, _, passed) in enumerate(self._flows(plan)):
            throughputs.append(passed.sum(axis=-1) / rates)
            goodputs.append(passed @ self.kinds[:, stage] / rates)
            spare = np.array(self.capacities[stage])[:, None] - rates.sum(axis=-1, keepdims=True)
            timely.append(-np.expm1(-np.where(spare > 0, spare, np.nan) * self.deadline / len(self.curves)))
        return stream_utilities(plan.routes, throughputs, goodputs, timely, self.false_alarm_cost)

    def loads(self, plan: Plan) -> list[float]:
        """Of each stage's busiest replica."""
        flows = zip(self._flows(plan), self.capacities, strict=True)
        return [float((rates.sum(axis=-1) / capacity).max()) for (rates, _, _), capacity in flows]

    def replanned(self, plan: Plan) -> Plan:
        """What the planner makes of an interval under this plan."""
        forecasts = [self._forecast(at, plan.points[at], prior) for at, (_, prior, _) in enumerate(self._flows(plan))]
        shared = partial(
            shared_utility, rates=self.arrivals.sum(axis=1), weights=self.weights, objective=self.objective
        )
        planner = Planner(self.trellis, forecasts, self.false_alarm_cost, shared)
        return Plan(plan.points, *planner.plan(self.arrivals.sum(axis=1)))

    def _forecast(self, stage: int, points: np.ndarray, priors: np.ndarray) -> Forecast:
        curve, low = self.curves[stage], self.bounds[stage][0] if self.bounds else 0
        passing = priors * curve.detection(points) + (1 - priors) * points
        least = (priors * curve.detection(low) + (1 - priors) * low) / passing.clip(1e-12) * (low > 0)
        precisions = np.vectorize(partial(curve.precisions, keeps=KEEPS), signature="(),()->(k)")(points, priors)
        # Unlike the job's budgets, these nodes keep queues, which need some spare capacity to meet the deadline.
        capacity = np.array(self.capacities[stage])[:, None].clip(0, 1e12)
        service = 1 / np.clip(1.05 * capacity - 3 * len(self.curves) / self.deadline, capacity / 2, capacity)
        return Forecast(passing, precisions, least.clip(0, 1), service, 0 * service)

    def _flows(self, plan: Plan) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each stage, by replica and stream: the items a second, their prior, and those of each kind that pass."""
        flow = self.arrivals.reshape(1, -1)
        for stage, (points, route) in enumerate(zip(plan.points, plan.routes, strict=True)):
            curve, positive, reached = self.curves[stage], self.kinds[:, stage], hand_on(route, flow)
            rates = (reached := reached.reshape(*points.shape, -1)).sum(axis=-1).clip(1e-300)
            prior, detected = (reached @ positive / rates).clip(1e-9, 1 - 1e-9), curve.detection(points)
            if plan.keeps and (keep := plan.keeps[stage]).min() < 1:
                kept = keep * (prior * detected + (1 - prior) * points)
                right = kept * np.vectorize(curve.precisions)(points, prior, keep)
                detected, points = right / prior, (kept - right) / (1 - prior)
            passed = reached * np.where(positive, detected[..., None], points[..., None])
            yield rates, prior, passed
            flow = passed.reshape(*points.shape[:-1], -1)


@dataclass(frozen=True)
class History:
    """True utilities, without the noise that the learners saw."""

    baseline: np.ndarray  # (seeds, intervals)
    played: np.ndarray  # (seeds, intervals)
    plans: list[Plan]  # the last baseline of each seed


def simulate(
    worlds: Sequence[World], learner: str, start: Sequence[float], seeds: Sequence[int], noise: float = 0.0
) -> History:
    """One interval in each of `worlds`, whose changes nobody announces. `noise` is relative to the utility."""
    trellis = worlds[0].trellis
    if learner == PLANNED:
        return _planned(worlds, trellis.resting(start))
    groups = [LearnerGroup(trellis, learner, start, worlds[0].bounds) for _ in seeds]
    randoms = [np.random.default_rng(seed) for seed in seeds]
    baseline, played = [], []
    for world in worlds:
        utilities = world.utility(trellis.plan(np.array([group.played() for group in groups])))
        for group, random, found in zip(groups, randoms, utilities, strict=True):
            group.learn((found * (1 + noise * random.standard_normal())).tolist(), random)
        actions = np.array([group.baseline() for group in groups])
        played.append(utilities[:, 0])
        baseline.append(world.utility(trellis.plan(actions))[:, 0])
    return History(np.array(baseline).T, np.array(played).T, [*map(trellis.plan, actions)])


def _planned(worlds: Sequence[World], plan: Plan) -> History:
    """It tries nothing at random and does not go by the utility, so seeds and noise make no difference."""
    baseline, played = [], []
    for world in worlds:
        played.append(world.utility(plan)[0])
        baseline.append(world.utility(plan := world.replanned(plan))[0])
    return History(np.array([baseline]), np.array([played]), [plan])


def best_utility(world: World) -> float:
    """A grid search, refined by differential evolution, since a grid in many dimensions is coarse."""
    from scipy.optimize import differential_evolution

    def loss(probits: np.ndarray) -> np.ndarray:
        plan = world.trellis.plan(ndtr(probits.T))
        for points, bounds in zip(plan.points, world.bounds, strict=False):
            points.clip(*bounds, out=points)
        return -world.utility(plan)[..., 0]

    dimensions, random = sum(points + hops for *_, points, hops in world.trellis.nodes()), np.random.default_rng(0)
    side = int(_GRID_POINTS ** (1 / dimensions))
    if side >= 8:
        grid = np.stack(np.meshgrid(*[np.linspace(-FURTHEST, FURTHEST, side)] * dimensions)).reshape(dimensions, -1)
    else:
        grid = random.uniform(-FURTHEST, FURTHEST, (dimensions, _GRID_POINTS // dimensions))
    best = grid.T[np.argsort(loss(grid))[: 20 * dimensions]]
    # The best grid points may all agree in a coordinate, which evolution could then never change.
    best[1:] += random.normal(0, 0.1, best[1:].shape)
    options = {"vectorized": True, "updating": "deferred", "polish": False, "tol": 1e-4, "maxiter": 500, "seed": 0}
    return -float(differential_evolution(loss, [(-FURTHEST, FURTHEST)] * dimensions, init=best, **options).fun)
