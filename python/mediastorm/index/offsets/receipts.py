"""Tell producers how far each partition is searchable, from a thread beside the stream."""

import contextlib
import threading
import time
from collections import deque

import orjson

from mediastorm.index.offsets.audit import audit
from mediastorm.index.offsets.inputs import input_topics, place_of
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.io.background import Background
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.settings import Settings

_LOOK_SECONDS = 0.1  # for the commits of others: MAP 1 under a trickle, and the repairers
_AUDIT_SECONDS = 2


class ReceiptThread:
    """A receipt that is lost with the thread is sent by the next one, which starts with those of all partitions."""

    def __init__(self, settings: Settings, stored: StoredCollection, epoch: int) -> None:
        self._settings, self._stored, self._epoch, self._log = settings, stored, epoch, Log(settings)
        self._commits: deque[tuple[float, Manifest]] = deque(maxlen=100)
        self._sent: dict[int, int] = {}
        self._sender: Sender | None = None
        self._topics = input_topics(stored)
        self._latest, self._lock = (0.0, stored.manifest().sequence), threading.Lock()
        self._thread = Background(f"the receipts of {stored.name}", self._step, _AUDIT_SECONDS)
        self._lookout = Background(f"the watch on the commits of {stored.name}", self._look, _LOOK_SECONDS)

    def committed(self, manifest: Manifest) -> None:
        with self._lock:
            if manifest.sequence > self._latest[1]:
                self._latest = time.monotonic(), manifest.sequence
                self._commits.append((self._latest[0], manifest))
                self._thread.wake()

    def stop(self) -> None:
        self._lookout.stop()
        self._thread.stop()
        with contextlib.suppress(Exception):  # a job that stops cleanly leaves no receipt unsent
            self.committed(self._stored.manifest())
            while self._commits and self._sender:
                self._step()
        self._hang_up()
        self._log.__exit__()

    def _look(self) -> None:
        if time.monotonic() - self._latest[0] >= _LOOK_SECONDS:
            self.committed(self._stored.manifest())

    def _step(self) -> bool:
        seen, manifest = self._commits.popleft() if self._commits else (0, None)
        if not manifest or any(len(watermark.witnesses) > 1 for watermark in manifest.watermarks.values()):
            self._commits.clear()
            manifest, seen = audit(self._stored, self._log, doubted_only=bool(manifest)), time.monotonic()
        news = {at: last for at, last in manifest.searchable(self._epoch).items() if last != self._sent.get(at, -1)}
        if news:
            time.sleep(max(0, seen + self._stored.store.lease_seconds - time.monotonic()))
            self._send(news)
        return bool(self._commits)

    def _send(self, news: dict[int, int]) -> None:
        sender = self._sender = self._sender or Sender(self._settings)
        try:
            for partition, through in news.items():
                if place := place_of(self._topics, partition):
                    receipt = {"topic": place.topic, "partition": place.partition, "through_offset": through}
                    sender.send(topic_name(self._stored.name, "receipts"), orjson.dumps(receipt))
            sender.flush()
        except BaseException:
            self._hang_up()
            raise
        self._sent |= news

    def _hang_up(self) -> None:
        if self._sender:
            self._sender.__exit__()
        self._sender = None
