"""`bench search`: queries a second at a given recall, beside the peers, through the job, and in little memory."""

import contextlib
import dataclasses
import multiprocessing
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import psutil
import pyarrow as pa
from kafka import TopicPartition

from mediastorm.api.collection import Collection
from mediastorm.api.home import Home
from mediastorm.bench.curves import Curve, plot, rate_at, sweep
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import PATIENCE_SECONDS, Pipe, Watcher
from mediastorm.bench.peers import peer
from mediastorm.errors import MediastormError
from mediastorm.io.kafka.client import Sender, Topics, consumer, topic_name
from mediastorm.io.waiting import wait_until
from mediastorm.progress import Report
from mediastorm.records.arrays import from_rows, table_bytes
from mediastorm.search.results import Results
from mediastorm.settings import Settings

_RECALLS = (0.90, 0.99)
_PEERS = ("Faiss IVF,SQ8", "Faiss IVF,PQ(d/4)", "Faiss IVF,PQ(d/2)", "LanceDB")
_GRAPH_PEERS = ("Faiss HNSW32", "USearch", "Qdrant Edge")
_BATCHED, _SINGLE, _JOB = (f"mediastorm, {how}" for how in ("batched", "one at a time", "search job"))
_JOB_BATCH = 2000


def measure(home: Home, data: Dataset, graphs: bool, plots: Path | None, report: Report) -> Iterator[Figure]:
    truth, curves = Truth(data), {}
    with Pipe(home, data) as pipe:
        report(f"Indexing {len(data.base):,} vectors")
        yield Figure("mediastorm: indexed, by a cold job", len(data.base) / pipe.time(data.messages()), "a second")
        home.stop("index", pipe.name, force=True)
        collection = pipe.collection
        found = collection.search(data.queries)
        yield Figure("recall@10 at defaults", truth.recall(found), at_least=0.9)
        yield from _in_little_memory(home.settings, collection, truth, truth.recall(found))
        report("Searching")
        curves[_BATCHED] = sweep(partial(_batched, collection, data.queries), truth)
        curves[_SINGLE] = sweep(partial(_one_at_a_time, collection, truth.queries, False), truth)
        curves[f"{_SINGLE}, asking HBase"] = sweep(partial(_one_at_a_time, collection, truth.queries, True), truth)
        home.submit("search", pipe.name)
        through_job = partial(_through_job, home.settings, pipe.name, data.queries)
        for _ in range(3):
            through_job(9)
        curves[_JOB] = sweep(through_job, truth, 13)
    for name in _PEERS + (_GRAPH_PEERS if graphs else ()):
        with peer(name, data, report) as other:
            yield Figure(f"{name}: indexed", other.indexed_a_second, "a second")
            curves |= other.curves(truth)
    yield from _compare(curves, with_targets=data.metric == "l2")
    if plots:
        count = len(data.base)
        plot(curves, f"{count:,} {data.name} vectors", plots / f"search-{Path(data.name).stem.lower()}-{count}.png")


def _compare(curves: dict[str, Curve], with_targets: bool) -> Iterator[Figure]:
    for recall in _RECALLS:
        families = {name.split(" x")[0]: None for name in curves}
        for family in families:
            rate = rate_at(recall, (curve for name, curve in curves.items() if name.split(" x")[0] == family))
            if not np.isnan(rate):
                yield Figure(f"at recall {recall:.2f}: {family}", rate, "queries a second")
        for ours, theirs, target in ((_BATCHED, "Faiss", 0.8), (_SINGLE, "LanceDB", 5), (_JOB, _BATCHED, 0.5)):
            top = rate_at(recall, (curve for name, curve in curves.items() if name.startswith(theirs)))
            if not np.isnan(top):
                ratio = rate_at(recall, [curves[ours]]) / top
                yield Figure(
                    f"at recall {recall:.2f}: {ours} / {theirs}", ratio, at_least=target if with_targets else None
                )


