"""The order of the run, and its figures beside their targets."""

import contextlib
import dataclasses
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mediastorm.api.home import Home
from mediastorm.bench.curves import Search, best_rates, families, race
from mediastorm.bench.datasets import Dataset
from mediastorm.bench.feeds import Feed
from mediastorm.bench.figures import Figure
from mediastorm.bench.peers import peer
from mediastorm.bench.scale import reader
from mediastorm.bench.scale.divided import CACHE_SHARE, serve_from_two
from mediastorm.bench.scale.growing import NAME, GrowingCollection
from mediastorm.bench.scale.reader import empty_cache, reader_process
from mediastorm.bench.scale.stream import EDITED, StreamTruth, WriteStream
from mediastorm.bench.turns import TRIALS
from mediastorm.index.storage import rows
from mediastorm.progress import Report

MILLION = 1_000_000
FULL_COUNT = 100 * MILLION

_STAGES = (MILLION, 10 * MILLION, FULL_COUNT)
_MOVING_STRETCH = 30 * MILLION
_MEMORY_MB = 4096
_JUDGED_QUERIES, _BATCH = 300, 5000
_FRESH_RATE, _FRESH_SECONDS, _MARKS_A_SECOND = 2000, 30, 4  # more marks would measure a queue of queries
_RECALLS = (0.5, 0.6, 0.9, 0.99)


def measure(home: Home, data: Dataset, count: int, parts: Collection[str], report: Report) -> Iterator[Figure]:
    with GrowingCollection(home, WriteStream(data, FULL_COUNT, home.settings.partitions)) as growing:
        state = growing.state
        for stop in sorted({stop for stop in (*_STAGES, *range(0, count, 10 * MILLION), count) if 0 < stop <= count}):
            if not any(last >= stop for _, last, *_ in state.stretches):
                report(f"Indexing up to {stop:,}")
                growing.grow_to(stop, moving=stop == _MOVING_STRETCH)
                first, _, seconds, *_ = state.stretches[-1]
                yield Figure(
                    f"from {first:,} to {stop:,}: ingest, with compaction", (stop - first) / seconds, "a second"
                )
            if stop == state.stretches[-1][1] and stop in (*_STAGES, count):
                stage = AtSize(growing, stop, report)
                for part in (part for part in ("costs", *parts) if f"{stop} {part}" not in state.done):
                    report(f"At {stop:,}: {part}")
                    yield from getattr(stage, part)()
                    state.done.append(f"{stop} {part}")
                    growing.save()


