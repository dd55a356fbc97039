"""The part of `bench shed` that meets round-robin on every split of the real data."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mediastorm.bench.figures import Figure
from mediastorm.shed.algorithm.shedder import Shedder
from mediastorm.shed.bench import setups
from mediastorm.shed.bench.round_robin import round_robin
from mediastorm.shed.bench.setups import Trial

_BUDGETS = (0.1, 0.25, 0.5)
_STARTS = 4  # of round-robin, whose mean counts


def measure(series: Path, seed: int) -> Iterator[Figure]:
    for train, test in itertools.permutations(("train", "test", "test2"), 2):
        yield from _race(f"occupancy, {train} to {test}", setups.occupancy(series / "occupancy.csv", seed, train, test))
    for days in (2, 5):
        yield from _race(f"traffic, {days} days to train", setups.traffic(series / "traffic", seed, days))


def _race(title: str, trial: Trial) -> Iterator[Figure]:
    for budget in _BUDGETS:
        shedder = Shedder(trial.model)
        ours = _errors(np.array([shedder.step(row, budget).decisions for row in trial.values]), trial.truth)
        theirs = np.mean([_errors(round_robin(trial, budget, first), trial.truth) for first in range(_STARTS)], axis=0)
        for kind, own, other in zip(("error", "balanced error"), ours, theirs, strict=True):
            yield Figure(f"{title}, budget {budget}: {kind} of round-robin", float(other), "%")
            yield Figure(f"{title}, budget {budget}: {kind}", own, "%", at_most=float(other))


def _errors(decided: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The balanced one is the mean of each class's own error."""
    wrong = decided != truth
    return 100 * float(wrong.mean()), 100 * float(np.mean([wrong[truth == one].mean() for one in np.unique(truth)]))
