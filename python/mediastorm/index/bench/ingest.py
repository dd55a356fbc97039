"""`bench ingest` and `bench growth`: from Kafka to searchable in HBase, beside the pass-through."""

import statistics
from collections.abc import Iterator, Sequence

from mediastorm.api.home import Home
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import PeakMemory, Pipe
from mediastorm.bench.peers import peer
from mediastorm.progress import Report

_TRIALS = 3


def blocks(home: Home, data: Dataset, warm: float, report: Report) -> Iterator[Figure]:
    """Arrow blocks of 512 KB of vectors. Both jobs get the same bytes, so a ratio of rates is one of bytes too."""
    label, truth, messages, sift = data.name, Truth(data), data.messages(), data.metric == "l2"
    with Pipe(home, data) as pipe:
        ours, limit = _race(home, data, pipe, messages, warm, report)
        yield from _rates(label, ours, limit, 0.6 if sift else 0.5)
        yield Figure(
            f"{label}: recall@10 at defaults", truth.recall(pipe.collection.search(truth.queries)), at_least=0.9
        )
    with peer("LanceDB", data, report) as lance:
        yield Figure(f"{label}: LanceDB", lance.indexed_a_second, "vectors a second")
        yield Figure(f"{label}: mediastorm / LanceDB", ours / lance.indexed_a_second, at_least=2.5 if sift else None)
    with Pipe(home, data, "dvc") as pipe:
        report("Indexing with the key dvc")
        pipe.time(messages[: len(messages) // 2])
        yield Figure(f"{label}, dvc: mediastorm, one run", len(data.base) / pipe.time(messages), "vectors a second")
        yield Figure(f"{label}, dvc: recall@10 at defaults", truth.recall(pipe.collection.search(truth.queries)))


def json_records(home: Home, data: Dataset, warm: float, report: Report) -> Iterator[Figure]:
    with Pipe(home, data) as pipe:
        ours, limit = _race(home, data, pipe, data.json_messages(), warm, report)
    yield from _rates(f"{data.name}, one JSON record a message", ours, limit, 0.7)


def growth(home: Home, data: Dataset, warm: float, report: Report) -> Iterator[Figure]:
    """A tenth of the vectors, then all, each into the empty collection. The job is warmed on the tenth alone."""
    small, large = len(data.base) // 10, len(data.base)
    seconds, memory = {}, {}
    with Pipe(home, data) as pipe:
        pipe.warm(data.messages(0, small), warm)
        for count in (small, large):
            report(f"Indexing {count:,} vectors")
            messages = data.messages(0, count)
            with PeakMemory(home.settings) as peak:
                seconds[count] = statistics.median(pipe.time(messages) for _ in range(_TRIALS))
            memory[count] = peak.workers_mb
            yield Figure(f"{count:,} vectors: ingest", seconds[count], "s")
            yield Figure(f"{count:,} vectors: peak memory of the writers", memory[count], "MB")
        raw = data.base.nbytes + sum(len(str(id)) for id in range(large))
        yield Figure("ten times the vectors: time", seconds[large] / seconds[small], "times", at_most=12)
        yield Figure("ten times the vectors: writers' memory", memory[large] / memory[small], "times", at_most=1.5)
        yield Figure("stored bytes / raw vectors and ids", pipe.stored_bytes() / raw, at_most=1.5)


def _race(
    home: Home, data: Dataset, ours: Pipe, messages: Sequence[bytes], warm: float, report: Report
) -> tuple[float, float]:
    """The median rates of our job and of the pass-through. They take turns, so that a slow minute hits both."""
    with Pipe(home, data, pass_through=True) as limit:
        report(f"Warming both jobs on {len(messages):,} messages")
        for pipe in (ours, limit):
            pipe.warm(messages, warm)
        report("Timing them")
        passing, indexing = zip(*((limit.time(messages), ours.time(messages)) for _ in range(_TRIALS)), strict=True)
    return len(data.base) / statistics.median(indexing), len(data.base) / statistics.median(passing)


def _rates(label: str, ours: float, limit: float, target: float) -> Iterator[Figure]:
    yield Figure(f"{label}: the pass-through", limit, "vectors a second")
    yield Figure(f"{label}: mediastorm", ours, "vectors a second")
    yield Figure(f"{label}: mediastorm / the pass-through", ours / limit, at_least=target)
