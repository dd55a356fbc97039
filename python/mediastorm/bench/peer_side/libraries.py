"""ScaNN and USearch."""

import math
from functools import partial
from typing import Any

import numpy as np
from curves import Curves, Given, Search


def scann(given: Given) -> Curves:
    return _scann_curves(_scann_builder(given).build(), (20, 50, 150))


class ChangingScann:
    """Trained on all the vectors that will ever come, which mediastorm is not. With SOAR, its `delete` crashes."""

    def __init__(self, given: Given) -> None:
        self._base, self._held = given.base, np.arange(len(given.base))
        self._index = _scann_builder(given, soar=False).build(docids=list(map(str, self._held.tolist())))

    def hold(self, rows: np.ndarray) -> Curves:
        if len(new := np.setdiff1d(rows, self._held)):
            self._index.upsert(list(map(str, new.tolist())), self._base[new], batch_size=256)
        self._index.delete(list(map(str, np.setdiff1d(self._held, rows).tolist())))
        self._held = rows
        return _scann_curves(self._index, (20, 50))


def _scann_builder(given: Given, soar: bool = True) -> Any:
    """With SOAR's second list for each vector, as its authors advise for the inner product."""
    from scann import scann_ops_pybind

    by_product, leaves = given.metric != "l2", round(2 * math.sqrt(len(given.base)))
    builder = scann_ops_pybind.builder(given.base, 10, "dot_product" if by_product else "squared_l2")
    spilling = {"soar_lambda": 1.5, "overretrieve_factor": 2.0} if by_product and soar else {}
    builder.tree(leaves, 10, 40 * leaves, spherical=given.metric == "cosine", quantize_centroids=True, **spilling)
    builder.score_ah(2, anisotropic_quantization_threshold=0.2 if given.metric == "cosine" else math.nan)
    return builder.reorder(100)


def _scann_curves(index: Any, reordered: tuple[int, ...]) -> Curves:
    def tuned(candidates: int, effort: int) -> Search:
        def search(queries: np.ndarray) -> Any:
            if len(queries) == 1:
                return [index.search(queries[0], 10, candidates, effort)[0]]
            return index.search_batched(queries, 10, candidates, effort)[0]

        return search

    return {f"ScaNN x{candidates // 10}": (partial(tuned, candidates), 5000) for candidates in reordered}


def usearch(given: Given) -> Curves:
    from usearch.index import Index

    index = Index(ndim=given.base.shape[1], metric="l2sq" if given.metric == "l2" else "ip")
    index.add(np.arange(len(given.base)), given.base)

    def tuned(effort: int) -> Search:
        index.expansion_search = effort
        return lambda queries: np.atleast_2d(index.search(queries, 10, threads=1).keys)

    return {"USearch HNSW": (tuned, 1000)}
