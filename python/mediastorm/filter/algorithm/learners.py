"""How one node chooses what to play next, from nothing but the utility that all nodes share.

An action is numbers between 0 and 1: first `points` false-alarm rates, then weights of next hops. A learner's fields
are plain numbers and lists, so that they can be saved. Nodes never see each other's actions, but they stay in step,
because every branch below depends only on the shared utility and on counts of intervals.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, ndtri

from mediastorm.filter.algorithm.trellis import Trellis

Bounds = tuple[float, float]  # the lowest and the highest point

FURTHEST = 3.3  # in probits: rates from 0.0005 to 0.9995
TIGHTEST = 1.01 * float(ndtr(-FURTHEST))

_FIRST_STEP, _LEAST_STEP, _LARGEST_STEP = 0.5, 0.04, 1.0
_GROW, _SHRINK = 1.4, 0.88
_SHARE_MOVING = 0.6
_TRIALS_BETWEEN_MEASURES = 5
_LONGEST_STREAK = 8
_ROUNDING = 1e-9  # stages add up the same products in different orders


@dataclass
class Learner(ABC):
    baseline: list[float]
    played: list[float]
    points: int
    value: float = 0.0  # of the baseline
    age: int = 0  # intervals since the search began

    @abstractmethod
    def learn(self, utility: float, random: np.random.Generator) -> None:
        """Take the utility of `played`, and choose the next."""

    def restart(self) -> None:
        """Search again from the baseline, whose utility no longer holds."""
        self.played, self.age = self.baseline, 0

    def confine(self, low: float, high: float) -> None:
        """Keep the points within a stage's bounds, or at its pin. Routes are still learned."""
        low, high = np.clip([low, high], ndtr(-FURTHEST), ndtr(FURTHEST))
        self.baseline, self.played = (
            np.clip(action[: self.points], low, high).tolist() + action[self.points :]
            for action in (self.baseline, self.played)
        )

    def _beats_baseline(self, utility: float) -> bool:
        return utility > self.value + _ROUNDING * abs(self.value)


class Safe(Learner):
    """The paper's safe experimentation: the baseline, or with probability 1/t a uniformly random action."""

    def learn(self, utility: float, random: np.random.Generator) -> None:
        if not self.age or self._beats_baseline(utility):
            self.baseline, self.value = self.played, utility
        self.age += 1
        explores = random.random() < self._exploration()
        action = random.random(len(self.baseline)) if explores else self._near_baseline(random)
        self.played = action.clip(ndtr(-FURTHEST), ndtr(FURTHEST)).tolist()

    def _exploration(self) -> float:
        return 1 / self.age

    def _near_baseline(self, random: np.random.Generator) -> np.ndarray:
        return np.array(self.baseline)


class Local(Safe):
    """The paper's local search: the baseline is played with noise that shrinks."""

    def _near_baseline(self, random: np.random.Generator) -> np.ndarray:
        return self.baseline + random.normal(0, 0.2 / self.age**0.5, len(self.baseline))


class Drift(Local):
    """The paper's answer to drift: explore for 20 intervals, search locally, and begin again after a change."""

    def learn(self, utility: float, random: np.random.Generator) -> None:
        if self._is_checking() and abs(utility - self.value) >= 0.2 * abs(self.value):
            self.age = 0
        super().learn(utility, random)
        if self._is_checking():
            self.played = self.baseline

    def _is_checking(self) -> bool:
        return self.age > 20 and self.age % 10 == 0

    def _exploration(self) -> float:
        return 1.0 if self.age <= 20 else 0.0


