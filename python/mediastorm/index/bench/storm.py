"""`bench storm`: the experiment of Rafailidis and Antaris, "Indexing Media Storms on Flink"."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mediastorm.api.home import Home
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.figures import Figure, plot_file
from mediastorm.bench.harness import PeakMemory, Pipe
from mediastorm.index import dvc
from mediastorm.index.storage import rows
from mediastorm.progress import Report

MEAN_RATE = 58_000  # the paper's 29,000 a second for each core, on two
KEYS = ("cells", "dvc")

_TIMES = np.linspace(0, 1, 1001)
_SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # the arrival rate, up to a factor
    "logarithmic": lambda at: np.log1p(20 * at),
    "random": lambda at: np.random.default_rng(0).uniform(0.1, 1, 21)[(20 * at).astype(int)],
    "exponential": lambda at: np.exp(4 * at),
    "normal": lambda at: np.exp(-(((at - 0.5) * 6) ** 2) / 2),
}
_SEQUENTIAL_VECTORS = 4000
_WINDOWS = (500, 2000, 8000, 32_000)


@dataclass(frozen=True)
class Storm:
    """When each message of `size` vectors was due, and when it was searchable, in seconds from the start."""

    arrived: np.ndarray
    searchable: np.ndarray
    size: int

    def backlog(self, times: np.ndarray) -> np.ndarray:
        waiting = np.searchsorted(self.arrived, times, "right") - np.searchsorted(np.sort(self.searchable), times)
        return waiting * self.size

    def rate(self, times: np.ndarray) -> np.ndarray:
        """Over the second around each time."""
        return (np.searchsorted(self.arrived, times + 0.5) - np.searchsorted(self.arrived, times - 0.5)) * self.size

    def figures(self, label: str, sequential_rate: float, most_wait: float | None = None) -> Iterator[Figure]:
        count, end = self.size * len(self.arrived), self.searchable.max()
        yield Figure(f"{label}: mean arrival rate", count / self.arrived[-1], "a second")
        yield Figure(f"{label}: peak arrival rate", self.rate(self.arrived).max(), "a second")
        yield Figure(f"{label}: peak backlog", self.backlog(self.arrived).max(), "vectors")
        yield Figure(f"{label}: from its end until all is searchable", end - self.arrived[-1], "s", at_most=most_wait)
        yield Figure(f"{label}: speed-up", count / sequential_rate / end, at_least=10)


def shapes(home: Home, data: Dataset, seconds: float, plots: Path | None, report: Report) -> Iterator[Figure]:
    count, storms = int(MEAN_RATE * seconds), {}
    preloaded = min(4 * count, len(data.base))
    yield Figure("preloaded share of each collection", preloaded / (preloaded + count))
    before, during = data.messages(0, preloaded), data.messages(preloaded, preloaded + count)
    for key in KEYS:
        with Pipe(home, data, key) as pipe:
            for shape, rate in _SHAPES.items():
                report(f"{key}: a {shape} storm")
                pipe.time(before)
                if shape == "logarithmic":
                    yield Figure(f"{key}: one at a time", sequential := _sequential_rate(pipe, data), "a second")
                storms[key, shape] = _storm(pipe, during, data.rows_a_message, rate(_TIMES), seconds)
                yield from storms[key, shape].figures(f"{key}, {shape}", sequential)
    if plots:
        _plot(storms, plots / "storm.png")


def even(home: Home, data: Dataset, seconds: float, report: Report) -> Iterator[Figure]:
    """An even storm on a third of the data. Then all of the data at once: it is in Kafka before the job starts."""
    preloaded = data.first(len(data.base) // 3)
    start, count = len(preloaded.base), int(MEAN_RATE * seconds)
    yield Figure("preloaded share of each collection", start / (start + count))
    during = data.messages(start, start + count)
    for key in KEYS:
        with Pipe(home, data, key) as pipe:
            report(f"{key}: an even storm")
            pipe.time(preloaded.messages())
            sequential = _sequential_rate(pipe, data)
            if key == "dvc":
                yield from _windows(pipe, preloaded)
            with PeakMemory(home.settings) as steady:
                storm = _storm(pipe, during, data.rows_a_message, np.ones_like(_TIMES), seconds)
            yield from storm.figures(f"{key}, even", sequential, most_wait=5)
            yield Figure(f"{key}, even: peak memory of the writers", steady.workers_mb, "MB")
            report(f"{key}: a burst")
            home.stop("index", pipe.name)
            pipe.empty()
            for message in data.messages():
                pipe.send(message)
            pipe.flush()
            pipe.submit()
            with PeakMemory(home.settings) as burst:
                pipe.settle()
            lost = len(data.base) - pipe.collection.info()["count"]
            yield Figure(f"{key}, {len(data.base):,} at once: lost", lost, "vectors", at_least=0, at_most=0)
            yield Figure(
                f"{key}, at once: writers' memory / the even storm's", burst.workers_mb / steady.workers_mb, at_most=1.5
            )


def _storm(pipe: Pipe, messages: list[bytes], size: int, rates: np.ndarray, seconds: float) -> Storm:
    shares = np.cumsum(rates) / rates.sum()
    due = np.interp(np.arange(1, len(messages) + 1) / len(messages), shares, _TIMES) * seconds
    sent = pipe.send_at(messages, due.tolist())
    pipe.settle()
    return Storm(due, due + pipe.receipts.delays(sent), size)


def _sequential_rate(pipe: Pipe, data: Dataset) -> float:
    """Key each vector, and put it in HBase as a row of its own, which HBase keeps in order. It reads no Kafka."""
    stored, vectors = pipe.stored, np.asarray(data.base[:_SEQUENTIAL_VECTORS])
    codebook, seconds = stored.codebook(stored.manifest().codebook), []
    for id, vector in enumerate(vectors):
        start = time.monotonic()
        key = int(dvc.sort_keys(codebook, vector[None])[0])
        stored.store.put([(f"{rows.prefixes(stored.uid)[0]}sequential/{key:016x}/{id}", vector.tobytes())])
        seconds.append(time.monotonic() - start)
    return 1 / float(np.mean(seconds[len(seconds) // 2 :]))  # the first half warms the servers


def _windows(pipe: Pipe, data: Dataset) -> Iterator[Figure]:
    truth = Truth(data, 200)
    pipe.collection.search(truth.queries[0])
    for window in _WINDOWS:
        start = time.monotonic()
        found = pipe.collection.search(truth.queries, window=window)
        yield Figure(f"dvc, window {window:,}: a query", 1000 * (time.monotonic() - start) / len(found), "ms")
        yield Figure(f"dvc, window {window:,}: recall@10", truth.recall(found))


def _plot(storms: dict[tuple[str, str], Storm], path: Path) -> None:
    with plot_file(path, 11, 4.5) as figure:
        grid = figure.subplots(2, len(_SHAPES), sharex=True, sharey="row")
        times = np.linspace(0, max(storm.searchable.max() for storm in storms.values()) + 0.5, 300)
        for (upper, lower), shape in zip(grid.T, _SHAPES, strict=True):
            upper.plot(times, storms[KEYS[0], shape].rate(times) / 1000, color="grey")
            upper.set_title(shape)
            for key in KEYS:
                lower.plot(times, storms[key, shape].backlog(times) / 1000, label=key, linewidth=1)
            lower.set_xlabel("Seconds")
        grid[0, 0].set_ylabel("Arriving, 1000s a second")
        grid[1, 0].set_ylabel("Not searchable yet, 1000s")
        grid[1, 0].legend()
