"""Small models and streams for the tests of `shed`."""

import dataclasses

import numpy as np

from mediastorm.shed.algorithm.model import LEVELS, Model, ReadingSource, ShedOptions, Task
from mediastorm.shed.bench.setups import synthetic


def walks(tasks=3, steps=300, **options):
    """The paper's set-up, small: sources s0, s1, ... and tasks t0, t1, ..."""
    trial = synthetic(tasks, steps, seed=7)
    model = dataclasses.replace(trial.model, options=dataclasses.replace(trial.model.options, **options))
    return trial._replace(model=model)


def coin(name, stay=0.5, start=(0.5, 0.5), cost=1.0):
    """A source that reads 0 or 1, and keeps its value with the probability `stay`."""
    moves = 100 * np.array([[stay, 1 - stay], [1 - stay, stay]])
    return ReadingSource(name, np.array([0.5]), np.repeat([[0.0], [1.0]], LEVELS, axis=1), np.array(start), moves, cost)


def vote(name, cost_matrix=((0, 1), (1, 0)), **accuracies):
    """A task whose every source reads the class with the given accuracy."""
    tables = tuple(np.array([[right, 1 - right], [1 - right, right]]) for right in accuracies.values())
    return Task(name, ("0", "1"), tuple(accuracies), np.full(2, 0.5), tables, np.array(cost_matrix, float))


def model_of(sources, tasks, **options):
    return Model(tuple(sources), tuple(tasks), ShedOptions(**options))
