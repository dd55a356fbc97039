"""The principal dimensions of a collection's embeddings, in which their codes are a fraction as long."""

from dataclasses import dataclass

import numpy as np

from mediastorm.features.distances import euclidean_form
from mediastorm.index.ivf import encoding_kernels
from mediastorm.index.ivf.encoding_kernels import EXCESS, FOLDED, PLAIN
from mediastorm.index.ivf.simd import DIMENSION_MULTIPLE
from mediastorm.records.spec import Spec

_LEAST_ROWS = 20_000  # fewer are quick to scan as they are
_USUAL_SHARE, _MOST_SHARE = 0.44, 0.75  # of the dimensions. The first keeps the codes under an eighth of float32.
_LEAST_WIDTH, _MOST_WIDTH = 32, 512  # a codebook must fit in one value of HBase
_NEGLIGIBLE_VARIANCE = 0.005
_FITTED_ROWS = 8192
_TRIAL_QUERIES, _TRIAL_CANDIDATES, _TRIAL_RECALL = 200, 24, 0.97


@dataclass(frozen=True, eq=False)
class Projection:
    """A vector's coordinates along the basis, and a last one from the length of the rest, which those leave out.

    Under l2 and cosine that is the length itself, which beyond `cap` falls back to 0. A query of another kind, such as
    words among photos, then ranks rows by their products, and no distance exceeds the true one. Under the inner product
    it is the excess over `cap`, which gives unusual rows the benefit of the doubt.
    """

    origin: np.ndarray  # (dim,) float64
    unit: float  # the length that is 1 in the coordinates
    basis: np.ndarray  # (width, dim) float32: orthonormal but for the last row, which is zero
    cap: float

    def apply(self, vectors: np.ndarray, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates, and the lengths of the rests."""
        return self._project(vectors, metric == "cosine", self.origin, self.unit, EXCESS if metric == "ip" else FOLDED)

    def directions(self, queries: np.ndarray) -> np.ndarray:
        """For an inner product."""
        return self._project(queries, True, np.zeros(len(self.origin)), 1.0, PLAIN)[0]

    def strays(self, rests: np.ndarray) -> np.ndarray:
        """True for the vectors that are unlike those that it was fitted to."""
        return rests > 1.1 * self.cap + 0.01

    def _project(
        self, vectors: np.ndarray, normalise: bool, origin: np.ndarray, unit: float, last: int
    ) -> tuple[np.ndarray, np.ndarray]:
        floats = np.ascontiguousarray(vectors, np.float32)
        out, rests = np.empty((len(floats), len(self.basis)), np.float32), np.empty(len(floats), np.float32)
        encoding_kernels.project(floats, normalise, origin, unit, self.basis, self.cap, last, out, rests)
        return out, rests


def fit(spec: Spec, sample: np.ndarray, rows: int) -> Projection | None:
    """None unless it keeps a vector's neighbours among its first candidates.

    Queries like the data would do with fewer dimensions than it usually takes, but those of another kind would not.
    """
    widths = list(range(_LEAST_WIDTH, int(min(_MOST_SHARE * spec.dim, _MOST_WIDTH)) + 1, DIMENSION_MULTIPLE))
    if rows < _LEAST_ROWS or not widths or spec.key == "dvc" or len(sample) < 5 * _TRIAL_QUERIES:
        return None
    random = np.random.default_rng(0)
    vectors = euclidean_form(spec.metric, sample[random.permutation(len(sample))[:_FITTED_ROWS]])
    # A few wild vectors must not choose the axes.
    lengths = np.linalg.norm(vectors - np.median(vectors[:255], axis=0), axis=1)
    vectors = vectors[lengths <= 8 * (unit := float(np.quantile(lengths, 0.9)))]
    if not unit:
        return None
    origin = vectors.mean(axis=0)
    centred = ((vectors - origin) / unit).astype(np.float32)
    axes = _principal_axes(centred[_TRIAL_QUERIES:], origin if spec.metric == "cosine" else None)
    coordinates = centred @ axes.T
    left_out = 1 - np.cumsum(variances := (coordinates**2).sum(axis=0)) / max(variances.sum(), 1e-30)
    usual = [one for one in widths if one <= _USUAL_SHARE * spec.dim] or widths[:1]
    least = next((one for one in usual if left_out[one - 2] < _NEGLIGIBLE_VARIANCE), usual[-1])
    queries = (vectors[:_TRIAL_QUERIES] / np.abs(vectors).max()).astype(np.float32) @ axes.T
    if not (
        width := _width_needed(coordinates, queries if spec.metric == "ip" else None, widths[widths.index(least) :])
    ):
        return None
    # Turned at random, all coordinates have one range, so one step suits them.
    basis = np.zeros((width, spec.dim), np.float32)
    basis[:-1] = np.linalg.qr(random.standard_normal((width - 1, width - 1)))[0] @ axes[: width - 1]
    rests = Projection(origin, unit, basis, 0.0).apply(vectors, spec.metric)[1]
    return Projection(origin, unit, basis, float(np.quantile(rests, 0.999)))


def _principal_axes(centred: np.ndarray, first: np.ndarray | None) -> np.ndarray:
    """By falling variance. With the mean as the `first`, the centre of the unit sphere is among the projections."""
    scatter = centred.T @ centred / len(centred)
    if first is not None and first.any():
        direction = (first / np.linalg.norm(first)).astype(np.float32)
        scatter += 100 * np.outer(direction, direction)
    return np.ascontiguousarray(np.linalg.eigh(scatter)[1].T[::-1])


def _width_needed(coordinates: np.ndarray, products_with: np.ndarray | None, widths: list[int]) -> int | None:
    queries, rows = coordinates[:_TRIAL_QUERIES], coordinates[_TRIAL_QUERIES:]

    def scores(axes: slice) -> np.ndarray:
        if products_with is not None:
            return -products_with[:, axes] @ rows[:, axes].T
        return (rows[:, axes] ** 2).sum(axis=1) - 2 * queries[:, axes] @ rows[:, axes].T

    neighbours, partial, done = np.argpartition(scores(slice(None)), 10)[:, :10], np.float32(0), 0
    for width in widths:
        partial = partial + scores(slice(done, done := width - 1))
        last = np.partition(partial, _TRIAL_CANDIDATES)[:, _TRIAL_CANDIDATES, None]
        if (np.take_along_axis(partial, neighbours, axis=1) < last).mean() >= _TRIAL_RECALL:
            return width
    return None
