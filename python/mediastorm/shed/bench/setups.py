"""The set-ups of `bench shed`. Each is trained on earlier steps and tested on later ones."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from mediastorm.shed.algorithm.model import Model, ShedOptions, Task
from mediastorm.shed.algorithm.training import fit_source, fit_task


class Trial(NamedTuple):
    model: Model
    values: np.ndarray  # (test steps, sources)
    truth: np.ndarray  # (test steps, tasks)


def synthetic(tasks: int = 25, steps: int = 5000, seed: int = 0, *, fitted: bool = False) -> Trial:
    """Section 5 of the paper: four random walks a task, two fast and two slow, here reflected into [0, 1].

    The classifiers are the paper's class models, or with `fitted` are learned from the training steps.
    """
    random = np.random.default_rng(seed)
    pace, positive_mean = np.tile([0.3, 0.3, 0.005, 0.005], tasks), np.tile([0.3, 0.7, 0.3, 0.7], tasks)
    walks = random.random(4 * tasks) + np.cumsum(random.normal(0, pace, (2 * steps, 4 * tasks)), axis=0)
    values = np.abs((walks + 1) % 2 - 1)
    log_odds = (values - (1 - positive_mean)) ** 2 - (values - positive_mean) ** 2
    labels = (log_odds.reshape(2 * steps, tasks, 4).sum(axis=2) > 0).astype(int)

    options = ShedOptions(seed=seed)
    sources = [
        fit_source(f"s{index}", column[:steps], np.arange(steps), options.bins, span=(0, 1))
        for index, column in enumerate(values.T)
    ]
    bounds = np.linspace(0, 1, options.bins + 1)[:, None]
    classifiers = []
    for task in range(tasks):
        own = slice(4 * task, 4 * task + 4)
        if fitted:
            classifiers.append(fit_task(f"t{task}", "-+", labels[:steps, task], sources[own], values[:steps, own]))
        else:
            tables = tuple(np.diff(ndtr((bounds - [1 - mean, mean]) / 0.2), axis=0) for mean in positive_mean[own])
            names = tuple(source.name for source in sources[own])
            classifiers.append(Task(f"t{task}", ("-", "+"), names, np.full(2, 0.5), tables, 1 - np.eye(2)))
    return Trial(Model(tuple(sources), tuple(classifiers), options), values[steps:], labels[steps:])


def traffic(folder: Path, seed: int = 0, days: int = 5) -> Trial:
    """Will a road sensor read under 35 mph in 15 minutes? From itself and its 3 nearest, trained on the first days."""
    speeds = np.loadtxt(folder / "los_speed.csv", delimiter=",", skiprows=1)
    places = np.loadtxt(folder / "sensor_locations.csv", delimiter=",", skiprows=1, usecols=(2, 3))
    places[:, 1] *= np.cos(np.radians(places[:, 0].mean()))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    np.fill_diagonal(distances, -1)
    values, labels = speeds[:-3], (speeds[3:] < 35).astype(int)
    split = days * 288
    # The labels of the last three training steps lie in the test days.
    return _fit(values, labels, distances.argsort(axis=1)[:, :4], split - 3, split, ShedOptions(bins=10, seed=seed))


def occupancy(path: Path, seed: int = 0, train: str = "train", test: str = "test2") -> Trial:
    """Is an office occupied? From its four physical sensors, on two of the authors' three parts."""
    values = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2, 3, 4, 6))
    parts = np.loadtxt(path, str, delimiter=",", skiprows=1, usecols=7)
    values = np.concatenate([values[parts == train], values[parts == test]])
    split = int((parts == train).sum())
    return _fit(values[:, :4], values[:, 4:].astype(int), np.arange(4)[None], split, split, ShedOptions(seed=seed))


def _fit(
    values: np.ndarray, labels: np.ndarray, uses: np.ndarray, train: int, test: int, options: ShedOptions
) -> Trial:
    past = values[:train]
    sources = [fit_source(f"s{index}", column, np.arange(train), options.bins) for index, column in enumerate(past.T)]
    tasks = [
        fit_task(f"t{task}", ("no", "yes"), labels[:train, task], [sources[index] for index in own], past[:, own])
        for task, own in enumerate(uses)
    ]
    return Trial(Model(tuple(sources), tuple(tasks), options), values[test:], labels[test:])
