"""The distances that answers are ranked by, in float64 so that no float32 input can overflow them."""

import numpy as np


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d->...", vectors, vectors)


def unpacked_bits(vectors: np.ndarray) -> np.ndarray:
    """Their squared Euclidean distance is the Hamming distance."""
    return np.unpackbits(vectors.astype(np.uint8), axis=-1)


def euclidean_form(metric: str, vectors: np.ndarray) -> np.ndarray:
    """The vectors that IVF centroids are trained on."""
    if metric == "mpeg7":
        from mediastorm.features import mpeg7

        return mpeg7.euclidean_form(vectors)
    if metric == "hamming":
        return unpacked_bits(vectors).astype(np.float64)
    wide = vectors.astype(np.float64)
    if metric == "cosine":
        wide /= np.sqrt(_squares(wide))[..., None]
    return wide


def to_candidates(metric: str, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """(q, dim) and (q, c, dim) -> (q, c): the distance from each query to its own candidates, as it is reported."""
    if metric == "mpeg7":
        from mediastorm.features import mpeg7

        return mpeg7.distances(queries, candidates).astype(np.float64)
    if metric == "hamming":
        return unpacked_bits(queries.astype(np.uint8)[:, None] ^ candidates).sum(axis=2, dtype=np.float64)
    left, right = euclidean_form(metric, queries), euclidean_form(metric, candidates)
    if metric == "ip":
        return 0.0 - np.einsum("qd,qcd->qc", left, right)
    right -= left[:, None]
    # Half the squared chord is 1 - cosine, and is exactly 0 for a vector and itself.
    return _squares(right) / 2 if metric == "cosine" else np.sqrt(_squares(right))


def ranking(metric: str, queries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(q, dim) and (n, dim) -> (q, n) scores that order each query's vectors as `to_candidates` does."""
    if metric == "mpeg7":
        from mediastorm.features import mpeg7

        return mpeg7.all_distances(queries, vectors).astype(np.float64)
    left, right = euclidean_form(metric, queries), euclidean_form(metric, vectors)
    if metric == "ip":
        return -left @ right.T
    # Measured from among the queries, vectors far from the origin lose nothing to cancellation.
    centre = np.median(left[:9], axis=0)
    right -= centre
    left -= centre
    scores = (-2 * left) @ right.T
    scores += _squares(right)
    return scores
