"""A codebook says how vectors are sorted: an 8-bit quantiser, a priority vector and, for `cells`, centroids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mediastorm.features.distances import euclidean_form, unpacked_bits
from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.centroids import FEW_LISTS, Grouped
from mediastorm.index.ivf.lists import InvertedLists, signed, squared_distances
from mediastorm.records.spec import Spec

IDENTITY = ""  # the id of the codebook that a collection starts with

_BIT_CODES = np.array([64, 192], np.uint8)  # far apart, so that a centroid can lie anywhere between


def is_lossless(spec: Spec) -> bool:
    """Whether a vector is its own code, so that a scan of codes gives true distances."""
    return spec.dtype == "uint8" and spec.metric == "l2"


@dataclass(frozen=True, eq=False)
class Codebook:
    id: str
    spec: Spec
    centre: np.ndarray  # (dim,) float64: the value of code 128
    step: float  # one for all dimensions, which keeps distances in proportion
    priority: np.ndarray  # (dim,) dimensions by falling value cardinality
    centroids: np.ndarray  # (lists, dim) codes; none for the identity and for `dvc`
    probes: int = 0  # how many lists a search reads unless told otherwise

    @classmethod
    def identity(cls, spec: Spec) -> "Codebook":
        centre, step = (128.0, 1.0) if is_lossless(spec) else (0.0, 1 / 127)
        nothing = np.empty((0, spec.code_dim), np.uint8)
        return cls(IDENTITY, spec, np.full(spec.code_dim, centre), step, np.arange(spec.code_dim), nothing)

    def encode(self, vectors: np.ndarray) -> np.ndarray:
        if vectors.dtype == np.uint8 and is_lossless(self.spec):
            return vectors
        if self.spec.metric == "hamming":
            return _BIT_CODES[unpacked_bits(vectors)]
        codes = np.empty(vectors.shape, np.uint8)
        vectors = euclidean_form("mpeg7", vectors) if self.spec.metric == "mpeg7" else vectors
        floats = np.ascontiguousarray(vectors, np.float32)
        kernels.quantise(floats, self.spec.metric == "cosine", self.centre, self.step, codes)
        return codes

    def assign(self, codes: np.ndarray) -> np.ndarray:
        """Each code's nearest centroid, or among many centroids one that is nearly so."""
        if len(self.centroids) > FEW_LISTS:
            return self._grouped.near(signed(codes))
        if not len(self.centroids):
            return np.zeros(len(codes), np.int64)
        return self._centroids.nearest(signed(codes), 1)[:, 0]

    def biases(self, codes: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """What a scan adds to these rows' products. Clipping hides how large one is, so such rows are always kept."""
        if self.spec.metric != "ip":
            return norms
        return np.where((codes.min(axis=1) == 0) | (codes.max(axis=1) == 255), np.int32(kernels.FAVOURED_BIAS), 0)

    def scan_queries(self, queries: np.ndarray) -> np.ndarray:
        """Queries as a scan takes them. For the inner product only their direction matters."""
        if self.spec.metric == "ip":
            return signed((np.rint(queries / _query_steps(queries)[:, None]) + 128).astype(np.uint8))
        return signed(self.encode(queries))

    def candidates(self, k: int) -> int:
        """How many of the best codes to rank by their true distance, for k hits."""
        return 50 + 5 * k if self.spec.metric == "mpeg7" else k + 6 + k // 2

    def least_distances(self, queries: np.ndarray, scan_queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """How near a row can truly be whose code scored this or worse, allowing for rounding noise.

        Clipping needs no allowance: it only makes a Euclidean distance seem shorter.
        """
        dim = self.spec.dim
        # The codes of bits are exact. Those of MPEG-7 bound nothing, so it gets more candidates instead.
        if self.spec.metric in ("hamming", "mpeg7"):
            return np.full(len(queries), np.inf)
        if self.spec.metric == "ip":
            wide = scan_queries.astype(np.float64)
            noise = 4 * np.sqrt(((wide * wide).sum(axis=1) + dim * 64**2) / 12)
            products = -scores / 2 - 128 * wide.sum(axis=1) + noise
            return -(queries @ self.centre + products * self.step * _query_steps(queries))
        # Rounding both ends adds 1/6 a dimension to a square, and noise of deviation 0.41 to its root.
        squares = squared_distances(scores[:, None], scan_queries)[:, 0] - dim / 6
        least = np.maximum(np.sqrt(np.maximum(squares, 0)) - 1.5, 0) * self.step
        return least**2 / 2 if self.spec.metric == "cosine" else least

    def nearest_lists(self, scan_queries: np.ndarray, count: int) -> np.ndarray:
        """In any order."""
        return self._centroids.nearest_unordered(scan_queries, min(count, len(self.centroids)), self._probe_bias)

    def list_scores(self, scan_queries: np.ndarray) -> np.ndarray:
        """(queries, lists): what `nearest_lists` takes the lowest of."""
        products = scan_queries[:, : self.spec.code_dim].astype(np.float64) @ self.centroids.T.astype(np.float64)
        return self._probe_bias[: len(self.centroids)] - 2 * products

    @cached_property
    def _grouped(self) -> Grouped:
        return Grouped(self.centroids)

    @cached_property
    def _centroids(self) -> InvertedLists:
        return InvertedLists.of(self.centroids)

    @cached_property
    def _probe_bias(self) -> np.ndarray:
        return ranking_bias(self.spec, self._centroids.bias)


def _query_steps(queries: np.ndarray) -> np.ndarray:
    largest = np.abs(queries.astype(np.float64)).max(axis=1)
    return np.where(largest > 0, largest, 1) / 127


def ranking_bias(spec: Spec, bias: np.ndarray) -> np.ndarray:
    """The inner product ranks by the dot product alone."""
    return np.where(bias == kernels.HIDDEN_BIAS, bias, np.int32(0)) if spec.metric == "ip" else bias
