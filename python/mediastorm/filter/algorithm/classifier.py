"""A stage's classifier and its calibration. scikit-learn fits them, and plain arrays are all that is kept."""

from dataclasses import dataclass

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

    def __call__(self, features: np.ndarray) -> np.ndarray:
        starts = range(0, len(features), _ROWS_AT_ONCE)
        return np.concatenate([self._basis(features[at : at + _ROWS_AT_ONCE]) @ self.weights for at in starts])

    def _basis(self, features: np.ndarray) -> np.ndarray:
        rows = ((features - self.mean) / self.scale).clip(-1e6, 1e6).astype(np.float32)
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


def fit_classifier(features: np.ndarray, positive: np.ndarray, kind: str, seed: int, one_unit: bool) -> Classifier:
    """With `one_unit`, distances between the features already mean something, so all are scaled alike."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import LogisticRegression, RidgeClassifier
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(features)
    scale = np.full_like(scaler.scale_, scaler.var_.mean() ** 0.5 or 1) if one_unit else scaler.scale_
    rows = (features - scaler.mean_) / scale
    if kind == "linear":
        landmarks = rows[:0]
        weights = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000).fit(rows, positive).coef_[0]
    else:
        count = min(_LANDMARKS, len(rows))
        kernel = Nystroem(gamma=_SHARPNESS / rows.shape[1], n_components=count, random_state=seed)
        ridge = RidgeClassifier(alpha=0.1, class_weight="balanced").fit(kernel.fit_transform(rows), positive)
        landmarks, weights = kernel.components_, kernel.normalization_.T @ ridge.coef_.ravel()
    return Classifier(*(np.asarray(part, np.float32) for part in (scaler.mean_, scale, landmarks, weights)))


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
