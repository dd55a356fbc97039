"""Fit a source's bins and Markov chain, and a task's naive Bayes classifier."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from mediastorm.shed.algorithm.model import LEVELS, Camera, ReadingSource, Task

_OUTLIERS = 0.005
_STRETCHES = 5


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
    count, labelled = len(classes), labels >= 0
    labels, values = labels[labelled], values[labelled]
    prior = (np.bincount(labels, minlength=count) + 1) / (len(labels) + count)
    costs = 1 - np.eye(count) if cost_matrix is None else np.asarray(cost_matrix, float)
    tables = [_likelihood(source, column, labels, count) for source, column in zip(sources, values.T, strict=True)]
    if len(np.unique(labels)) == 1:  # a constant task, which no reading changes
        prior, tables = np.where(np.arange(count) == labels[0], 1, 1e-9), [np.ones_like(one) for one in tables]
    elif len(sources) > 1:
        weights = _weights(sources, values, labels, prior)
        tables = [table**weight for table, weight in zip(tables, weights, strict=True)]
    return Task(name, tuple(classes), tuple(source.name for source in sources), prior, tuple(tables), costs)


def _likelihood(source: ReadingSource, column: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    rows = np.isfinite(column)
    states = np.searchsorted(source.edges, column[rows], side="right")
    seen = np.bincount(states * count + labels[rows], minlength=source.bins * count).reshape(source.bins, count)
    # Smoothing in proportion to each class keeps a thin bin from favouring the rare class.
    smoothed = seen + count * (seen.sum(axis=0) + 1) / (seen.sum() + count)
    empty = seen.sum(axis=1) == 0
    if empty.any() and rows.any():
        smoothed[empty] = count * _trend(column[rows], labels[rows], count, source.levels[empty].mean(axis=1))
    return smoothed / smoothed.sum(axis=0)


def _weights(sources: Sequence[ReadingSource], values: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """How much of each source's evidence counts. Naive Bayes takes it all, even if another source has said the same.

    They are fitted to stretches of time that the likelihoods have not seen, so a source that drifts counts for little.
    """
    from scipy.optimize import minimize

    evidence, rows = np.zeros((len(labels), len(prior), len(sources))), np.arange(len(labels))
    for stretch in np.array_split(rows, _STRETCHES):
        for at, (source, column) in enumerate(zip(sources, values.T, strict=True)):
            table = _likelihood(source, np.delete(column, stretch), np.delete(labels, stretch), len(prior))
            known = stretch[np.isfinite(column[stretch])]
            evidence[known, :, at] = np.log(table)[np.searchsorted(source.edges, column[known], side="right")]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(evidence @ weights + np.log(prior), axis=1)
        slope = np.einsum("rc,rcs->s", np.exp(logs), evidence) - evidence[rows, labels].sum(axis=0)
        return ((weights - 1) ** 2).sum() / 2 - logs[rows, labels].sum(), slope + weights - 1

    return minimize(loss, np.ones(len(sources)), jac=True, bounds=[(0, 1)] * len(sources)).x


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
