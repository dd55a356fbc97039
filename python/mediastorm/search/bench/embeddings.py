"""`bench embeddings`: add and search neural embeddings on the embedded store, beside the peers."""

import contextlib
import dataclasses
import multiprocessing
import time
from collections.abc import Collection as Names
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from mediastorm.api.collection import Collection
from mediastorm.api.home import Home
from mediastorm.bench.curves import Curve, Point, Search, best_rates, enclosing, plot, race, retimed
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.figures import Figure
from mediastorm.bench.peers import Peer, peer
from mediastorm.bench.turns import in_turns
from mediastorm.progress import Report
from mediastorm.search.bench.speed import batched, one_at_a_time, search_anew

PEERS = ("Faiss IVF", "ScaNN", "LanceDB", "Faiss HNSW32", "USearch", "Qdrant Edge")

_NAME, _OURS = "embeddings", "mediastorm"
_ROOMY = "mediastorm with all vectors in memory"
_RECALLS = (0.90, 0.99)
_BATCH, _SINGLE_QUERIES = 2000, 500


def adding(home: Home, data: Dataset, report: Report) -> Iterator[Figure]:
    """Until each has its index, and can answer a first query."""
    base = np.array(data.base)

    def ours() -> float:
        start = time.monotonic()
        _added(home, dataclasses.replace(data, base=base)).search(data.queries[0])
        seconds = time.monotonic() - start
        home.drop(_NAME)
        return seconds

    with peer("LanceDB", data, report) as lance:
        seconds = in_turns({_OURS: ours, "LanceDB": lance.build}, 0, report)
    for name, own in seconds.items():
        yield Figure(f"add {len(base):,} vectors: {name}", len(base) / own, "a second")
    yield Figure("the first / the second", seconds["LanceDB"] / seconds[_OURS], at_least=1.5)


def searching(home: Home, data: Dataset, peers: Names[str], plots: Path | None, report: Report) -> Iterator[Figure]:
    report(f"Indexing {len(data.base):,} vectors")
    collection = _added(home, data)
    collection.handle.current().searcher.tidy()
    info = collection.info()
    yield Figure("bytes of a code / of the float32 vector", info["code_bytes"] / (4 * info["dim"]))
    with contextlib.ExitStack() as opened:
        others, roomy = [], None
        if collection.handle.current().mirror.memory.is_outgrown:  # the peers hold everything in memory
            ample = dataclasses.replace(home.settings, search_memory_mb=4 * data.base.nbytes // 2**20)
            roomy = opened.enter_context(Home(ample)).collection(_NAME)
            roomy.handle.current().searcher.tidy()
        for name in peers:
            report(f"Indexing them with {name}")
            others.append(opened.enter_context(peer(name, data, report)))
            yield Figure(f"{name}: indexing", others[-1].build(), "s")
        for kind, queries in (("", data.queries), ("other ", data.other_queries)):
            if queries is not None:
                asked = dataclasses.replace(data, queries=np.array(queries[:_BATCH]))
                truth = Truth(asked)
                for other in others:
                    other.ask_for(asked.queries)
                name = f"search-{Path(data.name).stem}-{data.metric}{kind and '-other'}.png"
                with threadpool_limits(1):
                    for figure in _raced(collection, roomy, others, asked, truth, plots and plots / name, report):
                        yield dataclasses.replace(figure, measure=f"{kind}queries, {figure.measure}")
                if not kind:
                    yield from _in_an_eighth(collection, asked, truth)
    home.drop(_NAME)


def _added(home: Home, data: Dataset) -> Collection:
    collection = home.create(_NAME, data.base.shape[1], dtype=data.base.dtype.name, metric=data.metric)
    collection.add(data.base, np.arange(len(data.base)))
    return collection


def _raced(
    collection: Collection,
    roomy: Collection | None,
    others: list[Peer],
    data: Dataset,
    truth: Truth,
    picture: Path | None,
    report: Report,
) -> Iterator[Figure]:
    searches: dict[str, Search] = {_OURS: partial(batched, collection, data.queries)}
    if roomy:
        searches[_ROOMY] = partial(batched, roomy, data.queries)
    searches |= {name: search for other in others for name, search in other.searches().items()}
    curves = race(searches, truth, _RECALLS, report, first=2)
    for recall in _RECALLS:
        yield from _compared(f"batched at recall {recall:.2f}", best_rates(recall, curves), 1.5)
    if picture:
        plot(curves, f"{len(data.base):,} {data.name} embeddings, {data.metric}", picture)

    recall = truth.recall(collection.search(truth.queries))
    yield Figure("at the defaults: recall@10", recall, at_least=0.95)
    singly = {name: search for other in others for name, search in other.searches(singly=True).items()}
    near: dict[str, Curve] = {
        name: [point._replace(rate=search(point.effort)[1]) for point in map(curves[name].__getitem__, places)]
        for name, search in singly.items()
        if (places := enclosing(recall, curves[name]))
    }
    singly[_OURS] = lambda _: one_at_a_time(collection, data.queries[:_SINGLE_QUERIES], True, None)
    near[_OURS] = [Point(0, recall, singly[_OURS](0)[1])]
    yield from _compared("one at a time at that recall", best_rates(recall, retimed(singly, near, [recall], report)), 1)


def _compared(label: str, rates: dict[str, float], target: float) -> Iterator[Figure]:
    for name, rate in rates.items():
        yield Figure(f"{label}: {name}", rate, "a second")
    if fastest := max((rate for name, rate in rates.items() if not name.startswith(_OURS)), default=0):
        yield Figure(f"{label}: {_OURS} / the fastest peer", rates.get(_OURS, 0) / fastest, at_least=target)


def _in_an_eighth(collection: Collection, data: Dataset, truth: Truth) -> Iterator[Figure]:
    raw = 4 * data.base.size
    budget = max(1, raw // 10 // 2**20)  # a batch's own arrays come on top of it
    settings = dataclasses.replace(collection.handle.settings, search_memory_mb=budget)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        _, growth, rate, found = pool.apply(search_anew, (settings, collection.name, truth.queries, True))
    label = f"in a budget of {settings.search_memory_mb} MB"
    yield Figure(f"{label}: peak growth of the process / the float32 vectors", growth / raw, at_most=1 / 8)
    yield Figure(f"{label}: recall@10 at the defaults", truth.recall(found), at_least=0.95)
    yield Figure(f"{label}: a batch at the defaults", rate, "a second")
