"""What the routes share: the home, the image decoders and the threads."""

import math
import os
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from fastapi import Request

from mediastorm.api import browse, monitoring
from mediastorm.api.collection import Collection
from mediastorm.api.home import Home
from mediastorm.api.uploads import Decoders
from mediastorm.errors import NoSuchCollectionError, ServiceError, UsageError
from mediastorm.server.batching import SearchBatches
from mediastorm.server.history import RateHistory
from mediastorm.server.pools import BoundedPool
from mediastorm.settings import Settings

T = TypeVar("T")

_SNAPSHOT_SECONDS = 1


class Backend:
    def __init__(self, settings: Settings) -> None:
        self._file = str(settings.path)
        self._home, self._saved = Home(settings), self._when_saved()
        self._reopening = threading.Lock()
        self.decoders = Decoders()
        self.reads = BoundedPool("read", threads=4, room=64)
        self.writes = BoundedPool("write", threads=16, room=32)  # on a cluster they mostly wait
        self.images = BoundedPool("image", threads=2, room=16)
        self.scans = BoundedPool("group", threads=1, room=4)
        self.watching = BoundedPool("status", threads=2, room=16)
        self.probes = BoundedPool("probe", threads=1, room=16)
        self.searches = BoundedPool("search", threads=os.cpu_count() or 1, room=1024)  # a task for each collection
        self.batches = SearchBatches(partial(self.on, self.searches))
        self.history = RateHistory()
        self.history.follow(lambda: self.home.settings.embedded or self.snapshot())
        self.pools = (self.searches, self.reads, self.writes, self.images, self.scans, self.watching, self.probes)
        self._snapshotting = threading.Lock()
        self._seen: tuple[float, dict[str, Any]] = (-math.inf, {})

    @property
    def home(self) -> Home:
        """It follows the settings file, since `up` moves the collections to the stack while the server runs."""
        if self._when_saved() != self._saved:
            with self._reopening:
                if (saved := self._when_saved()) != self._saved:
                    self._reopen()
                    self._saved = saved
        return self._home

    def on(self, pool: BoundedPool, name: str, call: Callable[[Collection], T]) -> Awaitable[T]:
        """Run `call` on the collection that the name means now, which an alias can change at any time."""

        def work() -> T:
            home = self.home
            collection = home.collection(name)
            try:
                return call(collection)
            except NoSuchCollectionError:
                home.release(collection.name)  # or every mistyped name would be kept
                raise

        return pool.run(work)

    def write(self, name: str, call: Callable[[Collection], T]) -> Awaitable[T]:
        return self.on(self.writes, name, call)

    def read(self, name: str, call: Callable[[Collection], T]) -> Awaitable[T]:
        asked = time.monotonic()

        def work(collection: Collection) -> T:
            with collection.handle.reading:
                browse.catch_up(collection, asked)
                return call(collection)

        return self.on(self.reads, name, work)

    def snapshot(self) -> dict[str, Any]:
        """All who watch share one, since it takes many calls to Kafka and Flink."""
        with self._snapshotting:
            home = self.home
            if home.settings.embedded or time.monotonic() - self._seen[0] > _SNAPSHOT_SECONDS:
                seen = monitoring.snapshot(home)
                self._seen = time.monotonic(), seen
                self.history.add(seen)
            return self._seen[1]

    def close(self) -> None:
        self.history.close()
        for pool in self.pools:
            pool.close()
        self.decoders.close()
        self._home.close()

    def _reopen(self) -> None:
        try:
            settings = Settings.load(self._home.settings.home)
        except UsageError as error:
            raise ServiceError(f"the server's settings have changed, and are wrong: {error}") from None
        if settings != self._home.settings:
            self._home = Home(settings)

    def _when_saved(self) -> int | None:
        try:
            return os.stat(self._file).st_mtime_ns
        except FileNotFoundError:
            return None


def backend_of(request: Request) -> Backend:
    return request.scope["app"].state.backend
