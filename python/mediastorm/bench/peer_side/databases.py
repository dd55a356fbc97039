"""LanceDB and Qdrant Edge."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from curves import Curves, Given, Search, Sink

_LANCE_METRICS = {"l2": "l2", "cosine": "cosine", "ip": "dot"}


def lance_table(dim: int, folder: Path) -> Any:
    import lancedb
    import pyarrow as pa

    schema = pa.schema({"id": pa.string(), "vector": pa.list_(pa.float32(), dim)})
    return lancedb.connect(folder).create_table("bench", schema=schema)


def lance_index(table: Any, metric: str) -> None:
    from lancedb.index import IvfSq

    table.optimize()
    table.create_index(
        "vector", config=IvfSq(_LANCE_METRICS[metric], num_partitions=round(math.sqrt(table.count_rows())))
    )


def lance(given: Given) -> Curves:
    import pyarrow as pa

    base, metric = given.base, "ip" if given.metric == "ip" else "l2"
    table = lance_table(base.shape[1], given.folder)
    for start in range(0, len(base), 65_536):
        block = base[start : start + 65_536]
        ids = pa.array(np.arange(start, start + len(block))).cast(pa.string())
        table.add(pa.table([ids, pa.FixedSizeListArray.from_arrays(block.ravel(), base.shape[1])], schema=table.schema))
    lance_index(table, metric)

    def tuned(refine: int, effort: int) -> Search:
        def ask(query: np.ndarray) -> list[str]:
            asked = table.search(query).distance_type(_LANCE_METRICS[metric]).nprobes(effort).limit(10)
            asked = asked.select(["id", "_distance"])
            return (asked.refine_factor(refine) if refine else asked).to_arrow()["id"].to_pylist()

        return lambda queries: list(map(ask, queries))

    return {f"LanceDB IVF_SQ x{refine}": (partial(tuned, refine), 200) for refine in (0, 2)}


def lance_sink(dim: int, metric: str, folder: Path) -> Sink:
    import pyarrow as pa

    table = lance_table(dim, folder)
    schema = table.schema

    def store(records: list[dict]) -> None:
        table.add(pa.table({name: [record[name] for record in records] for name in schema.names}, schema=schema))

    return store, partial(lance_index, table, metric)


def qdrant_shard(dim: int, metric: str, folder: Path, **options: Any) -> Any:
    import qdrant_edge as edge

    distance = {"cosine": edge.Distance.Cosine, "l2": edge.Distance.Euclid, "ip": edge.Distance.Dot}[metric]
    return edge.EdgeShard.create(str(folder), edge.EdgeConfig(vectors=edge.EdgeVectorParams(dim, distance), **options))


def qdrant_sink(dim: int, metric: str, folder: Path) -> Sink:
    import qdrant_edge as edge

    shard = qdrant_shard(dim, metric, folder)

    def store(records: list[dict]) -> None:
        shard.update(edge.UpdateOperation.upsert_points([edge.Point(int(one["id"]), one["vector"]) for one in records]))

    return store, shard.optimize


def qdrant(given: Given) -> Curves:
    """With 8-bit codes in its graph, and its candidates scored again."""
    import qdrant_edge as edge

    base, codes = given.base, edge.ScalarQuantizationConfig(edge.ScalarType.Int8, always_ram=True)
    shard = qdrant_shard(base.shape[1], given.metric, given.folder, quantization_config=codes)
    for start in range(0, len(base), 4096):
        rows = enumerate(base[start : start + 4096].tolist(), start)
        shard.update(edge.UpdateOperation.upsert_points([edge.Point(id, vector) for id, vector in rows]))
    shard.optimize()

    def tuned(effort: int) -> Search:
        scoring = edge.QuantizationSearchParams(rescore=True, oversampling=2.0)
        ask = partial(edge.QueryRequest, limit=10, params=edge.SearchParams(hnsw_ef=effort, quantization=scoring))
        return lambda queries: [
            [hit.id for hit in shard.query(ask(query=edge.Query.Nearest(query)))] for query in queries.tolist()
        ]

    return {"Qdrant Edge HNSW": (tuned, 500)}
