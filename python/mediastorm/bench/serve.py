"""The HTTP server: searches against the empty route, alone and during an ingest, and a mix of requests."""

import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import orjson
import psutil

from mediastorm.api.home import Home
from mediastorm.bench import datasets, feeds, harness
from mediastorm.bench.crowd import CLIENTS, Request, crowd, pace
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.feeds import Feed
from mediastorm.bench.figures import Figure
from mediastorm.bench.serve_client import Client, running_server
from mediastorm.errors import MediastormError
from mediastorm.progress import Report
from mediastorm.settings import Settings

_Outcome = tuple[int, float, bytes]  # the status, the seconds it took, and the reply if it failed

_ROUNDS, _ROUND_SECONDS = 9, 0.4
_CROWD_SECONDS = 2
_CHECKED_QUERIES = 200
_ROWS_A_WARMING_QUERY = 200  # a new searcher moves a few more to the newest codebook with each of its first queries
_CLIENTS = {"search": 26, "search by id": 2, "get": 1, "browse": 1, "write": 2}
_LOAD_VECTORS, _INGEST_RATE = 200_000, 20_000


def measure(settings: Settings, path: Path, count: int, seconds: float, report: Report) -> Iterator[Figure]:
    data = datasets.load(path, count, report)
    truth = Truth(data, _CHECKED_QUERIES)
    with tempfile.TemporaryDirectory(prefix="mediastorm-") as folder, Home(Settings.load(folder)) as home:
        report(f"Indexing {len(data.base):,} vectors")
        home.collection("bench").add(data.base, np.arange(len(data.base)))
        yield from _searching(home, "bench", data, truth, None, 0)
    if not seconds:
        return
    with harness.cluster(settings, report) as home, harness.Pipe(home, data) as pipe:
        pipe.time(feeds.blocks(data))
        yield from _searching(home, pipe.name, data, truth, pipe, seconds)
        report(f"{sum(_CLIENTS.values())} clients for {seconds:g} s")
        yield from _many_clients(pipe, data.first(_LOAD_VECTORS), seconds)


def _searches(name: str, queries: np.ndarray) -> list[Request]:
    return [(f"/v1/collections/{name}/search", orjson.dumps({"vector": query})) for query in queries.tolist()]


