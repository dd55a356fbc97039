"""Other indexes, each built and searched by peer_side/ in a process of its own."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mediastorm.bench.curves import Search
from mediastorm.bench.datasets import Dataset
from mediastorm.bench.feeds import Feed, Feeder
from mediastorm.bench.harness import scratch_name
from mediastorm.bench.peer_env import peer_python
from mediastorm.errors import MediastormError
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.progress import Report
from mediastorm.settings import Settings

REQUIREMENTS = ("faiss-cpu==1.16.1", "lancedb==0.42.1", "qdrant-edge-py==0.9.0", "scann==1.4.2", "usearch==2.26.6")
REQUIREMENTS_OF_CONSUMERS = ("confluent-kafka==2.16.2", "orjson")


class Peer:
    def __init__(
        self, name: str, metric: str, process: subprocess.Popen, folder: Path, opened: contextlib.ExitStack
    ) -> None:
        self._name, self._process, self._folder, self._opened = name, process, folder, opened
        self._metric, self._curves = metric, list[str]()

    def build(self) -> float:
        """Index the vectors anew, and return the seconds."""
        self._ask("build")
        seconds, self._curves = self._answer()
        return seconds

    def build_in_pieces(self, count: int, budget: int, pieces: Iterable[np.ndarray]) -> float:
        """Train on the vectors that it was given, for an index of `budget` bytes, and index these instead."""
        self._ask("train", count, budget)
        seconds, self._curves = self._answer()
        for piece in pieces:
            np.save(self._folder / "piece.npy", piece)
            self._ask("add")
            seconds += self._answer()
        return seconds

    def hold(self, rows: np.ndarray) -> None:
        np.save(self._folder / "piece.npy", rows)
        self._ask("hold")
        self._curves = self._answer()

    def searches(self, singly: bool = False) -> dict[str, Search]:
        """Of the index that was built last."""
        return {name: partial(self._search, name, singly) for name in self._curves}

    def ask_for(self, queries: np.ndarray) -> None:
        """From now on, in place of the data's own queries."""
        _save(self._folder / "queries.npy", queries.astype(np.float32), self._metric)

    def consumer_of(self, settings: Settings, feed: Feed) -> Callable[[], list[float]]:
        """A call sends the feed to a consumer, and returns the seconds until it has stored all, and indexed all."""
        name, topics = scratch_name(), self._opened.enter_context(Topics(settings))
        topics.ensure({(topic := topic_name(name, "records")): settings.partitions})
        self._opened.callback(topics.delete_all, name)
        feeder = Feeder(settings, topic, settings.partitions)

        def run() -> list[float]:
            self._ask("consume", settings.kafka, topic, list(topics.offsets(topic, earliest=False).items()), feed.count)
            self._answer()  # it is ready
            start = time.monotonic()
            feeder.send(feed)
            feeder.flush()
            return [moment - start for moment in self._answer()]

        return run

    def _search(self, curve: str, singly: bool, effort: int) -> tuple[np.ndarray, float]:
        self._ask("search", curve, effort, singly)
        rate = self._answer()
        return np.load(self._folder / "found.npy"), rate

    def _ask(self, *words: object) -> None:
        print(orjson.dumps(words).decode(), file=self._process.stdin, flush=True)

    def _answer(self) -> Any:
        if not (line := self._process.stdout and self._process.stdout.readline()):
            raise MediastormError(f"{self._name} failed: {(self._folder / 'errors').read_text()[-600:]}")
        return orjson.loads(line)


@contextlib.contextmanager
def peer(name: str, data: Dataset, report: Report) -> Iterator[Peer]:
    python = peer_python(REQUIREMENTS + REQUIREMENTS_OF_CONSUMERS, report)
    with tempfile.TemporaryDirectory(prefix="mediastorm-peer-") as scratch, Path(scratch, "errors").open("w") as errors:
        _save(Path(scratch, "base.npy"), data.base, data.metric)
        _save(Path(scratch, "queries.npy"), data.queries.astype(np.float32), data.metric)
        command = [str(python), "-I", str(Path(__file__).with_name("peer_side")), name, data.metric, scratch]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as process:
            try:
                with contextlib.ExitStack() as opened:
                    yield Peer(name, data.metric, process, Path(scratch), opened)
            finally:
                process.kill()


def _save(path: Path, rows: np.ndarray, metric: str) -> None:
    if metric != "cosine":
        np.save(path, rows)
        return
    saved = np.lib.format.open_memmap(path, "w+", np.float32, rows.shape)
    for some in (slice(start, start + 4096) for start in range(0, len(rows), 4096)):
        saved[some] = rows[some] / np.linalg.norm(rows[some].astype(np.float32), axis=1, keepdims=True)
