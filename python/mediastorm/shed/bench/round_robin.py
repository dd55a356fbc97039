"""The baseline that users have: read the sources in turn, and decide on the last value of each."""

import numpy as np

from mediastorm.shed.algorithm.arrays import arrays_of
from mediastorm.shed.algorithm.model import LEVELS
from mediastorm.shed.bench.setups import Trial


def round_robin(trial: Trial, budget: float, first: int = 0) -> np.ndarray:
    """(steps, tasks) decisions by the same classifiers. Until a source is read, its mean stands in."""
    (steps, count), arrays = trial.values.shape, arrays_of(trial.model)
    turns, read = np.arange(int(budget * count * steps)), np.full(trial.values.shape, -1)
    when = np.ceil((turns + 1) / (budget * count) - 1 - 1e-9).astype(int)
    read[when, (first + turns) % count] = when
    means = [source.start @ source.levels.mean(axis=1) for source in trial.model.sources]
    held = np.take_along_axis(np.vstack([trial.values, means]), np.maximum.accumulate(read), axis=0)
    levels = []
    for source, values in zip(trial.model.sources, held.T, strict=True):
        bins = np.searchsorted(source.edges, values, side="right")
        cuts = (source.levels[bins, :-1] + source.levels[bins, 1:]) / 2
        levels.append(bins * LEVELS + (values[:, None] >= cuts).sum(axis=1))
    joint = np.tile(arrays.prior, (steps, 1, 1))
    for link, (task, source) in enumerate(zip(arrays.link_task, arrays.link_source, strict=True)):
        joint[:, task] *= arrays.likelihood[link, levels[source]]
    return np.einsum("stc,tcd->std", joint, arrays.cost_matrix).argmin(axis=2)
