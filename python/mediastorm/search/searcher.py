"""Answer queries from a mirror. The command line, the Python API and the search job all come here."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from mediastorm.errors import DamagedError, ServiceError, UsageError
from mediastorm.index.ivf.lists import TopK
from mediastorm.index.storage.mirror import Mirror
from mediastorm.limits import MAX_K
from mediastorm.records.search_options import SearchOptions
from mediastorm.records.where import Filter
from mediastorm.search.follower import Follower
from mediastorm.search.ivf_search import IvfSearch
from mediastorm.search.pivot_search import PivotSearch
from mediastorm.search.prefetch import fetch_short_lived
from mediastorm.search.results import Results, UnevenResults
from mediastorm.search.scan import Found, nearest_of
from mediastorm.search.snapshot import Snapshot
from mediastorm.search.tag_search import TagSearch
from mediastorm.search.window_search import DEFAULT_WINDOW, GlobalList

_BATCH_HITS = 131_072  # queries are answered in batches of about this many hits
_RADIUS_WIDTHS = (16, 128, MAX_K)
_STREAM_QUERIES = 1024
_SPARE_HITS = 30
_ATTEMPTS = 100


class Searcher:
    """Not for use by two threads at once. It keeps `mirror`, which must be a new one, at what its answers are of."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self._spec = mirror, mirror.stored.spec
        self._follower, self._pivots = Follower(mirror), PivotSearch(mirror)
        self._snapshot, self._searched = self._follower.latest, False
        self._tags = TagSearch()
        self._list: tuple[Filter | None, GlobalList] | None = None

    @property
    def has_snapshot(self) -> bool:
        return self._snapshot.sequence >= 0

    def catch_up(self, renew: bool = True, asked: float | None = None) -> None:
        """With every write that has been reported as searchable. Unless it is to `renew`, no query is expected soon.

        Callers that have waited their turn give the monotonic time when they `asked`, and so share one refresh.
        """
        self._adopt(self._follower.leased(self.mirror, renew, asked))
        if not renew:
            self._follower.tidy_soon()

    def refresh(self) -> None:
        """The same at any cost, for a caller that goes on to read the mirror's segments from the store."""
        self._adopt(self._follower.whole(self.mirror))
        self._resolve()

    def tidy(self) -> None:
        """Do now all the work that is otherwise done beside the searches."""
        self._adopt(self._follower.whole(self.mirror))
        self._follower.tidy()
        self._adopt(self._follower.latest)

    def close(self) -> None:
        self._follower.close()

    def search(self, queries: np.ndarray, options: SearchOptions, refresh: bool = True) -> Results:
        """`queries` is (n, dim) float32, as check_queries gives it."""
        if refresh:
            self.catch_up()
        if not (k := options.width):
            return UnevenResults(list(self.stream(queries, options)))
        batch = max(1, min(_BATCH_HITS, self.mirror.memory.budget // 2048) // k)

        def answer() -> Results:
            prepared, where = self._prepare(options)
            steps = range(0, len(queries), batch)
            return Results.joined(
                [self._answer(queries[at : at + batch], k, prepared, where) for at in steps] or [Results.empty(0, k)]
            )

        found = self._surely(answer)
        if (self._searched or len(queries) > 1) and not self._snapshot.is_tidy:  # a lone query gains nothing by it
            self._follower.tidy_soon()
        self._searched = True
        return found

    def stream(self, queries: np.ndarray, options: SearchOptions) -> Iterator[Results]:
        """Each query's hits within the radius, for options with no `width`. Other calls may come between two.

        Most queries have few, so all start with little room, and only those that fill it are asked again.
        """
        for block in (queries[start : start + _STREAM_QUERIES] for start in range(0, len(queries), _STREAM_QUERIES)):
            found: dict[int, Results] = {}
            for k in _RADIUS_WIDTHS:
                if crowded := [query for query in range(len(block)) if query not in found or found[query].more]:
                    wider = self.search(block[crowded], dataclasses.replace(options, k=k), refresh=False)
                    found.update(zip(crowded, wider.each(), strict=True))
            for vector, one in zip(block, found.values(), strict=True):
                yield self._surely(partial(self._measure_all, vector, options)) if one.more else one

    def _surely(self, search: Callable[[], Results]) -> Results:
        """Pages are fetched as they are needed. If a compaction has taken them away, search what replaced them."""
        for _ in range(_ATTEMPTS):
            try:
                return search()
            except DamagedError:
                if not self._snapshot.is_overtaken():
                    raise
                self._adopt(self._follower.whole(self.mirror))
        raise ServiceError(f"{self.mirror.stored.name} changed {_ATTEMPTS} times during one search; try again")

    def _resolve(self) -> None:
        resolved = (snapshot := self._snapshot).resolved()
        self._follower.offer(snapshot, resolved)
        self._adopt(resolved)

    def _prepare(self, options: SearchOptions) -> tuple[SearchOptions, Filter | None]:
        unused = "window" if self._spec.key == "cells" else "probes"
        if getattr(options, unused) is not None:
            used = "probes" if unused == "window" else "window"
            raise UsageError(f"{unused} does not apply to a collection with the key {self._spec.key}; use {used}")
        latest, sequence = self._follower.latest, self.mirror.manifest.sequence
        if self.mirror.version != self._snapshot.mirror.version or self._snapshot.sequence < 0:
            self._adopt(self._follower.whole(self.mirror))  # another read has moved the mirror on
        elif latest is not self._snapshot and latest.sequence == sequence and latest.serves_for(self._snapshot):
            self._adopt(latest)  # the same records, laid out better
        if options.radius is not None and options.probes is None and options.window is None:
            options = dataclasses.replace(options, exact=True)
        if options.exact:
            self._resolve()
            fetch_short_lived(self._snapshot.mirror)
        return options, self.mirror.filter(options.where)

    def _answer(self, queries: np.ndarray, k: int, options: SearchOptions, where: Filter | None) -> Results:
        sought = k if options.radius is None else k + 1  # the last shows whether k cuts the answer
        if not options.exact:
            return self._describe(*self._find_current(queries, sought, options, where), options.radius).nearest(k)
        found = self._pivots.find(self._snapshot.rows, queries, sought, options.radius, where)
        if len(left := np.flatnonzero(~found.answered)):
            found.names[left], found.distances[left] = self._find(queries[left], sought, options, where)
            found.computed[left] += self._pivots.allowed_rows(self._snapshot.rows, where)
        effort = np.column_stack([found.answered, found.computed])
        return self._describe(found.names, found.distances, options.radius, effort).nearest(k)

    def _find_current(self, queries: np.ndarray, k: int, options: SearchOptions, where: Filter | None) -> Found:
        """Without the stale. A query that finds some asks for more, and one that finds many has all ids resolved."""
        names, distances = self._find(queries, k, options, where)
        rows, mirror = self._snapshot.rows, self._snapshot.mirror
        if mirror.is_resolved or not len(again := np.flatnonzero(rows.stale(names, mirror).any(axis=1))):
            return names, distances
        more, farther = self._find(queries[again], 2 * k + _SPARE_HITS, options, where)
        stale = rows.stale(more, mirror)
        if (stale.sum(axis=1) > k + _SPARE_HITS).any():
            self._resolve()
            return self._find(queries, k, options, where)
        more[stale], farther[stale] = -1, np.inf
        names[again], distances[again] = nearest_of([(more, farther)], k)
        return names, distances

    def _measure_all(self, query: np.ndarray, options: SearchOptions) -> Results:
        """A scan keeps its best by insertion, which is too slow for this many."""
        options, where = self._prepare(options)
        self._resolve()
        assert options.radius is not None
        parts, computed = [(np.empty((1, 0), np.int64), np.empty((1, 0)))], 0
        for part in self._snapshot.rows.in_parts():
            rows = self._pivots.numbered(part, where)
            near = rows.within(query, np.flatnonzero(rows.allowed), options.radius)
            numbers, distances = rows.nearest(*near, (options.k or rows.count) + 1)
            parts.append((rows.names(numbers)[None], distances[None]))
            computed += rows.count
        names, distances = nearest_of(parts, (options.k or computed) + 1)
        effort = np.array([[0, computed]]) if options.exact else None
        return self._describe(names, distances, options.radius, effort).nearest(options.k or names.size)

    def _adopt(self, snapshot: Snapshot) -> None:
        if snapshot is not self._snapshot or self.mirror.segments is not snapshot.mirror.segments:
            self.mirror.adopt(snapshot.mirror)
            if snapshot.rows is not self._snapshot.rows:
                self._list = None
                self._pivots.forget_rows()
                self._tags.forget_rows()
            self._snapshot = snapshot

    def _find(self, queries: np.ndarray, k: int, options: SearchOptions, where: Filter | None) -> Found:
        if where and not options.exact and (found := self._tags.find(self._snapshot, queries, k, where)):
            return found
        if self._snapshot.ivfs:
            adapts = options.probes is None
            parts = [ivf.find(queries, k, self._probes(ivf, options), where, adapts) for ivf in self._snapshot.ivfs]
            return parts[0] if len(parts) == 1 else nearest_of(parts, k)
        if (
            self._spec.key == "dvc"
            and self._snapshot.codebook.id
            and not options.exact
            and self._snapshot.rows.segments
        ):
            return self._window(queries, k, options.window or DEFAULT_WINDOW, where)
        return self._snapshot.rows.scan(queries, k, where)

    def _probes(self, ivf: IvfSearch, options: SearchOptions) -> int | None:
        """The number that was asked for is of the current codebook's lists. An older codebook gets it to scale."""
        if options.exact or (options.probes or 0) >= len(self._snapshot.codebook.centroids):
            return None
        return math.ceil(
            (options.probes or self._snapshot.codebook.probes) * ivf.codebook.probes / self._snapshot.codebook.probes
        )

    def _window(self, queries: np.ndarray, k: int, window: int, where: Filter | None) -> Found:
        if not self._list or self._list[0] != where:
            self._list = where, GlobalList(self._snapshot.codebook, list(self._snapshot.rows.segments.values()), where)
        top, listed = TopK(len(queries), k, self._snapshot.rows.has_many_vectors, np.float64), self._list[1]
        if len(listed.names):
            listed.search(queries, window, top)
        short = np.flatnonzero(top.names[:, -1] < 0)
        if len(short) and window < len(listed.names):
            top.names[short] = self._window(queries[short], k, 4 * window, where)[0]
        return top.names, self._snapshot.rows.distances(queries, top.names)

    def _describe(
        self, names: np.ndarray, distances: np.ndarray, radius: float | None, effort: np.ndarray | None = None
    ) -> Results:
        if radius is not None:
            beyond = distances > radius
            names[beyond], distances[beyond] = -1, np.inf
        ids, tags = self._snapshot.rows.describe(names)
        return Results(ids, distances, tags, effort, None if radius is None else np.zeros(len(ids), bool))
