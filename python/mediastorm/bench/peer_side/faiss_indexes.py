"""Faiss's indexes."""

import math
from functools import partial
from typing import Any

import faiss
import numpy as np
from curves import Curves, Given, Search

_STEP_ROWS = 65_536


def scalar(given: Given) -> Curves:
    index = _built(given, "IVF{nlist},SQ8_direct" if _are_bytes(given.base) else "IVF{nlist},SQ8")
    return {"Faiss IVF,SQ8": (partial(_tuned, index, "nprobe={}"), 1000)}


def fast_scan(dimensions_a_code: int, factors: tuple[int, ...], given: Given) -> Curves:
    codes = f"PQ{given.base.shape[1] // dimensions_a_code}x4fs"
    index = _built(given, f"IVF{{nlist}},{codes},{'Refine(SQ8_direct)' if _are_bytes(given.base) else 'RFlat'}")
    return _refined(f"Faiss IVF,{codes}", index, factors)


def for_embeddings(given: Given) -> Curves:
    """Fast-scan codes of all dimensions and of the principal ones, and RaBitQ. They share the vectors that refine."""
    base, dim, curves = given.base, given.base.shape[1], dict[str, Any]()
    exact = _filled(faiss.IndexFlat(dim, _metric(given.metric)), base)
    by_product = given._replace(metric="l2" if given.metric == "l2" else "ip")
    reduced = dim // 96 * 32
    for name, codes, own, width, factors in (
        (f"PQ{dim // 2}x4fs", f"PQ{dim // 2}x4fs", by_product, dim, (3, 8, 20)),
        (f"PCA{reduced},PQ{reduced // 2}x4fs", f"PQ{reduced // 2}x4fs", given, reduced, (5, 15, 50)),
        ("RaBitQfs", "RaBitQfs", by_product, dim, (3, 8, 20)),
    ):
        lists = faiss.index_factory(width, f"IVF{_list_count(base)},{codes}", _metric(own.metric))
        if width < dim or name == "RaBitQfs":
            lists = faiss.IndexPreTransform(_turned_axes(base, width), lists)
        lists = _filled(lists, base)
        # IndexRefine wants one metric for both, though it takes only the candidates from `lists`.
        lists.metric_type, own_metric = exact.metric_type, lists.metric_type
        refined = faiss.IndexRefine(lists, exact)
        lists.metric_type = own_metric
        curves |= _refined(f"Faiss IVF,{name}", refined, factors)
    return curves


def graph(given: Given) -> Curves:
    index = _built(given, "HNSW32" if _are_bytes(given.base) else "HNSW32,SQfp16")
    return {"Faiss HNSW32": (partial(_tuned, index, "efSearch={}"), 1000)}


def within(sample: np.ndarray, count: int, budget: int) -> tuple[Any, Curves]:
    """Fast-scan codes with refinement if that fits. Otherwise the codes are of residuals, which rank better."""
    from faiss.contrib.clustering import two_level_clustering

    dim, nlist = sample.shape[1], 2 ** round(math.log2(4 * math.sqrt(count)))
    refines = count * (dim * 5 // 4 + 8) <= budget
    centroids = two_level_clustering(sample, math.isqrt(nlist), nlist)[0]
    quantiser = faiss.index_factory(dim, f"IVF{math.isqrt(nlist)},PQ{dim // 2}x4fs,RFlat")
    quantiser.train(centroids)
    quantiser.add(centroids)
    lists = faiss.IndexIVFPQFastScan(quantiser, dim, nlist, dim // 2, 4)
    lists.by_residual = not refines
    bytewise = faiss.IndexScalarQuantizer(dim, faiss.ScalarQuantizer.QT_8bit_direct)
    index = faiss.IndexRefine(lists, bytewise) if refines else lists
    _tune_quantiser(quantiser, 1)
    index.train(sample[:: max(1, len(sample) // 100_000)])

    def search(factor: int, effort: int) -> Search:
        faiss.omp_set_num_threads(1)
        _tune_quantiser(quantiser, effort)
        lists.nprobe = effort
        if refines:
            index.k_factor = factor
        return lambda queries: index.search(queries, 10)[1]

    name, factors = f"Faiss IVF,PQ{dim // 2}x4fs{'' if refines else 'r'}", (2, 5, 15) if refines else (1,)
    return index, {f"{name} x{factor}": (partial(search, factor), 5000) for factor in factors}


def _tune_quantiser(quantiser: Any, probes: int) -> None:
    quantiser.k_factor = 8 if probes < 8 else 3
    faiss.extract_index_ivf(quantiser.base_index).nprobe = 8 + probes // 2


def _metric(name: str) -> int:
    return faiss.METRIC_INNER_PRODUCT if name == "ip" else faiss.METRIC_L2


def _list_count(base: np.ndarray) -> int:
    return 2 ** round(math.log2(2 * math.sqrt(len(base))))


def _are_bytes(base: np.ndarray) -> bool:
    """Then Faiss can hold them as they are, in a byte a value."""
    return bool((base[:1000] == base[:1000].astype(np.uint8)).all())


def _turned_axes(base: np.ndarray, width: int) -> Any:
    """Principal axes under a random rotation. Faiss's own PCA subtracts the mean, which changes inner products."""
    sample = base[:: max(1, len(base) // 20_000)]
    axes = np.linalg.eigh(sample.T @ sample)[1].T[-width:]
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0]
    transform = faiss.LinearTransform(base.shape[1], width, False)
    faiss.copy_array_to_vector((rotation @ axes).astype(np.float32).ravel(), transform.A)
    transform.is_trained = True
    return transform


def _built(given: Given, recipe: str) -> Any:
    dim, nlist = given.base.shape[1], _list_count(given.base)
    return _filled(faiss.index_factory(dim, recipe.format(nlist=nlist), _metric(given.metric)), given.base)


def _filled(index: Any, base: np.ndarray) -> Any:
    index.train(base[:: max(1, len(base) // (40 * _list_count(base)))])
    step = len(base) if isinstance(index, faiss.IndexFlat) else _STEP_ROWS
    for start in range(0, len(base), step):
        index.add(base[start : start + step])
    return index


def _refined(name: str, index: Any, factors: tuple[int, ...]) -> Curves:
    return {f"{name} x{one}": (partial(_tuned, index, f"k_factor_rf={one},nprobe={{}}"), 5000) for one in factors}


def _tuned(index: Any, parameters: str, effort: int) -> Search:
    faiss.omp_set_num_threads(1)
    faiss.ParameterSpace().set_index_parameters(index, parameters.format(effort))
    most = 2**27 // (effort * index.d)  # queries. Beyond 2 GB of lookup tables, a fast scan crashes

    def search(queries: np.ndarray) -> np.ndarray:
        if len(queries) <= most:
            return index.search(queries, 10)[1]
        return np.concatenate([search(half) for half in np.array_split(queries, 2)])

    return search
