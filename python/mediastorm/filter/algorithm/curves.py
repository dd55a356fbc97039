"""A stage's DET curve: what each false-alarm rate detects, and the threshold that gives it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtr, ndtri

_KNOTS = 200
_MOST_SCORES = 4000


@dataclass(frozen=True)
class Curve:
    """Knots from the strictest threshold to the loosest. Rates are probits, in which the curve is nearly straight."""

    log_odds: np.ndarray
    false_alarms: np.ndarray
    detections: np.ndarray

    def detection(self, point: ArrayLike) -> np.ndarray:
        return ndtr(np.interp(ndtri(point), self.false_alarms, self.detections))

    def threshold(self, point: float) -> float:
        """The least score that passes. A point of 0 passes nothing, and one of 1 everything."""
        if not 0 < point < 1:
            return 1.0 - point
        return float(expit(np.interp(ndtri(point), self.false_alarms, self.log_odds)))

    def point(self, threshold: float) -> float:
        return float(ndtr(np.interp(-logit(threshold), -self.log_odds, self.false_alarms)))

    def precisions(self, point: float, prior: float, keeps: ArrayLike) -> np.ndarray:
        """The share of positives among the best `keeps` of what passes at this point."""
        right = np.r_[0, prior * ndtr(self.detections)]
        passing = right + np.r_[0, (1 - prior) * ndtr(self.false_alarms)]
        kept = (np.asarray(keeps) * (prior * self.detection(point) + (1 - prior) * point)).clip(1e-12)
        return np.interp(kept, passing, right) / kept


def fit_curve(log_odds: np.ndarray, positive: np.ndarray) -> Curve:
    """Each held-out score is spread by a narrow kernel, so that a few dozen give slopes to climb and not stairs."""
    classes = [_thinned(log_odds[~positive]), _thinned(log_odds[positive])]
    # A handful of scores may agree by chance, so the kernel of a small class is never very narrow.
    widths = [max(0.5 * each.std() * len(each) ** -0.2, log_odds.std() / len(each), 0.02) for each in classes]
    margin = 4 * max(widths)
    knots = np.linspace(log_odds.max() + margin, log_odds.min() - margin, _KNOTS)
    false_alarms, detections = (
        ndtri(ndtr((scores - knots[:, None]) / width).mean(axis=1).clip(1e-9, 1 - 1e-9))
        for scores, width in zip(classes, widths, strict=True)
    )
    return Curve(knots, np.maximum.accumulate(false_alarms), detections)


def best_points(curves: list[Curve], scores: np.ndarray, wanted: np.ndarray, false_alarm_cost: float) -> list[float]:
    """The points that do best on labelled items when nothing is overloaded. `scores` is (stages, items)."""
    grid = ndtr(np.linspace(-3, 3, 49))
    worth = np.where(wanted, 1.0, -false_alarm_cost)
    thresholds = [[curve.threshold(point) for point in grid] for curve in curves]
    passes = scores[:, None, :] >= np.array(thresholds)[:, :, None]
    chosen = np.full(len(curves), len(grid) - 1)
    for stage in list(range(len(curves))) * 4:
        others = np.delete(passes[np.arange(len(curves)), chosen], stage, axis=0).all(axis=0)
        gains = passes[stage] @ (worth * others)
        ties = np.flatnonzero(gains >= gains.max() - 1e-9)
        chosen[stage] = ties[np.argmax(curves[stage].detection(grid[ties]) - grid[ties])]
    return [round(float(point), 4) for point in grid[chosen]]


def _thinned(scores: np.ndarray) -> np.ndarray:
    return scores if len(scores) <= _MOST_SCORES else np.quantile(scores, np.linspace(0, 1, _MOST_SCORES))
