"""`bench duplicates` on the real stack: from an upload to its verdict, beside the pass-through."""

import contextlib
import itertools
import random
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson
from kafka import TopicPartition

from mediastorm.api import pivots
from mediastorm.api.home import Home
from mediastorm.bench.datasets import Dataset
from mediastorm.bench.feeds import Feed
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import PATIENCE_SECONDS, Pipe, Watcher, cluster, scratch_name
from mediastorm.duplicates.bench.trial import objects_folder, photos_in
from mediastorm.errors import MediastormError
from mediastorm.io.kafka.client import Sender, consumer, topic_name
from mediastorm.io.waiting import wait_until
from mediastorm.progress import Report
from mediastorm.settings import Settings

_WARMING, _BURST = 600, 1200  # images
_SECONDS = 20


class _Uploads(Watcher):
    """Sends photos, and notes when each one's first verdict arrives."""

    def __init__(self, settings: Settings, name: str, sender: Sender, images: list[bytes]) -> None:
        self._sender, self._topic, self._images = sender, topic_name(name, "images"), enumerate(itertools.cycle(images))
        self._reader = consumer(settings, fetch_max_wait_ms=500)
        self._reader.assign([TopicPartition(topic_name(name, "duplicates"), 0)])
        self._arrivals: dict[str, float] = {}
        super().__init__(self._poll)

    def delays(self, count: int, rate: float = np.inf) -> np.ndarray:
        """From when each upload was due until its verdict."""
        start, due = time.monotonic(), {}
        for place, (number, image) in enumerate(itertools.islice(self._images, count)):
            due[str(number)] = start + place / rate
            time.sleep(max(0, due[str(number)] - time.monotonic()))
            self._sender.send(self._topic, image, key=str(number).encode())
        self._sender.flush()
        in_time = wait_until(lambda: self._error or all(id in self._arrivals for id in due), PATIENCE_SECONDS)
        if self._error or not in_time:
            raise MediastormError("some images got no verdict; `mediastorm status` shows the jobs")
        return np.array([self._arrivals[id] - when for id, when in due.items()])

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._reader.close()

    def _poll(self) -> None:
        for message in (one for batch in self._reader.poll(200).values() for one in batch):
            verdict = orjson.loads(message.value)
            if verdict["status"] == "error":
                raise MediastormError(f"upload {verdict['id']} was not checked: {verdict['reason']}")
            self._arrivals.setdefault(verdict["id"], time.monotonic())


def measure(settings: Settings, data: Path, report: Report) -> Iterator[Figure]:
    photos = photos_in(objects_folder(data))
    images = [path.read_bytes() for path in random.Random(7).sample(photos, min(len(photos), 10_000))]
    with cluster(settings, report) as home:
        with contextlib.ExitStack() as stack:
            name = home.create(scratch_name(), features="mpeg7").name
            stack.callback(home.drop, name)
            sender = stack.enter_context(Sender(home.settings, batch_size=2**19, linger_ms=5))
            for job in ("index", "extract", "pivots"):
                report(f"Submitting the {job} job")
                home.submit(job, name)
            with _Uploads(home.settings, name, sender, images) as uploads:
                report("Finding the top rate")
                uploads.delays(_WARMING)
                top = _BURST / float(uploads.delays(_BURST).max())
                report(f"Uploading for {_SECONDS} s")
                delays = uploads.delays(int(top / 2 * _SECONDS), top / 2)
                stages = pivots.describe(home.collection(name))["stages"]
                lighter = uploads.delays(int(top / 4 * _SECONDS), top / 4)
        report("Timing the pass-through")
        passed = _passed(home, images, top / 2)
    yield Figure("the top rate, upload to verdict", top, "images a second")
    timed = {"the pass-through, upload to stored": passed, "upload to verdict": delays, "at half that rate": lighter}
    for what, seconds in timed.items():
        yield Figure(f"{what}: p50", float(np.median(seconds)), "s")
        yield Figure(
            f"{what}: p99", float(np.quantile(seconds, 0.99)), "s", at_most=2 if what == "upload to verdict" else None
        )
    ratio = float(np.quantile(delays, 0.99) / np.quantile(passed, 0.99))
    yield Figure("p99 of upload to verdict / the pass-through's", ratio, at_most=4)
    for stage in stages:
        yield Figure(f"{stage['stage']}: service time", stage["service_ms"], "ms")
        yield Figure(f"{stage['stage']}: utilisation", stage["utilisation"])


def _passed(home: Home, images: list[bytes], rate: float) -> np.ndarray:
    """The same images at the same rate, through a job that only stores them."""
    nothing = np.empty((0, 1), np.uint8)
    messages = list(itertools.islice(itertools.cycle(images), int(rate * _SECONDS)))
    with Pipe(home, Dataset("images", nothing, nothing, "l2"), pass_through=True) as limit:
        limit.warm(Feed.of(messages[:_WARMING]), 5)
        return limit.receipts.delays(limit.feeder.send_at(Feed.of(messages), np.arange(len(messages)) / rate))
