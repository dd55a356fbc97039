"""Runs in the peers' own environment, so it imports nothing of ours: `python peer_script.py PEER METRIC FOLDER`.

It indexes FOLDER/base.npy and prints a JSON line. Then for each line [curve, effort] that it reads, it searches
FOLDER/queries.npy, writes the rows found to FOLDER/found.npy, and prints the queries a second.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Search = Callable[[np.ndarray, int], Any]  # (queries, effort) -> 10 rows for each
Curves = dict[str, tuple[Search, int]]  # and how many queries to time


def faiss_index(base: np.ndarray, recipe: str) -> Any:
    import faiss

    nlist = 2 ** round(math.log2(2 * math.sqrt(len(base))))
    index = faiss.index_factory(
        base.shape[1], recipe.format(nlist=nlist, pairs=base.shape[1] // 2, fours=base.shape[1] // 4)
    )
    index.train(base[:: max(1, len(base) // (40 * nlist))])
    index.add(base)
    faiss.omp_set_num_threads(1)
    return index


def faiss_search(index: Any, parameters: str, queries: np.ndarray, effort: int) -> Any:
    import faiss

    faiss.ParameterSpace().set_index_parameters(index, parameters.format(effort))
    return index.search(queries, 10)[1]


def faiss_sq(base: np.ndarray, _folder: Path) -> Curves:
    return {"Faiss IVF,SQ8": (partial(faiss_search, faiss_index(base, "IVF{nlist},SQ8"), "nprobe={}"), 1000)}


def faiss_pq(size: str, factors: tuple[int, ...], base: np.ndarray, _folder: Path) -> Curves:
    index = faiss_index(base, f"IVF{{nlist}},PQ{{{size}}}x4fs,RFlat")
    name = f"Faiss IVF,PQ{base.shape[1] // (2 if size == 'pairs' else 4)}x4fs,RFlat"
    return {
        f"{name} x{factor}": (partial(faiss_search, index, f"k_factor_rf={factor},nprobe={{}}"), 10_000)
        for factor in factors
    }


def faiss_hnsw(base: np.ndarray, _folder: Path) -> Curves:
    return {"Faiss HNSW32": (partial(faiss_search, faiss_index(base, "HNSW32"), "efSearch={}"), 2000)}


def lance(base: np.ndarray, folder: Path) -> Curves:
    import lancedb
    import pyarrow as pa
    from lancedb.index import IvfSq

    schema = pa.schema({"id": pa.int64(), "vector": pa.list_(pa.float32(), base.shape[1])})
    table = lancedb.connect(folder / "lance").create_table("bench", schema=schema)
    for start in range(0, len(base), 65_536):
        block = base[start : start + 65_536]
        vectors = pa.FixedSizeListArray.from_arrays(block.ravel(), base.shape[1])
        table.add(pa.table([np.arange(start, start + len(block)), vectors], schema=schema))
    table.optimize()
    table.create_index("vector", config=IvfSq(num_partitions=round(math.sqrt(len(base)))))

    def search(queries: np.ndarray, effort: int) -> Any:
        asked = (table.search(query).nprobes(effort).limit(10).select(["id", "_distance"]) for query in queries)
        return [one.to_arrow()["id"].to_numpy() for one in asked]

    return {"LanceDB IVF_SQ": (search, 300)}


def usearch(base: np.ndarray, _folder: Path) -> Curves:
    from usearch.index import Index

    index = Index(ndim=base.shape[1], metric="l2sq")
    index.add(np.arange(len(base)), base)

    def search(queries: np.ndarray, effort: int) -> Any:
        index.expansion_search = effort
        return index.search(queries, 10, threads=1).keys

    return {"USearch HNSW": (search, 2000)}


def qdrant(base: np.ndarray, folder: Path) -> Curves:
    import qdrant_edge as edge

    (folder / "qdrant").mkdir()
    config = edge.EdgeConfig(vectors=edge.EdgeVectorParams(base.shape[1], edge.Distance.Euclid))
    shard = edge.EdgeShard.create(str(folder / "qdrant"), config)
    for start in range(0, len(base), 4096):
        rows = enumerate(base[start : start + 4096].tolist(), start)
        shard.update(edge.UpdateOperation.upsert_points([edge.Point(id, vector) for id, vector in rows]))
    shard.optimize()

    def search(queries: np.ndarray, effort: int) -> Any:
        ask = partial(edge.QueryRequest, limit=10, params=edge.SearchParams(hnsw_ef=effort))
        return [[hit.id for hit in shard.query(ask(query=edge.Query.Nearest(query)))] for query in queries.tolist()]

    return {"Qdrant Edge HNSW": (search, 1000)}


PEERS: dict[str, tuple[str, Callable[[np.ndarray, Path], Curves]]] = {
    "Faiss IVF,SQ8": ("faiss", faiss_sq),
    "Faiss IVF,PQ(d/4)": ("faiss", partial(faiss_pq, "fours", (5, 10, 30))),
    "Faiss IVF,PQ(d/2)": ("faiss", partial(faiss_pq, "pairs", (2, 5, 15))),
    "Faiss HNSW32": ("faiss", faiss_hnsw),
    "LanceDB": ("lancedb", lance),
    "USearch": ("usearch.index", usearch),
    "Qdrant Edge": ("qdrant_edge", qdrant),
}


def main(peer: str, metric: str, folder: Path) -> None:
    base, queries = (np.load(folder / f"{name}.npy").astype(np.float32) for name in ("base", "queries"))
    if metric == "cosine":  # for vectors of length 1, L2 gives the same order
        base, queries = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (base, queries))
    module, build = PEERS[peer]
    __import__(module)  # off the clock
    start = time.monotonic()
    curves = build(base, folder)
    print(json.dumps({"seconds": time.monotonic() - start, "curves": list(curves)}), flush=True)
    for search, count in curves.values():
        search(queries[: count // 3], 64)  # warm its caches
    for curve, effort in map(json.loads, sys.stdin):
        search, count = curves[curve]
        start = time.monotonic()
        found = search(queries[:count], effort)
        rate = len(found) / (time.monotonic() - start)
        np.save(folder / "found.npy", [[*map(int, rows), *[-1] * (10 - len(rows))] for rows in found[:1000]])
        print(rate, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
