"""`bench ingest` and `bench growth`: from Kafka to searchable in HBase, beside the pass-through and the peers."""

import contextlib
import dataclasses
import itertools
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mediastorm.api.home import Home
from mediastorm.bench import feeds
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.feeds import Feed, Feeder
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import PeakMemory, Pipe, Receipts, scratch_name
from mediastorm.bench.peers import peer
from mediastorm.bench.turns import TRIALS, in_turns
from mediastorm.errors import MediastormError
from mediastorm.io.kafka.client import topic_name
from mediastorm.progress import Report

_OURS, _LIMIT, _EARLIER = "mediastorm", "the pass-through", "the earlier release"
_CONSUMERS = ("LanceDB", "Qdrant Edge")

Rivals = dict[str, Callable[[], Any]]


def blocks(home: Home, data: Dataset, warm: float, report: Report) -> Iterator[Figure]:
    """Arrow blocks of 512 KB. LanceDB takes no bytes as vectors, so beside it both get the same float32."""
    truth, sift = Truth(data), data.base.dtype == np.uint8
    for given in [data, dataclasses.replace(data, base=data.base.astype(np.float32))] if sift else [data]:
        label, floats = f"{data.name} as {given.base.dtype} in blocks", given.base.dtype != np.uint8
        with contextlib.ExitStack() as opened:
            pipe, rivals = _both_jobs(opened, home, given, feeds.blocks(given))
            if floats:
                rivals["LanceDB"] = opened.enter_context(peer("LanceDB", given, report)).build
            rates = _rates(len(data.base), in_turns(rivals, warm, report))
            yield from _beside_the_limit(label, rates, at_least=0.5 if floats else 0.6)
            if floats:
                yield Figure(f"{label}: LanceDB, with its index", rates["LanceDB"], "a second")
                yield Figure(
                    f"{label}: {_OURS} / LanceDB", rates[_OURS][-1] / rates["LanceDB"], at_least=2.5 if sift else 1.3
                )
            yield Figure(f"{label}: recall@10", truth.recall(pipe.collection.search(truth.queries)), at_least=0.9)


def dvc_blocks(home: Home, data: Dataset, warm: float, report: Report) -> Iterator[Figure]:
    truth, feed = Truth(data), feeds.blocks(data)
    with Pipe(home, data, "dvc") as pipe:
        rates = _rates(len(data.base), in_turns({_OURS: lambda: pipe.time(feed)}, warm, report))
        yield Figure(f"{data.name} in blocks, dvc: {_OURS}", rates[_OURS][-1], "a second")
        yield Figure(f"{data.name} in blocks, dvc: recall@10", truth.recall(pipe.collection.search(truth.queries)))


def json_records(home: Home, data: Dataset, earlier: Path | None, warm: float, report: Report) -> Iterator[Figure]:
    """`earlier` is the `mediastorm` command of another release."""
    label, feed, sift = f"{data.name}, one JSON record a message", feeds.json_records(data), data.metric == "l2"
    with contextlib.ExitStack() as opened:
        _, rivals = _both_jobs(opened, home, data, feed)
        if earlier:
            rivals[_EARLIER] = opened.enter_context(_earlier_release(earlier, home, data))
        for name in _CONSUMERS:
            rivals[name] = opened.enter_context(peer(name, data, report)).consumer_of(home.settings, feed)
        rates = _rates(feed.count, in_turns(rivals, warm, report))
    yield from _beside_the_limit(label, rates, least_rate=35_000 if sift else None)
    ours = rates[_OURS][-1]
    if earlier:
        yield Figure(f"{label}: {_EARLIER}, until its receipts", rates[_EARLIER], "a second")
        yield Figure(f"{label}: {_OURS} / that", ours / rates[_EARLIER], at_least=5 if sift else None)
    for name in _CONSUMERS:
        stored, indexed = rates[name]
        yield Figure(f"{label}: a consumer into {name}, until a scan finds all", stored, "a second")
        yield Figure(f"{label}: the same, with its index", indexed, "a second")
        yield Figure(f"{label}: {_OURS} / that", ours / indexed, at_least=1 if sift else None)


