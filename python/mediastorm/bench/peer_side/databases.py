"""LanceDB and Qdrant Edge."""

import itertools
import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from curves import TAGS, Curves, Given, Search, Sink

_LANCE_METRICS = {"l2": "l2", "cosine": "cosine", "ip": "dot"}


def lance_table(dim: int, folder: Path, tags: Iterable[str] = ()) -> Any:
    import lancedb
    import pyarrow as pa

    schema = pa.schema({"id": pa.string(), "vector": pa.list_(pa.float32(), dim), **dict.fromkeys(tags, pa.int64())})
    return lancedb.connect(folder).create_table("bench", schema=schema)


def lance_index(table: Any, metric: str) -> None:
    from lancedb.index import IvfSq

    table.optimize()
    table.create_index(
        "vector", config=IvfSq(_LANCE_METRICS[metric], num_partitions=round(math.sqrt(table.count_rows())))
    )


def lance(given: Given) -> Curves:
    import pyarrow as pa
    from lancedb.index import Bitmap, BTree

    base, metric, tags = given.base, "ip" if given.metric == "ip" else "l2", TAGS if given.tagged else {}
    table = lance_table(base.shape[1], given.folder, tags)
    for start in range(0, len(base), 65_536):
        rows = np.arange(start, start + len(block := base[start : start + 65_536]))
        columns = [pa.array(rows).cast(pa.string()), pa.FixedSizeListArray.from_arrays(block.ravel(), base.shape[1])]
        table.add(pa.table([*columns, *(rows % values for values in tags.values())], schema=table.schema))
    lance_index(table, metric)
    for tag, values in tags.items():
        table.create_index(tag, config=BTree() if values > 1000 else Bitmap())

    def tuned(tag: str, refine: int | None, effort: int) -> Search:
        def ask(number: int, query: np.ndarray) -> list[str]:
            asked = table.search(query).distance_type(_LANCE_METRICS[metric]).nprobes(effort).limit(10)
            asked = asked.where(f"{tag} = {number % tags[tag]}", prefilter=True) if tag else asked
            asked = (asked.bypass_vector_index() if refine is None else asked).select(["id", "_distance"])
            return (asked.refine_factor(refine) if refine else asked).to_arrow()["id"].to_pylist()

        return lambda queries: [*itertools.starmap(ask, enumerate(queries))]

    if not tags:
        return {f"LanceDB IVF_SQ x{refine}": (partial(tuned, "", refine), 200) for refine in (0, 2)}
    ways = {"tenant": (None,), "topic": (None, 2), "half": (0, 2)}  # None scans what passes
    return {f"{tag}: LanceDB x{way}": (partial(tuned, tag, way), 200) for tag in tags for way in ways[tag]}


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
    tags = TAGS if given.tagged else {}
    for tag in tags:  # first, so that the graph gets links for each value
        shard.update(edge.UpdateOperation.create_field_index(tag, edge.PayloadSchemaType.Integer))
    for start in range(0, len(base), 4096):
        rows = enumerate(base[start : start + 4096].tolist(), start)
        points = [edge.Point(id, vector, {tag: id % tags[tag] for tag in tags} or None) for id, vector in rows]
        shard.update(edge.UpdateOperation.upsert_points(points))
    shard.optimize()

    def tuned(tag: str, effort: int) -> Search:
        scoring = edge.QuantizationSearchParams(rescore=True, oversampling=2.0)
        params = edge.SearchParams(hnsw_ef=effort, quantization=scoring)

        def ask(number: int, query: list[float]) -> list[int]:
            wanted = (
                edge.Filter(must=[edge.FieldCondition(tag, match=edge.MatchValue(number % tags[tag]))]) if tag else None
            )
            request = edge.QueryRequest(limit=10, params=params, query=edge.Query.Nearest(query), filter=wanted)
            return [hit.id for hit in shard.query(request)]

        return lambda queries: [*itertools.starmap(ask, enumerate(queries.tolist()))]

    return {f"{tag}: " * bool(tag) + "Qdrant Edge HNSW": (partial(tuned, tag), 500) for tag in tags or [""]}