class AtSize:
    """The collection at one size. Targets are set only at the full one."""

    def __init__(self, growing: GrowingCollection, count: int, report: Report) -> None:
        self._growing, self._count, self._report, self._state = growing, count, report, growing.state
        self._settings = dataclasses.replace(growing.home.settings, search_memory_mb=_MEMORY_MB)
        self._queries, self._is_full = np.asarray(growing.stream.data.queries), count == FULL_COUNT

    def costs(self) -> Iterator[Figure]:
        stretches, manifest = np.array(self._state.stretches), self._growing.stored.manifest()
        raw, tenth = self._growing.stream.raw_bytes(self._state.blocks), 10 * MILLION
        key = len(rows.chunk_key(self._growing.stored.uid, manifest.listed[0].id, 0))
        stored = manifest.size + key * sum(segment.chunks for segment in manifest.listed)
        first, last = stretches[stretches[:, 1] <= tenth], stretches[stretches[:, 0] >= self._count - tenth]
        yield self._figure(
            "ingest over the last 10 million / the first", first[:, 2].sum() / last[:, 2].sum(), at_least=0.6
        )
        yield self._figure("writers' peak memory", stretches[:, 3].max(), "MB")
        yield self._figure("that / up to 10 million", stretches[:, 3].max() / first[:, 3].max(), at_most=1.5)
        yield self._figure("bytes written to HBase / raw vectors and ids", stretches[:, 4].sum() / raw, at_most=5)
        yield self._figure("stored bytes / raw vectors and ids", stored / raw, at_most=1.3)
        yield self._figure("segments", len(manifest.listed))

    def cold(self) -> Iterator[Figure]:
        settings, seconds = self._settings, []
        with tempfile.TemporaryDirectory() as folder:
            for query in self._queries[:TRIALS]:
                np.save(path := Path(folder, "query.npy"), query[None])
                empty_cache(settings)
                start, command = time.monotonic(), [sys.executable, "-m", "mediastorm", "--home", str(settings.home)]
                subprocess.run([*command, "search", NAME, str(path)], check=True, capture_output=True)
                seconds.append(time.monotonic() - start)
        yield self._figure("`mediastorm search` with an empty cache", statistics.median(seconds), "s", at_most=3)
        empty_cache(settings)
        with reader_process(settings, NAME) as call:
            share = call(reader.bytes_to_first_answer, self._queries[0])[0] / self._growing.stored.manifest().size
        yield self._figure("share of the collection that it reads", share, at_most=0.01)
        with reader_process(settings, NAME) as call:
            ids = np.random.default_rng(0).integers(self._count, size=20).astype(str).tolist()
            for name, own in call(reader.small_calls, ids, self._queries[-1])[0].items():
                yield from self._beside_a_million(name, 1000 * own, "ms")
        self._growing.settle()

    def search(self) -> Iterator[Figure]:
        info, truth = self._growing.collection.info(), self._truth
        yield self._figure("records that are missing or extra", abs(info["count"] - len(truth.live)), at_most=0)
        yield self._figure("IVF lists", info["cells"])
        yield self._figure("probes at the defaults", info["probes"])
        with reader_process(self._settings, NAME) as call:
            yield self._figure("filling the cache", call(reader.warm)[1], "s")
            found, seconds, peak = call(reader.batch, self._queries[:_BATCH], {})
            yield self._figure("recall@10 at the defaults", truth.scan.recall(truth.rows_of(found.ids)), at_least=0.9)
            yield self._figure("a batch at the defaults", _BATCH / seconds, "queries a second")
            yield self._figure("one at a time", 300 / call(reader.one_at_a_time, self._queries[-300:])[1], "a second")
            found, _, wider_peak = call(reader.batch, truth.scan.queries, {"probes": 8 * info["probes"]})
            yield self._figure(
                "recall@10 with 8 times the probes", truth.scan.recall(truth.rows_of(found.ids)), at_least=0.99
            )
            yield self._figure("the searcher's peak memory", max(peak, wider_peak), "MB", at_most=_MEMORY_MB)

    def fresh(self) -> Iterator[Figure]:
        count, growing = _FRESH_RATE * _FRESH_SECONDS, self._growing
        ids, vectors = np.array([f"fresh-{n}" for n in range(count)], object), self._queries[-count:]
        records = ({"id": id, "vector": vector.tolist()} for id, vector in zip(ids, vectors, strict=True))
        feed, marks = Feed.of(list(map(orjson.dumps, records))), np.arange(0, count, _FRESH_RATE // _MARKS_A_SECOND + 1)
        with reader_process(self._settings, NAME) as call, ThreadPoolExecutor(1) as waiting:
            call(reader.warm)
            call(reader.one_at_a_time, self._queries[:20])
            watching = waiting.submit(call, reader.watch_for, ids[marks], vectors[marks])
            due = growing.feeder.send_at(feed, np.arange(count) / _FRESH_RATE).due
            delays = watching.result()[0] - due[marks]
        growing.collection.delete(ids.tolist())
        growing.settle()
        yield self._figure(f"send to found at {_FRESH_RATE:,} a second, p50", float(np.median(delays)), "s")
        yield from self._beside_a_million("send to found, p99", float(np.quantile(delays, 0.99)), "s")

    def divided(self) -> Iterator[Figure]:
        if self._count != 10 * MILLION:
            return
        growing, truth, size = self._growing, self._truth, self._growing.stored.manifest().size
        served = serve_from_two(growing.home, growing.stream.data, _JUDGED_QUERIES, size, self._report)
        yield self._figure("two TaskManagers: recall@10", truth.scan.recall(truth.rows_of(served.ids)))
        for number, cached in enumerate(served.cached_bytes, 1):
            yield Figure(
                f"10M: share that TaskManager {number} has fetched", cached / size, at_least=0.3, at_most=CACHE_SHARE
            )

    def peers(self) -> Iterator[Figure]:
        if self._count == MILLION:
            return  # `bench search` has these
        truth, data = self._truth, self._growing.stream.data
        with contextlib.ExitStack() as opened:
            call = opened.enter_context(reader_process(self._settings, NAME))

            def ours(probes: int) -> tuple[np.ndarray, float]:
                found, seconds, _ = call(reader.batch, self._queries[:_BATCH], {"probes": probes})
                return truth.rows_of(found.ids), _BATCH / seconds

            def by_row(search: Search, effort: int) -> tuple[np.ndarray, float]:
                places, rate = search(effort)
                return np.where(np.asarray(places) < 0, -1, truth.live[np.asarray(places)]), rate

            searches: dict[str, Search] = {"mediastorm": ours}
            self._report("Indexing them with Faiss")
            sample = dataclasses.replace(data, base=data.base[truth.live[:: max(1, len(truth.live) // MILLION)]])
            faiss = opened.enter_context(peer("Faiss IVF,PQ(d/2)", sample, self._report))
            built = faiss.build_in_pieces(len(truth.live), _MEMORY_MB * 2**20, truth.pieces(MILLION // 2))
            yield self._figure("Faiss: indexing, in memory", len(truth.live) / built, "a second")
            others = faiss.searches()
            if self._count <= 10 * MILLION:
                self._report("Indexing them with LanceDB")
                whole = dataclasses.replace(data, base=data.base[truth.live])
                lance = opened.enter_context(peer("LanceDB", whole, self._report))
                yield self._figure("LanceDB: indexing", len(truth.live) / lance.build(), "a second")
                others |= lance.searches()
            call(reader.warm)
            searches |= {name: partial(by_row, search) for name, search in others.items()}
            curves = race(searches, truth.scan, _RECALLS, self._report, first=2)
        for family, own in families(curves).items():
            highest = max(point.recall for name in own for point in curves[name])
            yield self._figure(f"{family}: highest recall@10", highest)
        for recall in _RECALLS:
            rates = best_rates(recall, curves)
            for name, rate in rates.items():
                yield self._figure(f"at recall {recall:.2f}: {name}", rate, "queries a second")
            if "mediastorm" in rates and (best := [rate for name, rate in rates.items() if name.startswith("Faiss")]):
                yield self._figure(
                    f"at recall {recall:.2f}: mediastorm / Faiss", rates["mediastorm"] / max(best), at_least=1
                )

    def whole(self) -> Iterator[Figure]:
        """What reads everything. Each runs in a new process with the default budget."""
        truth, queries = self._truth, self._truth.scan.queries[:20]
        tenths = truth.scan.nearest_distances[:20, 9]

        def run(label: str, work: Callable, *arguments: Any) -> Any:
            with reader_process(self._growing.home.settings, NAME) as call:
                result, seconds, peak = call(work, *arguments)
            yield self._figure(label, seconds, "s")
            yield self._figure(f"{label}: peak memory", peak, "MB", at_most=_MEMORY_MB)
            return result

        def exact(label: str) -> Iterator[Figure]:
            found = yield from run(label, reader.batch, queries, {"exact": True})
            yield self._figure(f"{label}: wrong answers", (~np.isclose(found.distances[:, 9], tenths)).sum(), at_most=0)

        yield from exact("20 exact queries")
        found = yield from run("a range query", reader.batch, queries[:1], {"radius": tenths[0] + 1e-6})
        yield self._figure("a range query: hits that are missing", max(0, 10 - len(found[0])), at_most=0)
        found = yield from run("20 queries with a filter that 2% pass", reader.batch, queries, {"where": EDITED})
        yield self._figure("hits that fail the filter", sum(not hit.tags for hits in found for hit in hits), at_most=0)
        empty_cache(self._settings)  # the disk must hold a copy of the collection next
        with tempfile.TemporaryDirectory(dir=self._settings.home) as folder:
            exported = yield from run("export", reader.export, Path(folder, "all.arrow"))
            yield self._figure("export: records that are missing or extra", abs(exported - len(truth.live)), at_most=0)
        with tempfile.TemporaryDirectory(dir=self._settings.home) as folder:
            yield from run("backup", reader.backup, Path(folder, "backup"))
        if self._is_full or self._count not in _STAGES:  # their table would count among the bytes of later stages
            yield from run("8 pivots", reader.build_pivots, 8)
            yield from exact("20 exact queries with pivots")

    @cached_property
    def _truth(self) -> StreamTruth:
        self._report("Scanning for the true neighbours")
        return StreamTruth(self._growing.stream, self._state.blocks, _JUDGED_QUERIES)

    def _figure(self, label: str, value: float, unit: str = "", **target: float) -> Figure:
        return Figure(f"{self._count // MILLION}M: {label}", value, unit, **target if self._is_full else {})

    def _beside_a_million(self, label: str, value: float, unit: str) -> Iterator[Figure]:
        yield self._figure(label, value, unit)
        if self._count == MILLION:
            self._state.figures[label] = value
        elif label in self._state.figures:
            yield self._figure(f"{label} / at 1 million", value / self._state.figures[label], at_most=2)
