"""`bench storm`: the experiment of Rafailidis and Antaris, "Indexing Media Storms on Flink".

Each vector of a storm is a binary record in a message of its own.
"""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mediastorm.api.home import Home
from mediastorm.bench import feeds
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.feeds import Feed
from mediastorm.bench.figures import Figure, plot_file
from mediastorm.bench.harness import PeakMemory, Pipe
from mediastorm.index import dvc
from mediastorm.index.storage import rows
from mediastorm.progress import Report

MEAN_RATE = 58_000  # the paper's 29,000 a second for each core, on two

_TIMES = np.linspace(0, 1, 1001)
_SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # the arrival rate, up to a factor
    "logarithmic": lambda at: np.log1p(20 * at),
    "random": lambda at: np.random.default_rng(0).uniform(0.1, 1, 21)[(20 * at).astype(int)],
    "exponential": lambda at: np.exp(4 * at),
    "normal": lambda at: np.exp(-(((at - 0.5) * 6) ** 2) / 2),
}
_WINDOWS = (500, 2000, 8000, 32_000)


@dataclass(frozen=True)
class Storm:
    """When each vector was due, and when it was searchable, in seconds from the start."""

    arrived: np.ndarray
    searchable: np.ndarray
    settled: float  # when no training or compaction was left

    def backlog(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.arrived, times, "right") - np.searchsorted(np.sort(self.searchable), times)

    def rate(self, times: np.ndarray) -> np.ndarray:
        """Over the second around each time."""
        return np.searchsorted(self.arrived, times + 0.5) - np.searchsorted(self.arrived, times - 0.5)

    def figures(self, label: str, sequential_rate: float, most_wait: float | None = None) -> Iterator[Figure]:
        count, end = len(self.arrived), self.searchable.max()
        yield Figure(f"{label}: mean arrival rate", count / self.arrived[-1], "a second")
        yield Figure(f"{label}: peak arrival rate", self.rate(self.arrived).max(), "a second")
        yield Figure(f"{label}: peak backlog", self.backlog(self.arrived).max(), "vectors")
        yield Figure(f"{label}: from its end until all is searchable", end - self.arrived[-1], "s", at_most=most_wait)
        yield Figure(f"{label}: and until all is compacted", self.settled - self.arrived[-1], "s")
        yield Figure(f"{label}: speed-up over a put for each", count / sequential_rate / end, at_least=10)


def shapes(
    home: Home, data: Dataset, seconds: float, keys: Sequence[str], plots: Path | None, report: Report
) -> Iterator[Figure]:
    count, storms = int(MEAN_RATE * seconds), {}
    preloaded = min(4 * count, len(data.base))
    yield Figure("preloaded share of each collection", preloaded / (preloaded + count))
    before, during = feeds.blocks(data, 0, preloaded), feeds.binary_records(data, preloaded, preloaded + count)
    for key in keys:
        with Pipe(home, data, key) as pipe:
            for shape, rate in _SHAPES.items():
                report(f"{key}: a {shape} storm")
                pipe.time(before)
                if shape == "logarithmic":
                    sequential = yield from _baselines(key, pipe, data)
                storms[key, shape] = _storm(pipe, during, rate(_TIMES), seconds)
                yield from storms[key, shape].figures(f"{key}, {shape}", sequential)
    if plots:
        _plot(storms, keys, plots / "storm.png")


