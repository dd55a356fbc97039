"""What the benchmarks on the real stack share: the stack, a collection with its running job, and the clock."""

import contextlib
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson
import psutil
from kafka import TopicPartition

from mediastorm.api.home import Home
from mediastorm.bench.datasets import Dataset
from mediastorm.bench.feeds import Feed, Feeder, Sent
from mediastorm.errors import MediastormError
from mediastorm.index.storage import rows
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.sweep import sweep
from mediastorm.io.kafka.client import consumer, topic_name
from mediastorm.io.stores import open_store
from mediastorm.io.stores.base import prefixed
from mediastorm.io.waiting import wait_until
from mediastorm.progress import Report
from mediastorm.runtime.jobs import Jobs
from mediastorm.search.searcher import Searcher
from mediastorm.settings import Settings
from mediastorm.stack.local import LocalStack

PATIENCE_SECONDS = 180


@contextlib.contextmanager
def cluster(settings: Settings, report: Report) -> Iterator[Home]:
    """The home's own cluster if it has one, else a stack that lasts as long as the benchmark."""
    with contextlib.ExitStack() as stack:
        if settings.embedded:
            local = LocalStack(Settings.load(stack.enter_context(tempfile.TemporaryDirectory(prefix="mediastorm-"))))
            stack.callback(local.down)
            settings = local.up(report)
        yield stack.enter_context(Home(settings))


def scratch_name() -> str:
    return f"bench-{secrets.token_hex(4)}"


class Timing(NamedTuple):
    """Seconds from the first send until..."""

    receipted: float  # every record is searchable
    compacted: float  # no training or compaction is due either
    in_all: float  # a new searcher has also loaded the collection, and has nothing left to lay out


