"""Runs in the peers' own environment, so it imports nothing of ours: `python peer_script.py PEER METRIC FOLDER`.

It answers each JSON line that it reads with one:
    ["build"]                  indexes FOLDER/base.npy, and prints the seconds and the names of its curves
    ["train", count, bytes]    the same for an index that gets its vectors later, by ["add"], from FOLDER/piece.npy
    ["search", curve, effort]  searches FOLDER/queries.npy, writes FOLDER/found.npy, and prints the queries a second
    ["consume", ...]           prints that it is ready, indexes JSON records from Kafka, and prints when it had them
"""

import gc
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Search = Callable[[np.ndarray, int], Any]  # (queries, effort) -> 10 rows for each
Curves = dict[str, tuple[Search, int]]  # and how many queries to time
Sink = tuple[Callable[[list[dict]], None], Callable[[], Any]]  # stores a batch of records; builds the index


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


def are_bytes(base: np.ndarray) -> bool:
    """Then Faiss can hold them as they are, in a byte a value."""
    return bool((base[:1000] == base[:1000].astype(np.uint8)).all())


def faiss_sq(base: np.ndarray, _folder: Path) -> Curves:
    index = faiss_index(base, "IVF{nlist},SQ8_direct" if are_bytes(base) else "IVF{nlist},SQ8")
    return {"Faiss IVF,SQ8": (partial(faiss_search, index, "nprobe={}"), 1000)}


def faiss_pq(size: str, factors: tuple[int, ...], base: np.ndarray, _folder: Path) -> Curves:
    index = faiss_index(base, f"IVF{{nlist}},PQ{{{size}}}x4fs,{'Refine(SQ8_direct)' if are_bytes(base) else 'RFlat'}")
    name = f"Faiss IVF,PQ{base.shape[1] // (2 if size == 'pairs' else 4)}x4fs"
    return {
        f"{name} x{factor}": (partial(faiss_search, index, f"k_factor_rf={factor},nprobe={{}}"), 5000)
        for factor in factors
    }