def even(home: Home, data: Dataset, seconds: float, keys: Sequence[str], report: Report) -> Iterator[Figure]:
    """An even storm on a third of the data. Then all of the data at once: it is in Kafka before the job starts."""
    preloaded = data.first(len(data.base) // 3)
    start, count = len(preloaded.base), int(MEAN_RATE * seconds)
    yield Figure("preloaded share of each collection", start / (start + count))
    during = feeds.binary_records(data, start, start + count)
    for key in keys:
        with Pipe(home, data, key) as pipe:
            report(f"{key}: an even storm")
            pipe.time(feeds.binary_records(preloaded))
            sequential = yield from _baselines(key, pipe, data)
            if key == "dvc":
                yield from _windows(pipe, preloaded)
            with PeakMemory(home.settings) as steady:
                storm = _storm(pipe, during, np.ones_like(_TIMES), seconds)
            yield from storm.figures(f"{key}, even", sequential, most_wait=5)
            yield Figure(f"{key}, even: peak memory of the writers", steady.workers_mb, "MB")
            report(f"{key}: a burst")
            home.stop("index", pipe.name)
            pipe.empty()
            pipe.feeder.send(feeds.binary_records(data))
            pipe.feeder.flush()
            pipe.submit()
            with PeakMemory(home.settings) as burst:
                pipe.settle()
            lost = len(data.base) - pipe.collection.info()["count"]
            yield Figure(f"{key}, {len(data.base):,} at once: lost", lost, "vectors", at_least=0, at_most=0)
            yield Figure(
                f"{key}, at once: writers' memory / the even storm's", burst.workers_mb / steady.workers_mb, at_most=1.5
            )


def _storm(pipe: Pipe, feed: Feed, rates: np.ndarray, seconds: float) -> Storm:
    shares = np.cumsum(rates) / rates.sum()
    due = np.interp(np.arange(1, feed.count + 1) / feed.count, shares, _TIMES) * seconds
    sent = pipe.feeder.send_at(feed, due)
    pipe.settle()
    settled = time.monotonic() - sent.due[0] + due[0]
    return Storm(due, due + pipe.receipts.delays(sent), settled)


def _baselines(key: str, pipe: Pipe, data: Dataset) -> Generator[Figure, None, float]:
    """One process with no Kafka keys each vector, and makes it a row of its own, which HBase keeps in order."""
    stored, rates = pipe.stored, []
    codebook, prefix = stored.codebook(stored.manifest().codebook), f"{rows.prefixes(stored.uid)[0]}sequential"
    for label, size, calls in (("a put for each", 1, 2000), ("2,000 to a put", 2000, 40)):
        seconds = []
        for first in range(0, size * calls, size):
            vectors, start = np.asarray(data.base.take(range(first, first + size), 0, mode="wrap")), time.monotonic()
            keyed = enumerate(zip(dvc.sort_keys(codebook, vectors).tolist(), vectors, strict=True), first)
            stored.store.put([(f"{prefix}/{place:016x}/{id}", vector.tobytes()) for id, (place, vector) in keyed])
            seconds.append(time.monotonic() - start)
        rates.append(size / float(np.mean(seconds[calls // 2 :])))  # the first half warms the servers
        yield Figure(f"{key}: one process, {label}", rates[-1], "a second")
    return rates[0]


def _windows(pipe: Pipe, data: Dataset) -> Iterator[Figure]:
    truth = Truth(data, 200)
    pipe.collection.search(truth.queries[0])
    for window in _WINDOWS:
        start = time.monotonic()
        found = pipe.collection.search(truth.queries, window=window)
        yield Figure(f"dvc, window {window:,}: a query", 1000 * (time.monotonic() - start) / len(found), "ms")
        yield Figure(f"dvc, window {window:,}: recall@10", truth.recall(found))


def _plot(storms: dict[tuple[str, str], Storm], keys: Sequence[str], path: Path) -> None:
    with plot_file(path, 11, 4.5) as figure:
        grid = figure.subplots(2, len(_SHAPES), sharex=True, sharey="row")
        times = np.linspace(0, max(storm.searchable.max() for storm in storms.values()) + 0.5, 300)
        for (upper, lower), shape in zip(grid.T, _SHAPES, strict=True):
            upper.plot(times, storms[keys[0], shape].rate(times) / 1000, color="grey")
            upper.set_title(shape)
            for key in keys:
                lower.plot(times, storms[key, shape].backlog(times) / 1000, label=key, linewidth=1)
            lower.set_xlabel("Seconds")
        grid[0, 0].set_ylabel("Arriving, 1000s a second")
        grid[1, 0].set_ylabel("Not searchable yet, 1000s")
        grid[1, 0].legend()