class Pipe(contextlib.AbstractContextManager):
    """A collection fed through Kafka by the index job, or by the pass-through. It is dropped afterwards."""

    def __init__(self, home: Home, data: Dataset, key: str = "cells", pass_through: bool = False) -> None:
        self.home, self.name, self._pass_through = home, scratch_name(), pass_through
        self._exit = contextlib.ExitStack()
        with self._exit as stack:
            self.collection = home.create(
                self.name, data.base.shape[1], dtype=data.base.dtype.name, metric=data.metric, key=key
            )
            stack.callback(home.drop, self.name)
            self.stored = Catalog(stack.enter_context(contextlib.closing(open_store(home.settings, 60)))).open(
                self.name
            )
            self.submit()
            self.feeder = Feeder(home.settings, topic_name(self.name, "records"), home.settings.partitions)
            self.receipts = stack.enter_context(Receipts(home.settings, self.name))
            self._exit = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def submit(self) -> None:
        if self._pass_through:
            Jobs(self.home.settings).submit(
                "pass-through", self.name, self.stored.uid, module="mediastorm.index.bench.pass_through_job"
            )
        else:
            self.home.submit("index", self.name)

    def settle(self) -> None:
        """Wait until all that was sent is searchable, and no training or compaction is due."""
        self.receipts.wait(self.feeder.flush())
        compactor = Compactor(self.stored, shards=self.home.settings.parallelism)
        while not self._pass_through and compactor.due():
            time.sleep(0.03)

    def time(self, feed: Feed) -> Timing:
        """Into the empty collection."""
        self.empty()
        start = time.monotonic()
        self.feeder.send(feed)
        self.receipts.wait(self.feeder.flush())
        receipted = time.monotonic() - start
        self.settle()
        compacted = time.monotonic() - start
        Searcher(Mirror.of(self.stored, self.home.settings)).tidy()
        return Timing(receipted, compacted, time.monotonic() - start)

    def warm(self, feed: Feed, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self.time(feed)

    def stored_bytes(self) -> int:
        """Of every key and value that the collection has in the store, once retired segments are swept."""
        sweep(self.stored, grace=0)
        found = (self.stored.store.scan(*prefixed(prefix)) for prefix in rows.prefixes(self.stored.uid))
        return sum(len(key) + len(value) for some in found for key, value in some)

    def empty(self) -> None:
        """Forget every segment and all training, and leave the job warm."""

        def forget(manifest: Manifest) -> None:
            for segment in manifest.listed:
                manifest.retire(segment, 0)
            manifest.codebook, manifest.trained_rows, manifest.rows_since_training = "", 0, 0

        self.stored.commit(forget)
        sweep(self.stored, grace=0)
        if self._pass_through:
            store, prefixes = self.stored.store, (rows.segments_prefix(self.stored.uid, salt) for salt in rows.SALTS)
            store.delete([key for prefix in prefixes for key in store.keys(*prefixed(prefix))])


class Watcher(contextlib.AbstractContextManager):
    """Calls `poll` over and over on a thread of its own, and raises its error at the end."""

    def __init__(self, poll: Callable[[], Any], pause: float = 0) -> None:
        self._poll, self._pause, self._done = poll, pause, threading.Event()
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            while not self._done.wait(self._pause):
                self._poll()
        except Exception as error:
            self._error = error


class Receipts(Watcher):
    """Notes when each receipt arrives."""

    def __init__(self, settings: Settings, name: str, kind: str = "records") -> None:
        self._reader, self._topic = consumer(settings, fetch_max_wait_ms=100), topic_name(name, kind)
        self._reader.assign([TopicPartition(topic_name(name, "receipts"), 0)])
        self._arrivals: dict[int, list[tuple[int, float]]] = {}
        self._changed = threading.Condition()
        super().__init__(self._poll)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._reader.close()

    def wait(self, offsets: Mapping[int, int]) -> None:
        """Until these offsets of these partitions are covered."""

        def covered() -> bool:
            return all(self._arrivals.get(number, [(-1, 0)])[-1][0] >= offset for number, offset in offsets.items())

        with self._changed:
            if not self._changed.wait_for(covered, PATIENCE_SECONDS):
                raise MediastormError(f"no receipt came for {PATIENCE_SECONDS} s; `mediastorm status` shows the job")

    def delays(self, sent: Sent) -> np.ndarray:
        """From when each message was due until a receipt first covered it. Waits for them."""
        delays = np.empty(len(sent.due))
        for partition in np.unique(sent.partitions).tolist():
            own = sent.partitions == partition
            self.wait({partition: sent.offsets[own].max()})
            through, moments = np.array(self._arrivals[partition]).T
            delays[own] = moments[np.maximum.accumulate(through).searchsorted(sent.offsets[own])] - sent.due[own]
        return delays

    def _poll(self) -> None:
        for message in (one for batch in self._reader.poll(200).values() for one in batch):
            if (receipt := orjson.loads(message.value))["topic"] != self._topic:
                continue
            with self._changed:
                self._arrivals.setdefault(receipt["partition"], []).append(
                    (receipt["through_offset"], time.monotonic())
                )
                self._changed.notify_all()


class ResultsReader(Watcher):
    """A confluent-kafka consumer of `results`, which notes when each answer arrived."""

    def __init__(self, address: str, topic: str, offset: int = 0) -> None:
        from confluent_kafka import Consumer
        from confluent_kafka import TopicPartition as Place

        options = {"group.id": "bench", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
        self._consumer = Consumer({"bootstrap.servers": address, **options})
        self._consumer.assign([Place(topic, 0, offset)])
        self.arrived: list[tuple[float, bytes]] = []
        super().__init__(self._poll)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._consumer.close()

    def wait(self, count: int) -> list[tuple[float, bytes]]:
        """The next so many."""
        if not wait_until(lambda: len(self.arrived) >= count, PATIENCE_SECONDS):
            raise MediastormError("the search job does not answer; `mediastorm status` shows it")
        answers, self.arrived = self.arrived, []
        return answers

    def _poll(self) -> None:
        messages, now = self._consumer.consume(10_000, 0.005), time.monotonic()
        self.arrived.extend([(now, message.value() or b"") for message in messages])


class PeakMemory(Watcher):
    """The most that the local TaskManager's Python workers held together, and its JVM, in MB."""

    def __init__(self, settings: Settings) -> None:
        if not (pid := LocalStack(settings).services()["taskmanager"].pid):
            raise MediastormError("memory can be measured only on the stack of `mediastorm up`; use another --home")
        self._jvm = psutil.Process(pid)
        self._workers, self._listed = list[psutil.Process](), 0.0
        self.workers_mb = self.jvm_mb = 0.0
        super().__init__(self._measure, 0.05)

    def _measure(self) -> None:
        if time.monotonic() - self._listed > 1:  # compactors start later
            self._workers, self._listed = self._jvm.children(recursive=True), time.monotonic()
        with contextlib.suppress(psutil.NoSuchProcess):
            self.workers_mb = max(self.workers_mb, sum(one.memory_info().rss for one in self._workers) / 1e6)
        self.jvm_mb = max(self.jvm_mb, self._jvm.memory_info().rss / 1e6)


def processor_seconds(settings: Settings) -> dict[str, float]:
    """So far, of each service of the local stack, and of each TaskManager's Python workers with their children."""

    def used(process: psutil.Process) -> float:
        with contextlib.suppress(psutil.NoSuchProcess):
            return sum(process.cpu_times()[:2])
        return 0

    seconds = {}
    for name, service in LocalStack(settings).services().items():
        family = [process := psutil.Process(service.pid), *process.children(recursive=True)]
        workers = [one for one in family if one.name().startswith("python")]
        seconds[name] = sum(used(one) for one in family if one not in workers)
        if workers:
            seconds[f"{name}'s workers"] = sum(map(used, workers))
    return seconds