def faiss_within(sample: np.ndarray, count: int, budget: int) -> tuple[Any, Curves]:
    """Fast-scan codes with refinement if that fits. Otherwise the codes are of residuals, which rank better."""
    import faiss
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
    tune_quantiser(quantiser, 1)
    index.train(sample[:: max(1, len(sample) // 100_000)])

    def search(factor: int, queries: np.ndarray, effort: int) -> Any:
        faiss.omp_set_num_threads(1)
        tune_quantiser(quantiser, effort)
        lists.nprobe = effort
        if refines:
            index.k_factor = factor
        return index.search(queries, 10)[1]

    name, factors = f"Faiss IVF,PQ{dim // 2}x4fs{'' if refines else 'r'}", (2, 5, 15) if refines else (1,)
    return index, {f"{name} x{factor}": (partial(search, factor), 5000) for factor in factors}


def tune_quantiser(quantiser: Any, probes: int) -> None:
    import faiss

    quantiser.k_factor = 8 if probes < 8 else 3
    faiss.extract_index_ivf(quantiser.base_index).nprobe = 8 + probes // 2


def faiss_hnsw(base: np.ndarray, _folder: Path) -> Curves:
    return {"Faiss HNSW32": (partial(faiss_search, faiss_index(base, "HNSW32"), "efSearch={}"), 2000)}


def lance_table(dim: int, folder: Path) -> Any:
    import lancedb
    import pyarrow as pa

    schema = pa.schema({"id": pa.string(), "vector": pa.list_(pa.float32(), dim)})
    return lancedb.connect(folder).create_table("bench", schema=schema)


def lance_index(table: Any, metric: str = "l2") -> None:
    from lancedb.index import IvfSq

    table.optimize()
    table.create_index("vector", config=IvfSq(metric, num_partitions=round(math.sqrt(table.count_rows()))))


def lance(base: np.ndarray, folder: Path) -> Curves:
    import pyarrow as pa

    table = lance_table(base.shape[1], folder)
    for start in range(0, len(base), 65_536):
        block = base[start : start + 65_536]
        ids = pa.array(np.arange(start, start + len(block))).cast(pa.string())
        table.add(pa.table([ids, pa.FixedSizeListArray.from_arrays(block.ravel(), base.shape[1])], schema=table.schema))
    lance_index(table)

    def search(refine: int, queries: np.ndarray, effort: int) -> Any:
        asked = (table.search(query).nprobes(effort).limit(10).select(["id", "_distance"]) for query in queries)
        return [(one.refine_factor(refine) if refine else one).to_arrow()["id"].to_pylist() for one in asked]

    return {f"LanceDB IVF_SQ x{refine}": (partial(search, refine), 200) for refine in (0, 2)}


def lance_sink(dim: int, metric: str, folder: Path) -> Sink:
    import pyarrow as pa

    table = lance_table(dim, folder)
    schema = table.schema

    def store(records: list[dict]) -> None:
        table.add(pa.table({name: [record[name] for record in records] for name in schema.names}, schema=schema))

    return store, partial(lance_index, table, metric)


def usearch(base: np.ndarray, _folder: Path) -> Curves:
    from usearch.index import Index

    index = Index(ndim=base.shape[1], metric="l2sq")
    index.add(np.arange(len(base)), base)

    def search(queries: np.ndarray, effort: int) -> Any:
        index.expansion_search = effort
        return index.search(queries, 10, threads=1).keys

    return {"USearch HNSW": (search, 2000)}


def qdrant_shard(dim: int, metric: str, folder: Path) -> Any:
    import qdrant_edge as edge

    distance = edge.Distance.Cosine if metric == "cosine" else edge.Distance.Euclid
    return edge.EdgeShard.create(str(folder), edge.EdgeConfig(vectors=edge.EdgeVectorParams(dim, distance)))


def qdrant_sink(dim: int, metric: str, folder: Path) -> Sink:
    import qdrant_edge as edge

    shard = qdrant_shard(dim, metric, folder)

    def store(records: list[dict]) -> None:
        shard.update(edge.UpdateOperation.upsert_points([edge.Point(int(one["id"]), one["vector"]) for one in records]))

    return store, shard.optimize


def qdrant(base: np.ndarray, folder: Path) -> Curves:
    import qdrant_edge as edge

    shard = qdrant_shard(base.shape[1], "l2", folder)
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
SINKS = {"LanceDB": lance_sink, "Qdrant Edge": qdrant_sink}


def say(answer: object) -> None:
    print(json.dumps(answer), file=ANSWERS, flush=True)


def consume(sink: Sink, address: str, topic: str, offsets: list[list[int]], count: int) -> list[float]:
    """The consumer that a user would write. It appends 0.2 s of records at a time, and indexes once, at the end."""
    import orjson
    from confluent_kafka import Consumer, TopicPartition

    options = {"group.id": "bench", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 50}
    consumer, (store, index) = Consumer({"bootstrap.servers": address, **options}), sink
    consumer.assign([TopicPartition(topic, number, offset) for number, offset in offsets])
    consumer.consume(1, 1)  # which connects
    gc.disable()  # it would walk every batch of lists, again and again
    say("ready")
    while count:
        if messages := consumer.consume(min(count, 50_000), 0.2):
            store([orjson.loads(message.value() or b"") for message in messages])
            count -= len(messages)
    stored = time.monotonic()
    index()
    indexed = time.monotonic()
    gc.enable()
    consumer.close()
    return [stored, indexed]


def main(peer: str, metric: str, folder: Path) -> None:
    base, queries = (np.load(folder / f"{name}.npy").astype(np.float32) for name in ("base", "queries"))
    if metric == "cosine":  # for vectors of length 1, L2 gives the same order
        base, queries = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (base, queries))
    module, build = PEERS[peer]
    __import__(module)  # off the clock
    curves: Curves = {}
    for task, *arguments in map(json.loads, sys.stdin):
        start = time.monotonic()
        if task == "build":
            curves = build(base, Path(tempfile.mkdtemp(dir=folder)))
            say([time.monotonic() - start, list(curves)])
        elif task == "train":
            index, curves = faiss_within(base, *arguments)
            say([time.monotonic() - start, list(curves)])
        elif task == "add":
            index.add(np.load(folder / "piece.npy").astype(np.float32))
            say(time.monotonic() - start)
        elif task == "consume":
            say(consume(SINKS[peer](base.shape[1], metric, Path(tempfile.mkdtemp(dir=folder))), *arguments))
        else:
            search, count = curves[arguments[0]]
            found = search(queries[:count], arguments[1])
            rate = len(found) / (time.monotonic() - start)
            np.save(folder / "found.npy", [[*map(int, rows), *[-1] * (10 - len(rows))] for rows in found[:1000]])
            say(rate)


if __name__ == "__main__":
    ANSWERS = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Faiss prints its progress
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
