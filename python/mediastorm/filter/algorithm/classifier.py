"""A stage's classifier and its calibration. scikit-learn fits them, and plain arrays are all that is kept."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

CLASSIFIERS = ("kernel", "linear")

_LANDMARKS = 1024
_SHARPNESS = 2  # of the kernel, for features with a mean variance of 1
_ROWS_AT_ONCE = 4096
_SUREST = 15.0  # log-odds; no score is ever 0 or 1


@dataclass(frozen=True)
class Classifier:
    """Linear in the standardised features, or in their Gaussian similarity to some landmarks."""

    mean: np.ndarray  # (dim,)
    scale: np.ndarray  # (dim,)
    landmarks: np.ndarray  # (count, dim), and none for a linear one
    weights: np.ndarray  # (count,) or (dim,)
    onward: np.ndarray | None = None  # weights that tell whether the later stages want an item too

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.heads(features)[0]

    def heads(self, features: np.ndarray) -> np.ndarray:
        """A row of raw scores for `weights`, and one for `onward` if it has those."""
        weights = np.array([self.weights] if self.onward is None else [self.weights, self.onward])
        starts = range(0, len(features), _ROWS_AT_ONCE)
        return np.hstack([weights @ self._basis(features[at : at + _ROWS_AT_ONCE]).T for at in starts])

    def standardised(self, features: np.ndarray) -> np.ndarray:
        return ((features - self.mean) / self.scale).clip(-1e6, 1e6).astype(np.float32)

    def _basis(self, features: np.ndarray) -> np.ndarray:
        rows = self.standardised(features)
        if not len(self.landmarks):
            return rows
        lengths = np.einsum("ij,ij->i", self.landmarks, self.landmarks)
        squares = (rows * rows).sum(axis=1)[:, None] + lengths - 2 * rows @ self.landmarks.T
        return np.exp(-_SHARPNESS / rows.shape[1] * squares.clip(0))


@dataclass(frozen=True)
class Calibration:
    """Platt's: the log-odds of a positive are linear in the raw score, or in its logit if it is a probability."""

    slope: float
    offset: float
    of_probability: bool

    def log_odds(self, raw: np.ndarray) -> np.ndarray:
        return (self.slope * _unbounded(raw, self.of_probability) + self.offset).clip(-_SUREST, _SUREST)


def fit_classifier(
    features: np.ndarray, positive: np.ndarray, kind: str, seed: int, one_unit: bool, wanted: np.ndarray | None = None
) -> Classifier:
    """With `one_unit`, distances between the features already mean something, so all are scaled alike.

    `wanted` marks the positives that the later stages should pass too.
    """
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import LogisticRegression, RidgeClassifier
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(features)
    scale = np.full_like(scaler.scale_, scaler.var_.mean() ** 0.5 or 1) if one_unit else scaler.scale_
    rows = (features - scaler.mean_) / scale
    targets: list[tuple[Any, np.ndarray]] = [(np.s_[:], positive)] + ([] if wanted is None else [(positive, wanted)])
    if kind == "linear":
        landmarks, fit = rows[:0], LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000).fit
        heads = [fit(rows[some], labels[some]).coef_[0] for some, labels in targets]
    else:
        count = min(_LANDMARKS, len(rows))
        kernel = Nystroem(gamma=_SHARPNESS / rows.shape[1], n_components=count, random_state=seed)
        mapped, fit = kernel.fit_transform(rows), RidgeClassifier(alpha=0.1, class_weight="balanced").fit
        heads = [kernel.normalization_.T @ fit(mapped[some], labels[some]).coef_.ravel() for some, labels in targets]
        landmarks = kernel.components_
    return Classifier(*(np.asarray(part, np.float32) for part in (scaler.mean_, scale, landmarks, *heads)))


def fit_calibration(raw: np.ndarray, positive: np.ndarray) -> Calibration:
    from sklearn.linear_model import LogisticRegression

    of_probability = bool(raw.min() >= 0 and raw.max() <= 1)
    scores = _unbounded(raw, of_probability)
    centre, spread = scores.mean(), scores.std() or 1.0
    fit = LogisticRegression(C=10).fit(((scores - centre) / spread)[:, None], positive)
    slope = float(fit.coef_[0, 0] / spread)
    return Calibration(slope, float(fit.intercept_[0] - slope * centre), of_probability)


def _unbounded(raw: np.ndarray, of_probability: bool) -> np.ndarray:
    raw = raw.astype(np.float64)
    return logit(raw.clip(1e-7, 1 - 1e-7)) if of_probability else raw
