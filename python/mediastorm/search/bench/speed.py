"""`bench search`: queries a second at a given recall, beside the peers, and in little memory."""

import contextlib
import dataclasses
import multiprocessing
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from mediastorm.api.collection import Collection
from mediastorm.api.home import Home
from mediastorm.bench import feeds
from mediastorm.bench.curves import Curve, Search, best_rates, plot, race
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import Pipe, Watcher
from mediastorm.bench.peers import peer
from mediastorm.bench.turns import in_turns
from mediastorm.progress import Report
from mediastorm.search.follower import IDLE_SECONDS
from mediastorm.search.results import Results
from mediastorm.settings import Settings

_RECALLS = (0.90, 0.99)
_PEERS = ("Faiss IVF,SQ8", "Faiss IVF,PQ(d/4)", "Faiss IVF,PQ(d/2)", "LanceDB")
_GRAPH_PEERS = ("Faiss HNSW32", "USearch", "Qdrant Edge")
_BATCH = 5000


def measure(home: Home, data: Dataset, graphs: bool, plots: Path | None, report: Report) -> Iterator[Figure]:
    """Not every peer can store bytes, so mediastorm is also given byte vectors as float32."""
    truth, searches = Truth(data), dict[str, Search]()
    with contextlib.ExitStack() as opened:
        as_floats = [dataclasses.replace(data, base=data.base.astype(np.float32))] * (data.base.dtype == np.uint8)
        for given in [*as_floats, data]:
            report(f"Indexing {len(data.base):,} vectors as {given.base.dtype}")
            pipe, ours = opened.enter_context(Pipe(home, given)), f"mediastorm {given.base.dtype}"
            pipe.time(feeds.blocks(given))
            home.stop("index", pipe.name, force=True)
            collection = pipe.collection
            collection.handle.current().searcher.tidy()  # `bench ingest` times this
            recall = truth.recall(collection.search(truth.queries))
            yield Figure(f"{ours}: recall@10 at defaults", recall, at_least=0.9)
            searches[f"{ours}, batched"] = partial(batched, collection, data.queries[:_BATCH])
            searches[f"{ours}, one at a time"] = partial(one_at_a_time, collection, truth.queries, True)
        yield from _in_little_memory(home.settings, collection, truth, recall)
        yield from _cost_of_refresh(collection, truth.queries, report)
        for name in _PEERS + (_GRAPH_PEERS if graphs else ()):
            report(f"Indexing them with {name}")
            (other := opened.enter_context(peer(name, data, report))).build()
            searches |= other.searches()
        report("Searching")
        curves = race(searches, truth, _RECALLS, report)
    yield from _compare(curves)
    if plots:
        count = len(data.base)
        plot(curves, f"{count:,} {data.name} vectors", plots / f"search-{Path(data.name).stem.lower()}-{count}.png")


def _compare(curves: dict[str, Curve]) -> Iterator[Figure]:
    for recall in _RECALLS:
        rates = best_rates(recall, curves)
        for name, rate in rates.items():
            yield Figure(f"at recall {recall:.2f}: {name}", rate, "queries a second")
        for how, theirs, target in (("batched", "Faiss", 0.8), ("one at a time", "LanceDB", 5)):
            if top := max((rate for name, rate in rates.items() if name.startswith(theirs)), default=0):
                for ours in (name for name in rates if name.endswith(how)):
                    label = f"at recall {recall:.2f}: {ours} / {theirs}"
                    yield Figure(label, rates[ours] / top, at_least=target)


def _cost_of_refresh(collection: Collection, queries: np.ndarray, report: Report) -> Iterator[Figure]:
    def rate(refresh: bool) -> float:
        time.sleep(IDLE_SECONDS)  # so that neither pays for the other's checks of the store
        return one_at_a_time(collection, np.tile(queries, (4, 1)), refresh, None)[1]

    rates = in_turns({"the default refresh": partial(rate, True), "no refresh": partial(rate, False)}, 0, report)
    for name, own in rates.items():
        yield Figure(f"one at a time at the defaults, with {name}", own, "queries a second")
    yield Figure("the first / the second", rates["the default refresh"] / rates["no refresh"], at_least=0.9)


def batched(collection: Collection, queries: np.ndarray, probes: int | None) -> tuple[Results, float]:
    start = time.monotonic()
    found = collection.search(queries, probes=probes)
    return found, len(queries) / (time.monotonic() - start)


def one_at_a_time(
    collection: Collection, queries: np.ndarray, refresh: bool, probes: int | None
) -> tuple[Results, float]:
    start = time.monotonic()
    found = [collection.search(query, probes=probes, refresh=refresh) for query in queries]
    seconds = time.monotonic() - start
    return Results.joined(found), len(queries) / seconds


def _in_little_memory(settings: Settings, collection: Collection, truth: Truth, recall: float) -> Iterator[Figure]:
    budget = max(1, collection.info()["stored_bytes"] // 4 // 2**20)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        cold, *_ = pool.apply(search_anew, (settings, collection.name, truth.queries[:1]))
        small = dataclasses.replace(settings, search_memory_mb=budget)
        small_cold, growth, rate, found = pool.apply(search_anew, (small, collection.name, truth.queries))
    yield Figure("cold start: from HBase to the first answer", cold, "s")
    yield Figure(f"in {budget} MB, a quarter of the collection: cold start", small_cold, "s")
    yield Figure(f"in {budget} MB: peak growth of the process", growth / 2**20, "MB", at_most=budget)
    yield Figure(f"in {budget} MB: recall@10 at defaults", truth.recall(found), at_least=round(recall - 0.02, 3))
    yield Figure(f"in {budget} MB: the first batch", rate, "queries a second")


def search_anew(
    settings: Settings, name: str, queries: np.ndarray, tidy: bool = False
) -> tuple[float, int, float, Results]:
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
        cold = time.monotonic() - start
        if tidy:
            home.collection(name).handle.current().searcher.tidy()
        found, rate = batched(home.collection(name), queries, None)
        return cold, max(sizes) - before, rate, found
