"""`bench fresh`: the time from a send until a search finds it, and searches during that ingest."""

import multiprocessing
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.api.home import Home
from mediastorm.bench import feeds
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import PATIENCE_SECONDS, Pipe
from mediastorm.errors import MediastormError
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.stores import open_store
from mediastorm.progress import Report
from mediastorm.records.search_options import SearchOptions
from mediastorm.search.searcher import Searcher
from mediastorm.settings import Settings

_MARKS_A_SECOND = 50
_PAUSE_SECONDS = 0.02
_JUDGED_SAMPLES = 600


@dataclass
class Seen:
    found_at: np.ndarray  # by message
    query_seconds: list[float] = field(default_factory=list)
    samples: list[tuple[int, np.ndarray, list[int]]] = field(default_factory=list)  # query, hits, segments
    segment_rows: dict[int, np.ndarray] = field(default_factory=dict)


def measure(home: Home, data: Dataset, seconds: float, warm: float, report: Report) -> Iterator[Figure]:
    """The collection starts with a quarter of the data. Each record is a JSON message, and some are searched for."""
    first = len(data.base) // 4
    with Pipe(home, data) as pipe, Pipe(home, data, pass_through=True) as limit:
        report("Finding the top rate")
        preload = feeds.json_records(data, 0, first)
        for one in (limit, pipe):
            one.warm(preload, warm)
        rate = first / pipe.time(preload).compacted / 2
        yield Figure("half the top rate", rate, "records a second")
        stop = min(len(data.base), first + int(rate * seconds))
        feed, due = feeds.json_records(data, first, stop), np.arange(stop - first) / rate
        marks, before = np.arange(first, stop, int(rate / _MARKS_A_SECOND) | 1), pipe.stored.manifest()
        passed = limit.receipts.delays(limit.feeder.send_at(feed, due))
        spawn = multiprocessing.get_context("spawn")
        with spawn.Manager() as manager, spawn.Pool(1) as pool:
            ready, queries = manager.Event(), np.asarray(data.queries[:1000])
            watching = pool.apply_async(_watch, (home.settings, pipe.name, marks, data.base[marks], queries, ready))
            while not ready.wait(0.5) and not watching.ready():
                pass
            report(f"Sending for {due[-1]:.0f} s")
            sent = pipe.feeder.send_at(feed, due)
            after, seen = pipe.stored.manifest(), watching.get()
        pipe.settle()
        found, receipted = seen.found_at - sent.due[marks - first], pipe.receipts.delays(sent)
        truth = Truth(data.first(stop))
        quiet = truth.recall(pipe.collection.search(truth.queries))
    rewrites = [one for one in after.segments if one.rewrite and one.id not in before.segment_ids]
    yield Figure("meanwhile: a codebook was trained", int(after.codebook != before.codebook), at_least=1)
    yield Figure("meanwhile: vectors compacted", sum(one.rows for one in rewrites), at_least=1)
    for name, delays in (
        ("the pass-through, send to stored", passed),
        ("send to receipt", receipted),
        ("send to found", found),
    ):
        yield Figure(f"{name}: p50", float(np.median(delays)), "s")
        yield Figure(f"{name}: p99", _p99(delays), "s")
    yield Figure("p99 of send to found / the pass-through's", _p99(found) / _p99(passed), at_most=2)
    label = "a query during the ingest, catching up included"
    yield Figure(f"{label}: p50", 1000 * float(np.median(seen.query_seconds)), "ms")
    yield Figure(f"{label}: p99", 1000 * _p99(seen.query_seconds), "ms", at_most=50)
    yield Figure("recall@10 of the quiet index", quiet)
    yield Figure("recall@10 during the ingest", _recall(data.first(stop), seen), at_least=round(quiet - 0.02, 3))


def _p99(values: Any) -> float:
    return float(np.quantile(values, 0.99))


def _watch(
    settings: Settings, name: str, marks: np.ndarray, vectors: np.ndarray, queries: np.ndarray, ready: Any
) -> Seen:
    """Search for each marked vector until it is found, and ask ordinary queries in between."""
    mirror = Mirror.of(Catalog(open_store(settings, 60)).open(name), settings, at_home=True)
    searcher, options = Searcher(mirror), SearchOptions()
    ids: dict[int, pa.Array] = {}
    vectors, queries = vectors.astype(np.float32), queries.astype(np.float32)
    searcher.search(queries, options)
    searcher.tidy()
    seen, version, advanced = Seen(np.zeros(len(marks))), 0, time.monotonic()
    ready.set()
    while len(waiting := np.flatnonzero(seen.found_at == 0)):
        number, start = len(seen.samples) % len(queries), time.monotonic()
        hits = searcher.search(queries[number, None], options)
        seen.query_seconds.append(time.monotonic() - start)
        held = {segment.number: segment for segment in mirror.segments.values()}
        ids |= {number: segment.table.column("id") for number, segment in held.items() if number not in ids}
        seen.samples.append((number, hits.ids.astype(int), list(held)))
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
    asked = replace(data, queries=data.queries[[number for number, *_ in samples]])
    tenths = np.full((len(asked.queries), 10), np.inf)
    for number, rows in seen.segment_rows.items():
        had = np.array([number in segments for *_, segments in samples])
        if had.any():
            nearest = Truth(replace(asked, queries=asked.queries[had]), len(had), rows).nearest_distances
            tenths[had] = np.sort(np.hstack([tenths[had], nearest]), axis=1)[:, :10]
    truth = Truth(asked, len(asked.queries), np.arange(0))
    truth.nearest_distances = tenths
    return truth.recall(np.concatenate([hits for _, hits, _ in samples]))