def binary_records(home: Home, data: Dataset, warm: float, report: Report) -> Iterator[Figure]:
    with contextlib.ExitStack() as opened:
        rivals = _both_jobs(opened, home, data, feeds.binary_records(data))[1]
        rates = _rates(len(data.base), in_turns(rivals, warm, report))
    yield from _beside_the_limit(f"{data.name}, one binary record a message", rates)


def growth(home: Home, data: Dataset, warm: float, report: Report) -> Iterator[Figure]:
    """A tenth of the vectors, then all, each into the empty collection. The job is warmed on the tenth alone."""
    small, large = len(data.base) // 10, len(data.base)
    seconds, memory = {}, {}
    with Pipe(home, data) as pipe:
        pipe.warm(feeds.blocks(data, 0, small), warm)
        for count in (small, large):
            report(f"Indexing {count:,} vectors")
            feed = feeds.blocks(data, 0, count)
            with PeakMemory(home.settings) as peak:
                seconds[count] = statistics.median(pipe.time(feed).in_all for _ in range(TRIALS))
            memory[count] = peak.workers_mb
            yield Figure(f"{count:,} vectors: ingest", seconds[count], "s")
            yield Figure(f"{count:,} vectors: peak memory of the writers", memory[count], "MB")
        raw = data.base.nbytes + sum(len(str(id)) for id in range(large))
        yield Figure("ten times the vectors: time", seconds[large] / seconds[small], "times", at_most=12)
        yield Figure("ten times the vectors: writers' memory", memory[large] / memory[small], "times", at_most=1.5)
        yield Figure("stored bytes / raw vectors and ids", pipe.stored_bytes() / raw, at_most=1.5)


def _both_jobs(opened: contextlib.ExitStack, home: Home, data: Dataset, feed: Feed) -> tuple[Pipe, Rivals]:
    ours, limit = (opened.enter_context(Pipe(home, data, pass_through=passes)) for passes in (False, True))
    return ours, {_LIMIT: lambda: limit.time(feed).receipted, _OURS: lambda: ours.time(feed)}


def _rates(count: int, seconds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (count / np.array(own)).tolist() for name, own in seconds.items()}


def _beside_the_limit(
    label: str, rates: Mapping[str, Any], at_least: float | None = None, least_rate: float | None = None
) -> Iterator[Figure]:
    receipted, compacted, in_all = rates[_OURS]
    yield Figure(f"{label}: {_LIMIT}", rates[_LIMIT], "a second")
    yield Figure(f"{label}: {_OURS}, until its receipts", receipted, "a second")
    yield Figure(f"{label}: with training and compaction", compacted, "a second")
    yield Figure(f"{label}: and with a searcher's work", in_all, "a second", at_least=least_rate)
    yield Figure(f"{label}: that / {_LIMIT}", in_all / rates[_LIMIT], at_least=at_least)


@contextlib.contextmanager
def _earlier_release(command: Path, home: Home, data: Dataset) -> Iterator[Callable[[], float]]:
    """Only that release may write its manifest, so its collection is not emptied, and each turn has new ids."""
    name, settings, count = scratch_name(), home.settings, len(data.base)
    shape = ["--dim", str(data.base.shape[1]), "--dtype", data.base.dtype.name, "--metric", data.metric]
    try:
        for arguments in (["create", name, *shape], ["submit", "index", name]):
            done = subprocess.run([command, "--home", settings.home, *arguments], capture_output=True, text=True)
            if done.returncode:
                raise MediastormError(f"{command} failed: {done.stderr.strip()[-600:]}")
        feeder, starts = Feeder(settings, topic_name(name, "records"), settings.partitions), itertools.count(0, count)
        with Receipts(settings, name) as receipts:

            def run() -> float:
                feed = feeds.json_records(data, first := next(starts), first + count)
                start = time.monotonic()
                feeder.send(feed)
                receipts.wait(feeder.flush())
                return time.monotonic() - start

            yield run
    finally:
        with contextlib.suppress(MediastormError):
            home.drop(name)
