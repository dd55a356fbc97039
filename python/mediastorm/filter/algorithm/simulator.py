"""A network of M/M/1 queues, tuned by the learners that the job uses. Its cost does not grow with the rates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from mediastorm.filter.algorithm.curves import Curve
from mediastorm.filter.algorithm.learners import FURTHEST, LearnerGroup
from mediastorm.filter.algorithm.trellis import Trellis, hand_on, shared_utility, stream_utilities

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

    @property
    def trellis(self) -> Trellis:
        return Trellis(tuple(map(len, self.capacities)), len(self.weights))

    def utility(self, actions: np.ndarray) -> np.ndarray:
        """(..., stages): the shared utility, as each stage finds it."""
        return shared_utility(self.of_streams(actions), self.arrivals.sum(axis=1), self.weights, self.objective)

    def of_streams(self, actions: np.ndarray) -> np.ndarray:
        """(..., stages, streams). Each stage has an equal part of the deadline."""
        plan, flow = self.trellis.plan(actions), self.arrivals.reshape(1, -1)
        throughputs, goodputs, timely = [], [], []
        for stage, (points, route) in enumerate(zip(plan.points, plan.routes, strict=True)):
            positive = self.kinds[:, stage]
            reached = hand_on(route, flow).reshape(*points.shape, -1)
            passed = reached * np.where(positive, self.curves[stage].detection(points)[..., None], points[..., None])
            rates = reached.sum(axis=-1).clip(1e-300)
            throughputs.append(passed.sum(axis=-1) / rates)
            goodputs.append(passed @ positive / rates)
            spare = np.array(self.capacities[stage])[:, None] - rates.sum(axis=-1, keepdims=True)
            timely.append(-np.expm1(-np.where(spare > 0, spare, np.nan) * self.deadline / len(self.curves)))
            flow = passed.reshape(*points.shape[:-1], -1)
        return stream_utilities(plan.routes, throughputs, goodputs, timely, self.false_alarm_cost)


@dataclass(frozen=True)
class History:
    """True utilities, without the noise that the learners saw."""

    baseline: np.ndarray  # (seeds, intervals)
    played: np.ndarray  # (seeds, intervals)
    actions: np.ndarray  # (seeds, dimensions): the last baseline


def simulate(
    worlds: Sequence[World], learner: str, start: Sequence[float], seeds: Sequence[int], noise: float = 0.0
) -> History:
    """One interval in each of `worlds`, whose changes nobody announces. `noise` is relative to the utility."""
    groups = [LearnerGroup(worlds[0].trellis, learner, start) for _ in seeds]
    randoms = [np.random.default_rng(seed) for seed in seeds]
    baseline, played = [], []
    for world in worlds:
        utilities = world.utility(np.array([group.played() for group in groups]))
        for group, random, found in zip(groups, randoms, utilities, strict=True):
            group.learn((found * (1 + noise * random.standard_normal())).tolist(), random)
        actions = np.array([group.baseline() for group in groups])
        played.append(utilities[:, 0])
        baseline.append(world.utility(actions)[:, 0])
    return History(np.array(baseline).T, np.array(played).T, actions)


def best_utility(world: World) -> float:
    """A grid search, refined by differential evolution, since a grid in many dimensions is coarse."""
    from scipy.optimize import differential_evolution

    def loss(probits: np.ndarray) -> np.ndarray:
        return -world.utility(ndtr(probits.T))[..., 0]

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
