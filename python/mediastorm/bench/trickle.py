"""`bench trickle`: what the jobs cost when little arrives."""

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mediastorm.api.home import Home
from mediastorm.bench import feeds
from mediastorm.bench.datasets import Dataset
from mediastorm.bench.feeds import Feed, Feeder
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import Receipts, processor_seconds, scratch_name
from mediastorm.errors import UsageError
from mediastorm.io.kafka.client import topic_name
from mediastorm.progress import Report
from mediastorm.stack.local import LocalStack

_RATE = 10

Uploads = Callable[[int, int], Feed]  # those from one number up to another


def measure(
    home: Home, data: Dataset, photos: Sequence[bytes], seconds: float, warm: float, report: Report
) -> Iterator[Figure]:
    if not LocalStack(home.settings).exists or home.status()["jobs"]:
        raise UsageError("this measures the whole stack; give it a local one with no jobs, or a new --home")

    def some_photos(start: int, stop: int) -> Feed:
        keyed = [(photos[number % len(photos)], b"%d" % number) for number in range(start, stop)]
        return Feed(len(keyed), lambda first, last: keyed[first:last])

    yield from _cores(home, "no job", lambda: time.sleep(seconds / 3))
    vectors = {"dim": data.base.shape[1], "dtype": data.base.dtype.name}
    cases: list[tuple[str, list[str], dict, Uploads]] = [
        ("records", ["index"], vectors, lambda start, stop: feeds.json_records(data, start, stop)),
        ("images", ["extract", "index"], {"features": "mpeg7"}, some_photos),
    ]
    for kind, jobs, options, uploads in cases:
        home.create(name := scratch_name(), **options)
        try:
            report(f"Sending {_RATE} {kind} a second")
            for job in jobs:
                home.submit(job, name)
            yield from _trickle(home, name, kind, uploads, seconds, warm)
        finally:
            home.drop(name)


def _trickle(home: Home, name: str, kind: str, uploads: Uploads, seconds: float, warm: float) -> Iterator[Figure]:
    feeder, sent = Feeder(home.settings, topic_name(name, kind), home.settings.partitions), []

    def send(seconds: float) -> None:
        feed = uploads(feeder.count, feeder.count + int(_RATE * seconds))
        sent.append(feeder.send_at(feed, np.arange(feed.count) / _RATE))

    with Receipts(home.settings, name, kind) as receipts:
        send(warm)
        yield from _cores(home, f"{_RATE} {kind} a second", lambda: send(seconds), at_most=0.25)
        yield Figure(f"{_RATE} {kind} a second: send to receipt, p50", float(np.median(receipts.delays(sent[-1]))), "s")


def _cores(home: Home, label: str, run: Callable[[], object], at_most: float | None = None) -> Iterator[Figure]:
    before, start = processor_seconds(home.settings), time.monotonic()
    run()
    seconds, after = time.monotonic() - start, processor_seconds(home.settings)
    cores = {name: (used - before.get(name, 0)) / seconds for name, used in after.items()}
    jobs = sum(used for name, used in cores.items() if name.startswith("taskmanager"))
    yield Figure(f"{label}: the TaskManager and its Python workers", jobs, "cores", at_most=at_most)
    yield Figure(f"{label}: Kafka, HBase and the JobManager", sum(cores.values()) - jobs, "cores")
