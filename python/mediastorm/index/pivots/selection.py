"""Sparse Spatial Selection (Brisaboa, Fariña, Pedreira and Reyes): an object far from every pivot becomes one."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.index.pivots.space import metric_distances

SAMPLE = 500  # vectors that the largest distance is estimated from
MAX_PIVOTS = 256

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Rule:
    alpha: float = 0.4  # pivots are at least alpha times the largest distance apart
    max_pivots: int = 64
    max_distance: float | None = None  # else it is estimated

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, int | float) and 0 < self.alpha <= 1):
            raise UsageError(f"alpha is {self.alpha!r}; give a number above 0 and up to 1, such as 0.4")
        if type(self.max_pivots) is not int or not 1 <= self.max_pivots <= MAX_PIVOTS:
            raise UsageError(f"the most pivots is {self.max_pivots!r}; give a whole number from 1 to {MAX_PIVOTS}")
        given = self.max_distance
        if given is not None and not (isinstance(given, int | float) and 1e-30 <= given < math.inf):
            raise UsageError(f"the largest distance is {given!r}; give a number above 0, or leave it to be estimated")


@dataclass(frozen=True, eq=False)
class Pivots:
    """Pivots are only ever added, and the largest distance is set once. So a stored distance stays true."""

    metric: str
    rule: Rule
    largest: float  # in the metric's own unit; 0 until it is known
    vectors: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def is_full(self) -> bool:
        return len(self) >= self.rule.max_pivots

    def distances(self, vectors: np.ndarray, first: int = 0) -> np.ndarray:
        """(pivots from `first` on, vectors), as shares of the largest distance."""
        return metric_distances(self.metric, self.vectors[first:], vectors) / self.largest

    def far(self, vectors: np.ndarray) -> np.ndarray:
        """Those that no pivot rules out."""
        return vectors[self.distances(vectors).min(axis=0) >= self.rule.alpha] if len(self) else vectors

    def offered(self, vectors: np.ndarray) -> "Pivots":
        """With those of `vectors` that the rule admits, in their order. Itself if nothing changes.

        While the largest distance is unknown, it takes SAMPLE vectors at once, not all alike, to change anything.
        """
        pivots = self
        if not self.largest:
            if len(vectors) < SAMPLE:
                return self
            sample = vectors[:: len(vectors) // SAMPLE]
            if not (largest := float(metric_distances(self.metric, sample, sample).max())):
                return self
            pivots = replace(self, largest=largest)
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            waiting = vectors[:0] if pivots.is_full else pivots.far(vectors[start : start + _ROWS_AT_ONCE])
            while len(waiting) and not pivots.is_full:
                pivots = replace(pivots, vectors=np.concatenate([pivots.vectors, waiting[:1]]))
                waiting = waiting[1:][pivots.distances(waiting[1:], len(pivots) - 1)[0] >= self.rule.alpha]
        return pivots
