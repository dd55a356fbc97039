"""What labelled items say of a running chain: how often it is right, and how far its scores are off."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, logit

Correction = tuple[float, float]  # the slope and the offset of a score's log-odds
NO_CORRECTION: Correction = (1.0, 0.0)

_BINS = np.linspace(-15, 15, 121)  # of log-odds
_REMEMBERED = 2000  # labels of a stage
_TRUST = np.array([10.0, 3.0])  # in the trained slope and offset: a few labels move them little
_LEAST_SLOPE = 0.05


@dataclass
class Feedback:
    """Its fields are plain numbers and lists, so that they can be saved."""

    tally: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(("count", "detections", "false_alarms", "misses"), 0)
    )
    counts: list[list[list[float]]] = field(default_factory=list)  # for each stage: negatives and positives, by bin

    def add(self, scores: np.ndarray, truths: np.ndarray, accepted: np.ndarray) -> None:
        """`scores` and `truths` are (items, stages)."""
        wanted = truths.all(axis=1)
        for name, rows in zip(
            self.tally, (wanted | True, accepted & wanted, accepted & ~wanted, ~accepted & wanted), strict=True
        ):
            self.tally[name] += int(rows.sum())
        counts = np.array(self.counts or np.zeros((truths.shape[1], 2, len(_BINS))))
        for stage, own in enumerate(counts):
            rows = truths[:, :stage].all(axis=1)  # as in training
            bins = abs(logit(scores[rows, stage, None]) - _BINS).argmin(axis=1)
            np.add.at(own, (truths[rows, stage].astype(int), bins), 1)
            own /= max(1, own.sum() / _REMEMBERED)
        self.counts = counts.tolist()

    def correction(self, stage: int) -> Correction:
        """A logistic fit of the labels to the scores. It stays right if items were chosen for labelling by score."""
        from scipy.optimize import minimize

        if not self.counts:
            return NO_CORRECTION
        negatives, positives = self.counts[stage]

        def loss(line: np.ndarray) -> float:
            odds = line[0] * _BINS + line[1]
            surprise = np.logaddexp(0, odds) @ negatives + np.logaddexp(0, -odds) @ positives
            return surprise + _TRUST @ (line - NO_CORRECTION) ** 2 / 2

        slope, offset = minimize(loss, NO_CORRECTION, bounds=[(_LEAST_SLOPE, None), (None, None)]).x
        return float(slope), float(offset)


def corrected(scores: np.ndarray | float, correction: Correction) -> np.ndarray:
    return np.asarray(scores) if correction == NO_CORRECTION else expit(correction[0] * logit(scores) + correction[1])


def uncorrected(score: float, correction: Correction) -> float:
    return float(expit((logit(score) - correction[1]) / correction[0]))