def _searching(
    home: Home, name: str, data: Dataset, truth: Truth, pipe: harness.Pipe | None, seconds: float
) -> Iterator[Figure]:
    with (
        running_server(home.settings.home) as server,
        contextlib.closing(Client(server.url)) as client,
        crowd() as many,
    ):
        answers = [orjson.loads(_answered(client, one))["hits"] for one in _searches(name, truth.queries)]
        empty, searches = itertools.repeat(("/healthz", None)), itertools.cycle(_searches(name, data.queries))
        for request in itertools.islice(searches, len(data.base) // _ROWS_A_WARMING_QUERY):
            _answered(client, request)
        # In turns, so that whatever else the machine does slows both alike.
        rates = [(_rate(client, empty), _rate(client, searches)) for _ in range(_ROUNDS)]
        asked = [("/healthz", None)], _searches(name, data.queries)
        paces = [[many.submit(pace, server.url, own, _CROWD_SECONDS).result() for own in asked] for _ in range(3)]
        if pipe:
            feed, due = _rewrites(data.first(_LOAD_VECTORS), seconds)
            beside_ingest, start = many.submit(pace, server.url, asked[1], seconds), time.monotonic()
            pipe.feeder.send_at(feed, due)
            pipe.settle()
            ingested = _INGEST_RATE * seconds / (time.monotonic() - start)
            beside_ingest.result()
    where = f"{'HBase' if pipe else 'embedded'}, {len(data.base):,} vectors"
    yield Figure(f"{where}: recall@10", truth.recall(np.array([[int(hit["id"]) for hit in one] for one in answers])))
    yield Figure(f"one client, {where}: /healthz", statistics.median(empty for empty, _ in rates), "requests/s")
    yield Figure(f"one client, {where}: search", statistics.median(search for _, search in rates), "requests/s")
    (limit, _), (rate, p99) = np.median(paces, axis=0).tolist()
    label, target = f"{CLIENTS} clients, {where}", min(3000, 0.7 * limit)
    yield Figure(f"{label}: /healthz", limit, "requests/s")
    yield Figure(f"{label}: search", rate, "requests/s", at_least=target)
    yield Figure(f"{label}: search, p99", 1000 * p99, "ms", at_most=100)
    if pipe:
        yield Figure(
            f"{label}: search during an ingest", beside_ingest.result().rate, "requests/s", at_least=target / 2
        )
        yield Figure(f"{label}: search during an ingest, p99", 1000 * beside_ingest.result().p99, "ms", at_most=100)
        yield Figure(f"{label}: ingested beside them", ingested, "vectors/s")


def _rewrites(data: Dataset, seconds: float) -> tuple[Feed, np.ndarray]:
    """The same ids over and over, so that the memory which the index itself needs is level. With when each is due."""
    messages, due = data.messages(), np.arange(0, seconds, data.rows_a_message / _INGEST_RATE)
    return Feed.of([messages[number % len(messages)] for number in range(len(due))]), due


def _answered(client: Client, request: Request) -> bytes:
    status, reply = client.ask(*request)
    if status != 200:
        raise MediastormError(f"{request[0]} was answered with {status}: {reply[:300]!r}")
    return reply


def _rate(client: Client, requests: Iterator[Request]) -> float:
    start, done = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _ROUND_SECONDS:
        _answered(client, next(requests))
        done += 1
    return done / seconds


def _many_clients(pipe: harness.Pipe, data: Dataset, seconds: float) -> Iterator[Figure]:
    requests, (feed, due) = _requests(pipe.name, data), _rewrites(data, seconds)
    kinds, memory = [kind for kind, clients in _CLIENTS.items() for _ in range(clients)], list[float]()
    with running_server(pipe.home.settings.home) as server, ThreadPoolExecutor(len(kinds)) as pool:
        with contextlib.closing(Client(server.url)) as first:
            _rate(first, itertools.cycle(requests["search"]))  # it loads the collection
        process, start = psutil.Process(server.pid), time.monotonic()
        with harness.Watcher(lambda: memory.append(process.memory_info().rss / 1e6), 0.1):
            clients = [
                pool.submit(_keep_asking, server.url, requests[kind][number :: len(kinds)], start + seconds)
                for number, kind in enumerate(kinds)
            ]
            pipe.feeder.send_at(feed, due)
            outcomes = [(kind, *one) for kind, client in zip(kinds, clients, strict=True) for one in client.result()]
        pipe.settle()
        ingested = _INGEST_RATE * seconds / (time.monotonic() - start)
    label = f"{len(kinds)} mixed clients, {seconds:g} s"
    yield Figure(f"{label}: ingested beside them", ingested, "vectors/s")
    yield Figure(f"{label}: answered", sum(status == 200 for _, status, _, _ in outcomes) / seconds, "requests/s")
    for kind in ("search", "write"):
        times = [took for of, status, took, _ in outcomes if of == kind and status == 200] or [np.nan]
        for share in (50, 99):
            yield Figure(f"{label}: {kind}, p{share}", float(1000 * np.percentile(times, share)), "ms")
    failed = [f"{kind}: {status} {reply[:200]!r}" for kind, status, _, reply in outcomes if status not in (200, 429)]
    yield Figure(f"{label}: answered with 429", sum(status == 429 for _, status, _, _ in outcomes), "requests")
    yield Figure(f"{label}: failed otherwise{f' ({failed[0]})' if failed else ''}", len(failed), "requests", at_most=0)
    peaks = [float(third.max()) for third in np.array_split(np.array(memory), 3)]
    for which, peak in zip(("first", "middle", "last"), peaks, strict=True):
        yield Figure(f"{label}: the server's peak memory in the {which} third", peak, "MB")
    yield Figure(f"{label}: peak memory, last third / middle third", peaks[2] / peaks[1], at_most=1.1)


def _requests(name: str, data: Dataset) -> dict[str, list[Request]]:
    path, ids = f"/v1/collections/{name}", range(0, len(data.base), max(1, len(data.base) // 1000))
    return {
        "search": _searches(name, np.resize(data.queries, (10_000, data.base.shape[1]))),
        "search by id": [(f"{path}/search", orjson.dumps({"id": str(id)})) for id in ids],
        "get": [(f"{path}/record?id={id}", None) for id in ids],
        "browse": [(f"{path}/records?limit=50", None) for _ in ids],
        "write": [(f"{path}/records", orjson.dumps({"id": str(id), "vector": data.base[id].tolist()})) for id in ids],
    }


def _keep_asking(url: str, requests: Iterable[Request], until: float) -> list[_Outcome]:
    outcomes = []
    with contextlib.closing(Client(url)) as client:
        for request in itertools.cycle(requests):
            if (start := time.monotonic()) > until:
                break
            status, reply = client.ask(*request)
            outcomes.append((status, time.monotonic() - start, b"" if status == 200 else reply))
    return outcomes
