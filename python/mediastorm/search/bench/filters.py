"""`bench filters`: single queries with a filter, beside Qdrant and LanceDB. Each query asks for another value."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa

from mediastorm.api.collection import Collection
from mediastorm.api.home import Home
from mediastorm.bench.curves import best_rates, race
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.figures import Figure
from mediastorm.bench.peer_side.curves import TAGS
from mediastorm.bench.peers import peer
from mediastorm.bench.turns import in_turns
from mediastorm.progress import Report
from mediastorm.records.arrays import from_rows
from mediastorm.records.where import parse_where
from mediastorm.search.results import Results

_QUERIES, _RECALL = 200, 0.95
_PEERS = ("LanceDB with tags", "Qdrant Edge with tags")


class _FilteredTruth:
    """Row r has the value r % values, and query q asks for q % values."""

    def __init__(self, data: Dataset, values: int) -> None:
        self._values, self._truths = values, []
        for value in range(min(values, len(data.queries))):
            own = dataclasses.replace(data, queries=data.queries[value::values])
            self._truths.append(Truth(own, rows=np.arange(value, len(data.base), values)))

    def recall(self, found: Results | np.ndarray) -> float:
        rows = np.where(found.distances < np.inf, found.ids, -1).astype(int) if isinstance(found, Results) else found
        rows = np.where(rows % self._values == np.arange(len(rows))[:, None] % self._values, rows, -1)
        return float(np.mean([truth.recall(rows[at :: self._values]) for at, truth in enumerate(self._truths)]))


def measure(home: Home, data: Dataset, with_peers: bool, report: Report) -> Iterator[Figure]:
    data, rows = dataclasses.replace(data, queries=np.array(data.queries[:_QUERIES])), np.arange(len(data.base))
    collection = home.create("filters", data.base.shape[1], metric=data.metric)
    tags = {tag: rows % values for tag, values in TAGS.items()}
    collection.add(pa.table({"id": rows, "vector": from_rows(np.asarray(data.base)), **tags}))
    collection.handle.current().searcher.tidy()
    filters = {"no filter": ("", 1), "one tenant": ("tenant = {}", TAGS["tenant"])}
    filters["one tenant and a second test"] = "tenant = {} AND half IS NOT NULL", TAGS["tenant"]
    filters |= {f"{1 / values:.0%}": (f"{tag} = {{}}", values) for tag, values in TAGS.items() if tag != "tenant"}
    ours = {name: partial(_ours, collection, data.queries, *how) for name, how in filters.items()}
    start = time.monotonic()
    collection.search(data.queries[0], where="tenant = 0")
    yield Figure("the first query with a filter", time.monotonic() - start, "s")
    rates = in_turns({name: partial(lambda run: run()[1], run) for name, run in ours.items()}, 0, report)
    truths = {values: _FilteredTruth(data, values) for values in {1, *TAGS.values()}}
    for name, (_, values) in filters.items():
        yield Figure(f"{name}: at the defaults", rates[name], "a second")
        yield Figure(f"{name}: recall@10", truths[values].recall(ours[name]()[0]), at_least=_RECALL)
    yield Figure("one tenant / no filter", rates["one tenant"] / rates["no filter"], at_least=1)
    with contextlib.ExitStack() as opened:
        others = [opened.enter_context(peer(name, data, report)) for name in _PEERS * with_peers]
        for other in others:
            other.build()
        for tag, values in TAGS.items() if others else ():
            theirs = {name: one for other in others for name, one in other.searches().items() if name.startswith(tag)}
            searches = theirs | {
                f"{tag}: mediastorm": partial(_ours, collection, data.queries, f"{tag} = {{}}", values)
            }
            curves = race(searches, cast(Truth, truths[values]), [_RECALL], report)
            for name, rate in best_rates(_RECALL, curves).items():
                yield Figure(f"{name}, which {1 / values:.2%} pass, at recall {_RECALL}", rate, "a second")


def _ours(
    collection: Collection, queries: np.ndarray, where: str, values: int, probes: int | None = None
) -> tuple[Results, float]:
    parse_where.cache_clear()  # or a filter of the last round would be read for nothing
    start = time.monotonic()
    found = [
        collection.search(one, where=where.format(at % values) or None, probes=probes) for at, one in enumerate(queries)
    ]
    return Results.joined(found), len(queries) / (time.monotonic() - start)
