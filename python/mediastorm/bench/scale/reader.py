"""What is timed in a process of its own, so that its memory is its own too."""

import contextlib
import multiprocessing
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from mediastorm.api import pivots
from mediastorm.api.collection import Collection
from mediastorm.api.home import Home
from mediastorm.bench.harness import PATIENCE_SECONDS, Watcher
from mediastorm.errors import MediastormError
from mediastorm.index.storage.paged.disk_cache import pages_folder
from mediastorm.search.results import Results
from mediastorm.settings import Settings

Call = Callable[..., tuple[Any, float, float]]  # (work, *arguments) -> its result, its seconds and the peak MB

_REPEATS = 7


@contextlib.contextmanager
def reader_process(settings: Settings, name: str) -> Iterator[Call]:
    """Each `work` gets the collection, which stays open between calls, and then its arguments."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        yield lambda work, *arguments: pool.apply(_call, (settings, name, work, arguments))


def empty_cache(settings: Settings) -> None:
    shutil.rmtree(pages_folder(settings) or "", ignore_errors=True)


def _call(settings: Settings, name: str, work: Callable, arguments: tuple) -> tuple[Any, float, float]:
    collection, process = _opened(settings, name), psutil.Process()
    sizes = [process.memory_info().rss]
    with Watcher(lambda: sizes.append(process.memory_info().rss), 0.05):
        start = time.monotonic()
        return work(collection, *arguments), time.monotonic() - start, max(sizes) / 2**20


@cache
def _opened(settings: Settings, name: str) -> Collection:
    return Home(settings).collection(name)


def bytes_to_first_answer(collection: Collection, query: np.ndarray) -> int:
    store: Any = collection.handle.current().stored.store
    sizes, get = list[int](), store.get

    def counted(keys: list[str]) -> list[bytes | None]:
        values = get(keys)
        sizes.extend([len(value or b"") for value in values])
        return values

    store.get = counted
    collection.search(query)
    del store.get
    return sum(sizes)


def small_calls(collection: Collection, ids: list[str], vector: np.ndarray) -> dict[str, float]:
    """Median seconds. A cold call is the first of a new `Collection`, with an empty cache."""
    calls: dict[str, Callable[[str], object]] = {
        "get": collection.get,
        "info": lambda _: collection.info(),
        "add one": lambda id: collection.add(vector[None], [f"extra-{id}"]),
        "delete one": lambda id: collection.delete(f"extra-{id}"),
    }

    def seconds(call: Callable[[str], object], cold: bool, id: str) -> float:
        if cold:
            collection.handle.release()
            empty_cache(collection.handle.settings)
        start = time.monotonic()
        call(id)
        return time.monotonic() - start

    timed = [(name, cold) for name in calls for cold in (True, False)[: 2 if name in ("get", "info") else 1]]
    return {
        name + ("" if cold else ", again"): statistics.median(
            map(partial(seconds, calls[name], cold), ids[cold::2][:_REPEATS])
        )
        for name, cold in timed
    }


def warm(collection: Collection) -> None:
    collection.handle.current().searcher.tidy()


def batch(collection: Collection, queries: np.ndarray, options: dict[str, Any]) -> Results:
    return collection.search(queries, **options)


def one_at_a_time(collection: Collection, queries: np.ndarray) -> None:
    for query in queries:
        collection.search(query)


def watch_for(collection: Collection, ids: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """When a search first found each. They are sent in this order."""
    found, advanced = np.zeros(len(ids)), time.monotonic()
    while len(some := np.flatnonzero(found == 0)[:4]):
        there = (collection.search(vectors[some]).ids == ids[some, None]).any(axis=1)
        found[some[there]] = now = time.monotonic()
        advanced = now if there.any() else advanced
        if now - advanced > PATIENCE_SECONDS:
            raise MediastormError(f"nothing new was found for {PATIENCE_SECONDS} s; `mediastorm status` shows the job")
        time.sleep(0 if there.all() else 0.03)
    return found


def export(collection: Collection, path: Path) -> int:
    return collection.export(path)


def backup(collection: Collection, path: Path) -> None:
    collection.backup(path)


def build_pivots(collection: Collection, most: int) -> None:
    pivots.build(collection, max_pivots=most)
