"""Searches that come while a collection is busy are answered together, from one snapshot."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mediastorm.api import browse
from mediastorm.api.collection import Collection
from mediastorm.errors import InputError, UsageError
from mediastorm.records.search_options import SearchOptions
from mediastorm.search.results import Results
from mediastorm.server.replies import RequestError

_MOST_WAITING = 1024
_FEW, _MOST_TOGETHER = 8, 128

Run = Callable[[str, Callable[[Collection], Any]], Awaitable[Any]]  # in a thread, on the collection of this name
Answer = dict[str, Any]


class _HeldSearch(NamedTuple):
    vector: list[float]
    options: SearchOptions
    asked: float
    answer: asyncio.Future[Answer]


class SearchBatches:
    """It never waits for company, so a lone search is no slower for it. Called on the event loop."""

    def __init__(self, run: Run) -> None:
        self._run, self.held = run, 0
        self._waiting: dict[str, list[_HeldSearch]] = {}
        self._drains: set[asyncio.Task] = set()  # the loop does not keep them alive

    async def search(self, name: str, vector: list[float], options: SearchOptions) -> Answer:
        if self.held >= _MOST_WAITING:
            raise RequestError(429, f"the server has {self.held} searches under way; try again in a second")
        if name not in self._waiting:
            self._waiting[name] = []
            self._drains.add(drain := asyncio.create_task(self._drain(name)))
            drain.add_done_callback(self._drains.discard)
        query = _HeldSearch(vector, options, time.monotonic(), asyncio.get_running_loop().create_future())
        self._waiting[name].append(query)
        self.held += 1
        try:
            return await query.answer
        finally:
            self.held -= 1

    async def _drain(self, name: str) -> None:
        waiting = self._waiting[name]
        # Half at most, so that the event loop sends the answers of one batch while the next is searched.
        while batch := waiting[: min(max(self.held // 2, _FEW), _MOST_TOGETHER)]:
            del waiting[: len(batch)]
            try:
                outcomes = await self._run(name, partial(_answers, batch))
            except Exception as error:
                outcomes = [(query, error) for query in batch]
            for query, outcome in outcomes:
                if not query.answer.done():
                    (query.answer.set_exception if isinstance(outcome, Exception) else query.answer.set_result)(outcome)
        del self._waiting[name]


def answers_in(found: Results) -> list[Answer]:
    if found.more is None:
        return [{"hits": hits} for hits in found.as_json()]
    return [{"hits": hits, "more": more} for hits, more in zip(found.as_json(), found.more.tolist(), strict=True)]


def _answers(batch: list[_HeldSearch], collection: Collection) -> list[tuple[_HeldSearch, Answer | Exception]]:
    alike = defaultdict(list)
    for query in batch:
        # One with room for many hits goes alone, or a batch could take any amount of memory.
        alike[query.options, len(query.vector), None if query.options.width else id(query)].append(query)
    with collection.handle.reading:
        browse.catch_up(collection, batch[-1].asked)
        return [pair for some in alike.values() for pair in zip(some, _together(collection, some), strict=True)]


def _together(collection: Collection, queries: list[_HeldSearch]) -> list[Any]:
    """One bad query spoils no other."""
    vectors = np.array([query.vector for query in queries])
    try:
        return answers_in(collection.search(vectors, **vars(queries[0].options), refresh=False))
    except InputError as error:
        return [error] if len(queries) == 1 else [_together(collection, [query])[0] for query in queries]
    except UsageError as error:
        return [error] * len(queries)
