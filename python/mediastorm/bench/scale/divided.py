"""Serve the collection from two TaskManagers, with budgets that hold only a part of it."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import psutil

from mediastorm.api.home import Home
from mediastorm.bench import feeds
from mediastorm.bench.datasets import Dataset
from mediastorm.bench.feeds import Feeder
from mediastorm.bench.harness import ResultsReader
from mediastorm.bench.scale.growing import NAME
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.progress import Report
from mediastorm.settings import Settings
from mediastorm.stack.local import LocalStack

CACHE_SHARE, MEMORY_SHARE = 0.7, 0.25  # of the collection's size, for each subtask


class Served(NamedTuple):
    ids: np.ndarray
    cached_bytes: list[int]  # for each TaskManager


def serve_from_two(home: Home, data: Dataset, queries: int, size: int, report: Report) -> Served:
    megabytes = size // 2**20
    budgets = {"search_cache_mb": int(CACHE_SHARE * megabytes), "search_memory_mb": int(MEMORY_SHARE * megabytes)}
    with _two_taskmanagers(home, budgets, report) as small, Topics(home.settings) as topics:
        small.submit("search", NAME, 2)
        results, topic = topic_name(NAME, "results"), topic_name(NAME, "queries")
        with ResultsReader(home.settings.kafka, results, topics.offsets(results, earliest=False)[0]) as answers:
            feeder = Feeder(home.settings, topic, topics.describe(topic)[1])
            feeder.send(feeds.json_records(replace(data, base=data.queries), 0, queries, "query_id"))
            got = {int((one := orjson.loads(text))["query_id"]): one["hits"] for _, text in answers.wait(queries)}
        ids = np.array([[hit["id"] for hit in got[number]] for number in range(queries)], object)
        services = LocalStack(home.settings).services()
        return Served(ids, [_cached(one.pid) for name, one in services.items() if name.startswith("taskmanager")])


@contextlib.contextmanager
def _two_taskmanagers(home: Home, budgets: dict[str, int], report: Report) -> Iterator[Home]:
    stack, before = LocalStack(home.settings), {key: getattr(home.settings, key) for key in budgets}
    home.stop("index", NAME)
    try:
        stack.up(report, 2)
        with Home(Settings.load(home.settings.home).save(**budgets)) as small:
            yield small
    finally:
        home.stop("search", NAME, force=True)
        Settings.load(home.settings.home).save(**before)
        stack.up(report, 1)
        home.submit("index", NAME)


def _cached(pid: int | None) -> int:
    """The disk that the unnamed files of a TaskManager's workers take."""
    files = {}
    for worker in psutil.Process(pid).children(recursive=True):
        for link in Path(f"/proc/{worker.pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                if (status := link.stat()).st_nlink == 0:
                    files[status.st_ino] = status.st_blocks * 512
    return sum(files.values())