@dataclass
class Probit(Learner):
    """A local search in probits, which backs out of overload, adapts its steps and measures its baseline again."""

    steps: list[float] = field(default_factory=list)
    move: list[float] = field(default_factory=list)  # from the baseline to what is played; empty if it is the baseline
    reversed: bool = False  # whether the opposite of this move is known to be no good
    trials: int = 0  # since the baseline was last measured
    retreats: int = 0

    def restart(self) -> None:
        super().restart()
        self.steps, self.move = [], []

    def learn(self, utility: float, random: np.random.Generator) -> None:
        if not self.move:
            self._measured(utility, random)
        elif self._beats_baseline(utility):
            self.baseline, self.value, self.reversed = self.played, utility, True
            self._scale_steps(_GROW)
            if self.trials < _LONGEST_STREAK:
                self._try(np.multiply(self.move, _GROW))
            else:  # While the utility rises by itself, even a move that does nothing keeps winning.
                self.trials = 0
                self._try_anew(random)
        else:
            self._scale_steps(_SHRINK)
            if not self.reversed:
                self.reversed = True
                self._try(np.negative(self.move))
            elif self.trials >= _TRIALS_BETWEEN_MEASURES:
                self.played, self.move = self.baseline, []
            else:
                self._try_anew(random)
        self.age += 1

    def _measured(self, utility: float, random: np.random.Generator) -> None:
        if not self.steps or abs(utility - self.value) > 0.25 * abs(self.value):
            self.steps = [_FIRST_STEP] * len(self.baseline)
        self.value, self.trials = utility, 0
        if utility > 0:
            self.retreats = 0
            self._try_anew(random)
            return
        # Overloaded, or mostly wrong: pass less. If that never helps, nothing was passing at all.
        self.retreats += 1
        if self.retreats % 12:
            self.baseline = self._moved(np.where(np.arange(len(self.baseline)) < self.points, -0.5, 0))
        else:
            self.baseline = [0.5] * len(self.baseline)
        self.played = self.baseline

    def _try_anew(self, random: np.random.Generator) -> None:
        # Some coordinates sit out, so that the others can be judged while one stands at the edge of an overload.
        moving = random.random(len(self.steps)) < _SHARE_MOVING
        self.reversed = False
        self._try(random.normal(0, self.steps) * moving)

    def _try(self, move: np.ndarray) -> None:
        self.move, self.played, self.trials = move.tolist(), self._moved(move), self.trials + 1

    def _moved(self, move: np.ndarray) -> list[float]:
        return ndtr((ndtri(self.baseline) + move).clip(-FURTHEST, FURTHEST)).tolist()

    def _scale_steps(self, factor: float) -> None:
        self.steps = [
            min(max(step * factor, _LEAST_STEP), _LARGEST_STEP) if moved else step
            for step, moved in zip(self.steps, self.move, strict=True)
        ]


LEARNERS: dict[str, type[Learner]] = {"probit": Probit, "safe": Safe, "local": Local, "drift": Drift}


def first_learner(name: str, start: float, points: int, hops: int) -> Learner:
    """Routes start even."""
    action = [float(start)] * points + [0.5] * hops
    return LEARNERS[name](action, action, points)


class LearnerGroup:
    """Those of all nodes, for a simulation."""

    def __init__(self, trellis: Trellis, learner: str, start: Sequence[float], bounds: Sequence[Bounds]) -> None:
        nodes = [(stage, points, hops) for stage, _, points, hops in trellis.nodes() if points + hops]
        self.stages, self._bounds = [max(stage, 0) for stage, _, _ in nodes], bounds
        self.learners = [first_learner(learner, start[stage], points, hops) for stage, points, hops in nodes]

    def learn(self, utilities: Sequence[float], random: np.random.Generator) -> None:
        """`utilities` has the shared utility as each stage found it."""
        for stage, learner in zip(self.stages, self.learners, strict=True):
            learner.learn(utilities[stage], random)
            if self._bounds:
                learner.confine(*self._bounds[stage])

    def played(self) -> np.ndarray:
        return np.array([number for learner in self.learners for number in learner.played])

    def baseline(self) -> np.ndarray:
        return np.array([number for learner in self.learners for number in learner.baseline])
