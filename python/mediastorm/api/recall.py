"""How much of the true answer a search of a live collection finds."""

import itertools
import os
import time
from typing import Any

import numpy as np

from mediastorm.api.collection import Collection
from mediastorm.errors import InputError, UsageError
from mediastorm.index.storage.lookup import get_records
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.files.source import open_source
from mediastorm.records.search_options import SearchOptions
from mediastorm.search.results import Hit

_MOST_QUERIES = 100_000


def measure_recall(
    collection: Collection,
    path: str | os.PathLike[str] | None = None,
    k: int = 10,
    queries: int = 200,
    encoding: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Recall at k against exact search, for the first vectors of a file, or else for stored ones drawn at random.

    A stored vector's own record is left out of both answers. A hit as near as the k-th true one counts, so ties do not
    matter. `options` are those of `search`.
    """
    SearchOptions(k, **options)
    if not 1 <= queries <= _MOST_QUERIES:
        raise UsageError(f"{queries} queries were asked for; give 1 to {_MOST_QUERIES:,}")
    if encoding and not path:
        raise UsageError("encoding is that of a file of queries; give one, or leave it out")
    own, vectors = _from_file(collection, path, queries, encoding) if path else _stored(collection, queries)
    asked = k if path else k + 1

    def timed(**more: Any) -> tuple[list[list[Hit]], float]:
        started = time.perf_counter()
        results = collection.search(vectors, asked, refresh=False, **options | more)
        seconds = time.perf_counter() - started
        return [[hit for hit in hits if hit.id != id][:k] for hits, id in zip(results, own, strict=True)], seconds

    # These load the index. Both timed searches then see it as of the same moment, whatever is being written.
    for exact in (False, True):
        collection.search(vectors[:1], asked, exact=exact, where=options.get("where"))
    (found, seconds), (true, exact_seconds) = timed(), timed(exact=True, probes=None, window=None)
    shares = [_share(hits, best) for hits, best in zip(found, true, strict=True) if best]
    if not shares:
        raise InputError(f"no query has a neighbour in {collection.name}, so there is no recall to measure")
    return {
        "name": collection.name,
        "k": k,
        "queries": len(shares),
        "recall": float(np.mean(shares)),
        "standard_error": float(np.std(shares) / np.sqrt(len(shares))),
        "worst": min(shares),
        "search_ms": 1000 * seconds / len(vectors),
        "exact_ms": 1000 * exact_seconds / len(vectors),
    }


def _share(found: list[Hit], true: list[Hit]) -> float:
    edge = true[-1].distance + 1e-6 * abs(true[-1].distance)
    ids = {hit.id for hit in true}
    return min(sum(hit.id in ids or hit.distance <= edge for hit in found) / len(true), 1.0)


def _from_file(
    collection: Collection, path: str | os.PathLike[str], count: int, encoding: str | None
) -> tuple[list[Any], np.ndarray]:
    with open_source(path, encoding=encoding) as source:
        vectors = list(itertools.islice(itertools.chain.from_iterable(source.queries(collection.spec)), count))
    if not vectors:
        raise InputError(f"{path} has no vectors; give a file with some, or none to use stored ones")
    return [None] * len(vectors), np.array(vectors)


def _stored(collection: Collection, count: int) -> tuple[list[Any], np.ndarray]:
    random = np.random.default_rng(0)

    def draw(mirror: Mirror) -> dict[str, np.ndarray]:
        chosen = random.choice(mirror.count(), min(count, mirror.count()), replace=False)
        ids, start = list[str](), 0
        for segment in mirror.segments.values():
            live = np.flatnonzero(segment.live)
            places = live[chosen[(chosen >= start) & (chosen < start + len(live))] - start]
            ids, start = ids + segment.fetched.take(places)["id"].to_pylist(), start + len(live)
        records = get_records(mirror, ids)
        return {id: random.choice(record.vectors) for id, record in records.items() if len(record.vectors)}

    if not (drawn := collection.handle.read_mirror(draw)):
        raise InputError(f"{collection.name} has no vectors yet, so there is no recall to measure")
    return list(drawn), np.array(list(drawn.values()), np.float32)
