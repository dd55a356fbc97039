"""A codebook says how vectors are sorted: a projection, an 8-bit quantiser, a priority vector and centroids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mediastorm.features.distances import euclidean_form, unpacked_bits
from mediastorm.index.ivf import encoding_kernels, kernels
from mediastorm.index.ivf.centroids import Grouped, are_few
from mediastorm.index.ivf.lists import InvertedLists, signed
from mediastorm.index.ivf.projection import Projection
from mediastorm.index.ivf.simd import DIMENSION_MULTIPLE
from mediastorm.records.spec import Spec

IDENTITY = ""  # the id of the codebook that a collection starts with

_STRAY_WEIGHT = 40  # so that the list of strays stays within a few hundredths of the collection
_NO_LINES = np.empty((0, 2))
_BIT_CODES = np.array([64, 192], np.uint8)  # far apart, so that a centroid can lie anywhere between


def is_lossless(spec: Spec) -> bool:
    """Whether a vector is its own code, so that a scan of codes gives true distances."""
    return spec.dtype == "uint8" and spec.metric == "l2"


def is_embedding(spec: Spec) -> bool:
    """Whether codes only approximate the vectors, under one of the usual metrics."""
    return spec.metric in ("l2", "cosine", "ip") and not is_lossless(spec)


@dataclass(frozen=True, eq=False)
class Codebook:
    id: str
    spec: Spec
    centre: np.ndarray  # (width,) float64: the value of code 128
    step: float  # one for all dimensions, which keeps distances in proportion
    priority: np.ndarray  # (width,) dimensions by falling value cardinality
    centroids: np.ndarray  # (lists, width) codes; none for the identity and for `dvc`
    probes: int = 0  # how many lists a search reads unless told otherwise
    projection: Projection | None = None

    @classmethod
    def identity(cls, spec: Spec) -> "Codebook":
        centre, step = (128.0, 1.0) if is_lossless(spec) else (0.0, 1 / 127)
        nothing = np.empty((0, spec.code_dim), np.uint8)
        return cls(IDENTITY, spec, np.full(spec.code_dim, centre), step, np.arange(spec.code_dim), nothing)

    @classmethod
    def from_parts(cls, id: str, spec: Spec, header: dict, parts: list[memoryview]) -> "Codebook":
        kinds = "<f8", "<u2", "u1", "<f8", "<f4"
        centre, priority, centroids, *axes = (np.frombuffer(*pair).copy() for pair in zip(parts, kinds, strict=False))
        projection = Projection(axes[0], header["unit"], axes[1].reshape(-1, spec.dim), header["cap"]) if axes else None
        ordering = priority.astype(np.int64), centroids.reshape(-1, len(centre))
        return cls(id, spec, centre, header["step"], *ordering, header["probes"], projection)

    def to_parts(self) -> tuple[dict, list[np.ndarray]]:
        header = {"step": self.step, "probes": self.probes}
        parts = [self.centre.astype("<f8"), self.priority.astype("<u2"), self.centroids]
        if own := self.projection:
            header |= {"unit": own.unit, "cap": own.cap}
            parts += [own.origin.astype("<f8"), own.basis.astype("<f4")]
        return header, parts

    @property
    def width(self) -> int:
        """How many bytes a vector's code has."""
        return len(self.centre)

    def encode(self, vectors: np.ndarray) -> np.ndarray:
        if vectors.dtype == np.uint8 and is_lossless(self.spec):
            return vectors
        if self.spec.metric == "hamming":
            return _BIT_CODES[unpacked_bits(vectors)]
        vectors = euclidean_form("mpeg7", vectors) if self.spec.metric == "mpeg7" else vectors
        if self.projection:
            return self._quantised(self.projection.apply(vectors, self.spec.metric)[0], False)
        return self._quantised(np.ascontiguousarray(vectors, np.float32), self.spec.metric == "cosine")

    def lists_of(self, vectors: np.ndarray) -> np.ndarray:
        """Under a projection, the last list has no centroid. It is for strays, and every query reads it."""
        if not self.projection:
            return self.assign(self.encode(vectors))
        coordinates, rests = self.projection.apply(vectors, self.spec.metric)
        list_ids = self.assign(self._quantised(coordinates, False))
        return np.where(self.projection.strays(rests), len(self.centroids) - 1, list_ids)

    def assign(self, codes: np.ndarray) -> np.ndarray:
        """Each code's nearest centroid, or among many centroids one that is nearly so."""
        if not len(self.centroids):
            return np.zeros(len(codes), np.int64)
        if are_few(self.centroids, is_embedding(self.spec)):
            return self._homes.nearest(signed(codes), 1)[:, 0]
        return self._grouped.near(signed(codes))

    def wear(self, list_ids: np.ndarray) -> int:
        """How far new vectors of these lists bring the next training."""
        strays = np.count_nonzero(list_ids == len(self.centroids) - 1) if self.projection else 0
        return len(list_ids) + _STRAY_WEIGHT * int(strays)

    def onto_sphere(self, codes: np.ndarray) -> np.ndarray:
        """Under cosine, centroids of length 1 rank by their direction alone, however far the query is from all."""
        if self.spec.metric != "cosine":
            return codes
        zero, radius = 128 - self.centre / self.step, 1 / self.step
        if projection := self.projection:
            zero = zero - projection.basis @ projection.origin / projection.unit / self.step
            radius /= projection.unit
        lengths = np.linalg.norm(codes - zero, axis=1, keepdims=True)
        return np.clip(zero + (codes - zero) * radius / np.maximum(lengths, 1e-9), 0, 255)

    def biases(self, codes: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """What a scan adds to these rows' products. Clipping hides how large one is, so such rows are always kept."""
        if self.spec.metric != "ip":
            return norms
        if self.projection:  # many of them are strays, which every query would have to measure
            return np.zeros_like(norms)
        return np.where((codes.min(axis=1) == 0) | (codes.max(axis=1) == 255), np.int32(kernels.FAVOURED_BIAS), 0)

    def scan_queries(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Queries as a scan takes them and, for the inner product, the lines from their scores to distances."""
        if self.spec.metric != "ip":
            return signed(self.encode(queries)), _NO_LINES
        floats = self.projection.directions(queries) if self.projection else np.ascontiguousarray(queries, np.float32)
        codes = np.zeros((len(floats), self.width + -self.width % DIMENSION_MULTIPLE), np.int8)
        encoding_kernels.quantise_directions(floats, self.centre, self.step, codes, lines := np.empty((len(codes), 2)))
        return codes, lines

    def are_foreign(self, scan_queries: np.ndarray) -> np.ndarray:
        """True for the queries that lie mostly outside the projection, as words do among photos."""
        if not self.projection or self.spec.metric == "ip":
            return np.zeros(len(scan_queries), bool)
        return scan_queries[:, self.width - 1] <= max(-128, round(-self.centre[-1] / self.step))

    def nearest_lists(self, scan_queries: np.ndarray, count: int, leading: int = 0) -> np.ndarray:
        """The `leading` nearest come first, and otherwise there is no order."""
        return self._centroids.nearest_unordered(scan_queries, count, self._probe_bias, leading)

    def list_scores(self, scan_queries: np.ndarray) -> np.ndarray:
        """(queries, lists): what `nearest_lists` takes the lowest of."""
        products = scan_queries[:, : self.width].astype(np.float64) @ self.centroids.T.astype(np.float64)
        return self._probe_bias[: len(self.centroids)] - 2 * products

    def _quantised(self, floats: np.ndarray, normalise: bool) -> np.ndarray:
        encoding_kernels.quantise(floats, normalise, self.centre, self.step, codes := np.empty(floats.shape, np.uint8))
        return codes

    @cached_property
    def _homes(self) -> InvertedLists:
        return InvertedLists.of(self.centroids[:-1]) if self.projection else self._centroids

    @cached_property
    def _grouped(self) -> Grouped:
        return Grouped(self.centroids[:-1] if self.projection else self.centroids, is_embedding(self.spec))

    @cached_property
    def _centroids(self) -> InvertedLists:
        return InvertedLists.of(self.centroids)

    @cached_property
    def _probe_bias(self) -> np.ndarray:
        bias = ranking_bias(self.spec, self._centroids.bias).copy()
        if self.projection:
            bias[len(self.centroids) - 1] = -kernels.NO_SCORE
        return bias


def ranking_bias(spec: Spec, bias: np.ndarray) -> np.ndarray:
    """The inner product ranks by the dot product alone."""
    return np.where(bias == kernels.HIDDEN_BIAS, bias, np.int32(0)) if spec.metric == "ip" else bias
