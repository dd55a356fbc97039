"""The distances that answers are ranked by, in float64 so that no float32 input can overflow them."""

import numpy as np


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...d,...d->...", vectors, vectors))[..., None]


def euclidean_form(metric: str, vectors: np.ndarray) -> np.ndarray:
    """The vectors that cells are learned on."""
    wide = vectors.astype(np.float64)
    return _unit(wide) if metric == "cosine" else wide


def paired(metric: str, queries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(n, dim) and (n, dim) -> (n,): the distance from each query to its vector, as it is reported."""
    left, right = euclidean_form(metric, queries), euclidean_form(metric, vectors)
    if metric == "ip":
        return 0.0 - np.einsum("nd,nd->n", left, right)
    right -= left
    squares = np.einsum("nd,nd->n", right, right)
    # Half the squared chord is 1 - cosine, and is exactly 0 for a vector and itself.
    return squares / 2 if metric == "cosine" else np.sqrt(squares)


def ranking(metric: str, queries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(q, dim) and (n, dim) -> (q, n) scores that order each query's vectors as `paired` does."""
    left, right = euclidean_form(metric, queries), euclidean_form(metric, vectors)
    if metric == "ip":
        return -left @ right.T
    # Measured from their mean, vectors far from the origin lose nothing to cancellation.
    centre = right.mean(axis=0)
    right -= centre
    left -= centre
    scores = (-2 * left) @ right.T
    scores += np.einsum("nd,nd->n", right, right)
    scores += np.einsum("qd,qd->q", left, left)[:, None]
    return scores
