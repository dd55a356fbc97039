"""The collection, its job and what is known of the run so far, which a later invocation resumes."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import orjson

from mediastorm.api.home import Home
from mediastorm.bench.feeds import Feed, Feeder
from mediastorm.bench.harness import PATIENCE_SECONDS, PeakMemory
from mediastorm.bench.scale.regions import LoggedBytes, Regions
from mediastorm.bench.scale.stream import NEW, WriteStream
from mediastorm.errors import MediastormError
from mediastorm.index.storage.compaction import Compactor
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.io.replacing import replacing

NAME = "bench-scale"

_AHEAD_BLOCKS = 500  # in Kafka and not yet indexed
_KEPT_BYTES = 2**28  # of each partition, which is more than those


@dataclass
class RunState:
    blocks: int = 0
    stretches: list[list[float]] = field(default_factory=list)  # first and last id, seconds, peak MB, bytes written
    figures: dict[str, float] = field(default_factory=dict)
    done: list[str] = field(default_factory=list)


class GrowingCollection(contextlib.AbstractContextManager):
    def __init__(self, home: Home, stream: WriteStream) -> None:
        self.home, self.stream, self._path = home, stream, home.settings.home / f"{NAME}.json"
        self.topic, is_new = topic_name(NAME, "records"), NAME not in home.list() or not self._path.exists()
        self.state = RunState() if is_new else RunState(**orjson.loads(self._path.read_bytes()))
        if is_new:
            self._create()
        self.collection = home.collection(NAME)
        self.stored = self.collection.handle.current().stored
        home.submit("index", NAME)
        self.feeder = Feeder(home.settings, self.topic, stream.partitions)
        self._topics = Topics(home.settings)

    def __exit__(self, *_: object) -> None:
        self._topics.__exit__()

    def save(self) -> None:
        with replacing(self._path) as draft:
            draft.write_bytes(orjson.dumps(self.state))

    def grow_to(self, count: int, moving: bool = False) -> None:
        """Send, and wait until nothing is left to compact. If `moving`, a region changes servers meanwhile."""
        state, settings = self.state, self.home.settings
        with PeakMemory(settings) as memory, LoggedBytes(settings) as logged, ThreadPoolExecutor(1) as operator:
            start, moved = time.monotonic(), operator.submit(self._move_region) if moving else None
            self.send(state.blocks, count // NEW)
            self.settle()
            seconds = time.monotonic() - start
            state.stretches.append([state.blocks * NEW, count, seconds, memory.workers_mb, logged.total])
        state.blocks = count // NEW
        self.save()
        if moved:
            moved.result()

    def send(self, first: int, stop: int) -> None:
        feed = Feed(stop, lambda start, end: ((self.stream.message(block), None) for block in range(start, end)))
        self.feeder.count = first  # which picks the partition
        for start in range(first, stop, _AHEAD_BLOCKS // 10):
            self._wait_for_backlog(_AHEAD_BLOCKS)
            self.feeder.send(feed, start, min(stop, start + _AHEAD_BLOCKS // 10))

    def settle(self) -> None:
        self.feeder.flush()
        self._wait_for_backlog(0)
        compactor = Compactor(self.stored, shards=self.home.settings.parallelism)
        while compactor.due() or self.stored.manifest().failures:
            if problems := self.stored.manifest().problems():
                raise MediastormError(problems[0])
            time.sleep(0.2)

    def _create(self) -> None:
        from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

        with contextlib.suppress(MediastormError):
            self.home.drop(NAME)
        self.home.create(NAME, self.stream.data.base.shape[1], dtype="uint8")
        with Regions(self.home.settings) as regions:
            regions.split("48c")
        short = {"retention.bytes": _KEPT_BYTES, "segment.bytes": _KEPT_BYTES // 4}
        entries = [
            ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET) for key, value in short.items()
        ]
        admin = AdminClient({"bootstrap.servers": self.home.settings.kafka})
        for change in admin.incremental_alter_configs(
            [ConfigResource("topic", self.topic, incremental_configs=entries)]
        ).values():
            change.result()
        self.save()

    def _move_region(self) -> None:
        with Regions(self.home.settings) as regions:
            regions.move_there_and_back("8")

    def _wait_for_backlog(self, most: int) -> None:
        least, advanced = float("inf"), time.monotonic()
        while True:
            ends, manifest = self._topics.offsets(self.topic, earliest=False), self.stored.manifest()
            through = manifest.through(manifest.topic_epoch)
            if (backlog := sum(end - 1 - through.get(partition, -1) for partition, end in ends.items())) <= most:
                return
            if backlog < least:
                least, advanced = backlog, time.monotonic()
            elif time.monotonic() - advanced > PATIENCE_SECONDS:
                raise MediastormError(
                    f"nothing was indexed for {PATIENCE_SECONDS} s; `mediastorm status` shows the job"
                )
            time.sleep(0.1)
