"""Fit a source's bins and Markov chain, and a task's naive Bayes classifier."""

from collections.abc import Sequence

import numpy as np

from mediastorm.shed.algorithm.model import LEVELS, Camera, ReadingSource, Task

_OUTLIERS = 0.005


def fit_source(
    name: str,
    values: np.ndarray,
    steps: np.ndarray,
    bins: int,
    *,
    cost: float = 1.0,
    span: tuple[float, float] | None = None,
    camera: Camera | None = None,
) -> ReadingSource:
    """`values[i]` was read at the rising step `steps[i]`, or is NaN. With `span`, the bins divide it evenly."""
    present = np.isfinite(values)
    values, steps = values[present], steps[present]
    edges = np.linspace(*span, bins + 1)[1:-1] if span else _edges(values, bins)
    size = len(edges) + 1
    states = np.searchsorted(edges, values, side="right")
    visits = np.bincount(states, minlength=size)
    shares = (np.arange(LEVELS) + 0.5) / LEVELS
    if span:
        levels = span[0] + (span[1] - span[0]) / bins * (np.arange(bins)[:, None] + shares)
    else:
        ranks = (np.cumsum(visits) - visits)[:, None] + visits[:, None] * shares
        levels = np.sort(values)[np.minimum(ranks.astype(int), len(values) - 1)]

    adjacent = np.diff(steps) == 1
    origins, targets = states[:-1][adjacent], states[1:][adjacent]
    moves = np.bincount(origins * size + targets, minlength=size * size).reshape(size, size)
    start = (visits + 1 / size) / (len(values) + 1)
    return ReadingSource(name, edges, levels, start, moves + _usual_moves(targets - origins, size), cost, camera)


def fit_task(
    name: str,
    classes: Sequence[str],
    labels: np.ndarray,
    sources: Sequence[ReadingSource],
    values: np.ndarray,
    cost_matrix: np.ndarray | None = None,
) -> Task:
    """`labels` (rows,) index `classes`, or are -1. `values` (rows, sources) are NaN where there is no reading."""
    count = len(classes)
    labelled = labels >= 0
    likelihoods = []
    for source, column in zip(sources, values.T, strict=True):
        rows = labelled & np.isfinite(column)
        size = source.bins
        states = np.searchsorted(source.edges, column[rows], side="right")
        seen = np.bincount(states * count + labels[rows], minlength=size * count).reshape(size, count)
        # Smoothing in proportion to each class keeps a thin bin from favouring the rare class.
        smoothed = seen + count * (seen.sum(axis=0) + 1) / (seen.sum() + count)
        empty = seen.sum(axis=1) == 0
        if empty.any() and rows.any():
            smoothed[empty] = count * _trend(column[rows], labels[rows], count, source.levels[empty].mean(axis=1))
        likelihoods.append(smoothed / smoothed.sum(axis=0))
    prior = (np.bincount(labels[labelled], minlength=count) + 1) / (labelled.sum() + count)
    costs = 1 - np.eye(count) if cost_matrix is None else np.asarray(cost_matrix, float)
    return Task(name, tuple(classes), tuple(source.name for source in sources), prior, tuple(likelihoods), costs)


def _trend(values: np.ndarray, labels: np.ndarray, count: int, unseen: np.ndarray) -> np.ndarray:
    """P(class) at values that training never showed, if the classes are normal with one variance."""
    sizes = np.bincount(labels, minlength=count) + 1
    means = (np.bincount(labels, values, count) + values.mean()) / sizes
    variance = np.mean((values - means[labels]) ** 2) + 1e-12
    logs = np.log(sizes) - (unseen[:, None] - means) ** 2 / (2 * variance)
    odds = np.exp(logs - logs.max(axis=1, keepdims=True)) + 1e-3
    return odds / odds.sum(axis=1, keepdims=True)


def _edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Halfway between equal widths, which waste bins on a long tail, and equal counts, which blur rare values."""
    distinct, counts = np.unique(values, return_counts=True)
    gaps = (distinct[:-1] + distinct[1:]) / 2
    if len(distinct) <= bins:
        return gaps
    low, high = np.quantile(values, [_OUTLIERS, 1 - _OUTLIERS])
    if low == high:
        low, high = distinct[0], distinct[-1]
    position = (np.cumsum(counts)[:-1] / len(values) + np.clip((gaps - low) / (high - low), 0, 1)) / 2
    chosen = np.searchsorted(position, np.arange(1, bins) / bins)
    return np.unique(gaps[np.minimum(chosen, len(gaps) - 1)])


def _usual_moves(jumps: np.ndarray, size: int) -> np.ndarray:
    """One made-up move out of each bin, as far as the source usually jumps: all that an unvisited bin has."""
    by_length = np.bincount(np.abs(jumps), minlength=size) + 1 / size
    by_length[1:] /= 2
    moves = by_length[np.abs(np.subtract.outer(np.arange(size), np.arange(size)))]
    return moves / moves.sum(axis=1, keepdims=True)