def _batched(collection: Collection, queries: np.ndarray, probes: int) -> tuple[Results, float]:
    start = time.monotonic()
    found = collection.search(queries, probes=probes)
    return found, len(queries) / (time.monotonic() - start)


def _one_at_a_time(collection: Collection, queries: np.ndarray, refresh: bool, probes: int) -> tuple[Results, float]:
    start = time.monotonic()
    found = [collection.search(query, probes=probes, refresh=refresh) for query in queries]
    seconds = time.monotonic() - start
    return Results.joined(found), len(queries) / seconds


def _through_job(settings: Settings, name: str, queries: np.ndarray, probes: int) -> tuple[np.ndarray, float]:
    """From the first send until Kafka holds every answer. Each query is asked five times, to fill the pipe."""
    messages, results, total = [], topic_name(name, "results"), 5 * len(queries)
    for ids in np.array_split(np.arange(total), -(-total // _JOB_BATCH)):
        columns = [pa.array(ids), from_rows(queries.take(ids, axis=0, mode="wrap")), pa.array([probes] * len(ids))]
        messages.append(table_bytes(pa.RecordBatch.from_arrays(columns, ["query_id", "vector", "probes"])).to_pybytes())
    with Topics(settings) as topics, Sender(settings) as sender:
        first, start = topics.offsets(results, earliest=False)[0], time.monotonic()
        sender.send_all(topic_name(name, "queries"), messages)
        sender.flush()
        if not wait_until(lambda: topics.offsets(results, earliest=False)[0] >= first + total, PATIENCE_SECONDS):
            raise MediastormError("the search job does not answer; `mediastorm status` shows it")
        seconds = time.monotonic() - start
    found, missing = np.full((len(queries), 10), -1), set(range(min(len(queries), 1000)))
    with contextlib.closing(consumer(settings, consumer_timeout_ms=10_000)) as reader:
        reader.assign([TopicPartition(results, 0)])
        reader.seek(TopicPartition(results, 0), first)
        while missing:
            if (answer := orjson.loads(next(reader).value))["query_id"] in missing:
                found[answer["query_id"]] = [int(hit["id"]) for hit in answer["hits"]]
                missing.remove(answer["query_id"])
    return found, total / seconds


def _in_little_memory(settings: Settings, collection: Collection, truth: Truth, recall: float) -> Iterator[Figure]:
    budget = max(1, collection.info()["stored_bytes"] // 4 // 2**20)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        cold, *_ = pool.apply(_search_anew, (settings, collection.name, truth.queries[:1]))
        small = dataclasses.replace(settings, search_memory_mb=budget)
        small_cold, growth, rate, found = pool.apply(_search_anew, (small, collection.name, truth.queries))
    yield Figure("cold start: from HBase to the first answer", cold, "s")
    yield Figure(f"in {budget} MB, a quarter of the collection: cold start", small_cold, "s")
    yield Figure(f"in {budget} MB: peak growth of the process", growth / 2**20, "MB", at_most=budget)
    yield Figure(f"in {budget} MB: recall@10 at defaults", truth.recall(found), at_least=round(recall - 0.02, 3))
    yield Figure(f"in {budget} MB: the first batch", rate, "queries a second")


def _search_anew(settings: Settings, name: str, queries: np.ndarray) -> tuple[float, int, float, Results]:
    from mediastorm.index.ivf.training import train
    from mediastorm.records.spec import Spec

    # Loading the compiled loops costs a process a fixed second and 100 MB, whatever it searches.
    train("", Spec(2, "float32"), np.random.default_rng(0).random((1000, 2), np.float32), 1000)
    process = psutil.Process()
    sizes: list[int] = []
    with Home(settings) as home, Watcher(lambda: sizes.append(process.memory_info().rss), 0.005):
        home.list()
        before, start = process.memory_info().rss, time.monotonic()
        home.collection(name).search(queries[0])
        cold = time.monotonic()
        found = home.collection(name).search(queries)
        return cold - start, max(sizes) - before, len(queries) / (time.monotonic() - cold), found
