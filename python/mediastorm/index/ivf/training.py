"""Learn a codebook from a sample of a collection."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from mediastorm.features.distances import euclidean_form
from mediastorm.index.ivf import projection
from mediastorm.index.ivf.centroids import k_means
from mediastorm.index.ivf.codebook import Codebook, is_embedding, is_lossless, ranking_bias
from mediastorm.index.ivf.lists import InvertedLists
from mediastorm.records.spec import Spec

DVC_SAMPLE = 10_000

_SAMPLE_PER_LIST = 40
_MAX_SAMPLE_BYTES = 64 * 2**20
_RANGE_SAMPLE = 4096
_TRIAL_QUERIES = 300
_TRIAL_RECALL = 0.95
_MIN_PROBES = 8
_SPARSE_SAMPLE_ROWS = 2_000_000


def list_count(rows: int) -> int:
    """Generous, because the collection grows fourfold before it is trained again."""
    return max(1, round(2 * math.sqrt(rows)))


def sample_size(spec: Spec, rows: int, as_codes: bool = False) -> int:
    """A list needs ten of these, so this also keeps a codebook under HBase's limit for one value."""
    width = spec.code_dim * (1 if as_codes else np.dtype(spec.dtype).itemsize)
    return min(rows, _SAMPLE_PER_LIST * list_count(rows), _MAX_SAMPLE_BYTES // width)


def value_cardinalities(codes: np.ndarray) -> np.ndarray:
    """How many distinct values each dimension takes."""
    seen = np.zeros((codes.shape[1], 256), bool)
    seen[np.arange(codes.shape[1]), codes] = True
    return seen.sum(axis=1)


def train(id: str, spec: Spec, sample: np.ndarray, rows: int, more: Iterable[np.ndarray] = ()) -> Codebook:
    """A codebook for a collection of `rows` vectors that look like `sample`. Centroids also learn from `more`."""
    random = np.random.default_rng(0)
    codebook = dataclasses.replace(Codebook.identity(spec), id=id)
    if not is_lossless(spec) and spec.metric != "hamming":
        few = sample[:: -(-len(sample) // _RANGE_SAMPLE)]
        if fitted := projection.fit(spec, sample, rows) if is_embedding(spec) else None:
            few = fitted.apply(few, spec.metric)[0]
        quantiser = _quantiser(few if fitted else euclidean_form(spec.metric, few))
        codebook = dataclasses.replace(codebook, projection=fitted, **quantiser)
    codes = codebook.encode(sample)
    counted = codes if spec.key == "dvc" else codes[:: -(-len(codes) // DVC_SAMPLE)]
    codebook = dataclasses.replace(codebook, priority=np.argsort(-value_cardinalities(counted), kind="stable"))
    if spec.key == "dvc":
        return codebook

    # Copies of one vector would draw many centroids to one place.
    codes = np.concatenate([codes, *map(codebook.encode, more)])
    distinct = np.unique(codes.view(f"S{codebook.width}")[:, 0], return_index=True)[1]
    random.shuffle(distinct)
    held_out = np.flatnonzero(distinct < len(sample))[: min(_TRIAL_QUERIES, len(distinct) // 10)]
    trial, learning = distinct[held_out], np.delete(distinct, held_out)
    nlist = max(1, min(list_count(rows), min(len(learning), _MAX_SAMPLE_BYTES // spec.code_dim) // 10))
    codes = codes[learning]
    centroids = k_means(codes, nlist, random, is_embedding(spec), codebook.onto_sphere)
    if codebook.projection:
        centroids = np.pad(centroids, ((0, 1), (0, 0)), constant_values=128)
    codebook = dataclasses.replace(codebook, centroids=centroids)
    probes = _probes_needed(codebook, sample[trial], codes)
    if rows >= _SPARSE_SAMPLE_ROWS and len(codes) >= 80:
        # Neighbours are nearer in the collection than in a sample. An eighth of the sample shows by how much.
        falling = math.log(_probes_needed(codebook, sample[trial], codes[::8]) / probes, 8)
        probes = max(min(probes, _MIN_PROBES), round(probes * (2 * len(codes) / rows) ** min(max(falling, 0), 0.3)))
    return dataclasses.replace(codebook, probes=probes)


def _quantiser(vectors: np.ndarray) -> dict:
    # A few wild vectors must not cost the rest their resolution. Searches allow for what is clipped.
    ordered, wild = np.sort(vectors, axis=0).astype(np.float64), len(vectors) // 1000
    low, high = ordered[wild], ordered[-1 - wild]
    return {"centre": (low + high) / 2, "step": float((high - low).max()) * 1.4 / 255 or 1.0}


def _probes_needed(codebook: Codebook, queries: np.ndarray, codes: np.ndarray) -> int:
    """How many lists hold nearly all the 10 nearest neighbours of queries that were left out of the training."""
    nlist = len(codebook.centroids)
    if nlist <= _MIN_PROBES or not len(queries):
        return nlist
    scan_queries = codebook.scan_queries(queries)[0]
    lists = InvertedLists.of(codes)
    neighbours = lists.nearest(scan_queries, 10, ranking_bias(codebook.spec, lists.bias))
    homes = codebook.assign(codes[neighbours.ravel()]).reshape(neighbours.shape)
    ranks = np.argsort(np.argsort(codebook.list_scores(scan_queries), axis=1), axis=1)
    return max(_MIN_PROBES, int(np.quantile(np.take_along_axis(ranks, homes, axis=1), _TRIAL_RECALL)) + 1)
