"""`bench fresh`: the time from a send until a search finds it, and searches during that ingest."""

import multiprocessing
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.api.home import Home
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import PATIENCE_SECONDS, Pipe
from mediastorm.errors import MediastormError
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.stores import open_store
from mediastorm.progress import Report
from mediastorm.records.search_options import SearchOptions
from mediastorm.search.results import Results
from mediastorm.search.searcher import Searcher
from mediastorm.settings import Settings

_QUERIES_A_SAMPLE = 3
_PAUSE_SECONDS = 0.02
_JUDGED_SAMPLES = 200


@dataclass
class Seen:
    found_at: np.ndarray  # by message
    query_seconds: list[float] = field(default_factory=list)
    samples: list[tuple[np.ndarray, np.ndarray, list[int]]] = field(default_factory=list)  # queries, hits, segments
    segment_rows: dict[int, np.ndarray] = field(default_factory=dict)


def measure(home: Home, data: Dataset, seconds: float, warm: float, report: Report) -> Iterator[Figure]:
    third = len(data.base) // 3
    with Pipe(home, data) as pipe:
        report("Finding the top rate")
        preload = data.messages(0, third)
        pipe.warm(preload, warm)
        rate = third / pipe.time(preload) / 2
        yield Figure("half the top rate", rate, "vectors a second")
        stop = min(len(data.base), third + int(rate * seconds))
        messages, step = data.messages(third, stop), data.rows_a_message
        due = (np.arange(len(messages)) * step / rate).tolist()
        marks = np.arange(third, stop, step)
        spawn = multiprocessing.get_context("spawn")
        with spawn.Manager() as manager, spawn.Pool(1) as pool:
            ready, queries = manager.Event(), np.asarray(data.queries[:1000])
            watching = pool.apply_async(_watch, (home.settings, pipe.name, marks, data.base[marks], queries, ready))
            while not ready.wait(0.5) and not watching.ready():
                pass
            report(f"Sending for {due[-1]:.0f} s")
            sent = pipe.send_at(messages, due)
            seen = watching.get()
        pipe.settle()
        found = seen.found_at - [when for when, *_ in sent]
        receipted = pipe.receipts.delays(sent)
        truth = Truth(data.first(stop))
        quiet = truth.recall(pipe.collection.search(truth.queries))
    with Pipe(home, data, pass_through=True) as limit:
        limit.warm(preload, warm)
        passed = limit.receipts.delays(limit.send_at(messages, due))
    for name, delays in (
        ("the pass-through, send to stored", passed),
        ("send to receipt", receipted),
        ("send to found", found),
    ):
        yield Figure(f"{name}: p50", float(np.median(delays)), "s")
        yield Figure(f"{name}: p99", _p99(delays), "s")
    yield Figure("p99 of send to found / the pass-through's", _p99(found) / _p99(passed), at_most=2.5)
    label = "a query during the ingest, catching up included"
    yield Figure(f"{label}: p50", 1000 * float(np.median(seen.query_seconds)), "ms")
    yield Figure(f"{label}: p99", 1000 * _p99(seen.query_seconds), "ms")
    yield Figure("recall@10 of the quiet index", quiet)
    yield Figure("recall@10 during the ingest", _recall(data.first(stop), seen), at_least=round(quiet - 0.02, 3))


def _p99(values: Any) -> float:
    return float(np.quantile(values, 0.99))


def _watch(
    settings: Settings, name: str, marks: np.ndarray, vectors: np.ndarray, queries: np.ndarray, ready: Any
) -> Seen:
    """Search for one vector of each message until it is found, and ask ordinary queries in between."""
    mirror = Mirror(Catalog(open_store(settings, 60)).open(name), Memory(settings.search_memory_mb * 2**20))
    searcher, options = Searcher(mirror), SearchOptions()
    ids: dict[int, pa.Array] = {}
    vectors, queries = vectors.astype(np.float32), queries.astype(np.float32)
    searcher.search(queries, options)
    searcher.optimise_layout(2**40)
    seen, asked, version, advanced = Seen(np.zeros(len(marks))), 0, -1, time.monotonic()
    ready.set()
    while len(waiting := np.flatnonzero(seen.found_at == 0)):
        numbers = np.arange(asked, asked + _QUERIES_A_SAMPLE) % len(queries)
        hits: list[Results] = []
        for number in numbers:
            start = time.monotonic()
            hits.append(searcher.search(queries[number, None], options, refresh=not hits))
            seen.query_seconds.append(time.monotonic() - start)
        asked += _QUERIES_A_SAMPLE
        ids |= {segment.number: segment.table.column("id") for segment in mirror.segments.values()}
        seen.samples.append(
            (numbers, Results.joined(hits).ids.astype(int), [segment.number for segment in mirror.segments.values()])
        )
        if mirror.version != version:
            version = mirror.version
            while len(waiting):
                some, waiting = waiting[:16], waiting[16:]
                there = (searcher.search(vectors[some], options, False).ids == marks[some, None].astype(str)).any(
                    axis=1
                )
                if not there.any():
                    break
                seen.found_at[some[there]] = advanced = time.monotonic()
        if time.monotonic() - advanced > PATIENCE_SECONDS:
            raise MediastormError(f"nothing new was found for {PATIENCE_SECONDS} s; `mediastorm status` shows the job")
        time.sleep(_PAUSE_SECONDS)
    seen.segment_rows = {number: column.cast(pa.int64()).to_numpy() for number, column in ids.items()}
    return seen


def _recall(data: Dataset, seen: Seen) -> float:
    """Each sample is judged by a scan of the segments that the searcher had at that moment."""
    samples = seen.samples[:: -(-len(seen.samples) // _JUDGED_SAMPLES)]
    asked = replace(data, queries=data.queries[np.concatenate([numbers for numbers, *_ in samples])])
    tenths = np.full((len(asked.queries), 10), np.inf)
    for number, rows in seen.segment_rows.items():
        had = np.repeat([number in segments for *_, segments in samples], _QUERIES_A_SAMPLE)
        nearest = Truth(asked, len(asked.queries), rows).nearest_distances
        tenths[had] = np.sort(np.hstack([tenths, nearest])[had], axis=1)[:, :10]
    truth = Truth(asked, len(asked.queries), np.arange(0))
    truth.nearest_distances = tenths
    return truth.recall(np.concatenate([hits for _, hits, _ in samples]))
