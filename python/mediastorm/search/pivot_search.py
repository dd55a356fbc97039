"""Exact search that skips the rows which a bound rules out. It leaves a query to the scan where that costs less."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from mediastorm.errors import DamagedError
from mediastorm.index.ivf.codebook import is_lossless
from mediastorm.index.pivots.selection import Pivots
from mediastorm.index.pivots.simplex import Simplex
from mediastorm.index.pivots.space import EUCLIDEAN, metric_radius
from mediastorm.index.pivots.triangle import Triangle
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.pivot_sets import read_pivots
from mediastorm.index.storage.pivot_table import columns_of, read_table
from mediastorm.index.storage.views import MirroredSegment
from mediastorm.records.spec import Spec
from mediastorm.records.where import Filter
from mediastorm.search.numbered_rows import NumberedRows
from mediastorm.search.scan import SegmentSet, nearest_of

Bound = Triangle | Simplex

_GROUP = 32  # queries that share one pass over the table
_GROUP_BYTES = 32 * 2**20
_TRIAL = 4  # queries in the first group, which shows whether a bound is of use
_QUERY_NANOSECONDS = 60_000


def scan_nanoseconds(spec: Spec, queries: int) -> float:
    """For one row and one of so many queries. Only the ratios between these estimates matter."""
    if spec.metric == "mpeg7":
        return 35 + 400 / queries
    if is_lossless(spec) and spec.key == "cells":
        return spec.code_dim * (0.025 + 0.03 / queries)
    return 2 + spec.code_dim * (0.08 + 1.5 / queries)


def _distance_nanoseconds(spec: Spec) -> float:
    return 400 if spec.metric == "mpeg7" else 60 + 1.5 * spec.code_dim


@dataclass
class Answers:
    """`names` and `distances` are as a scan gives them, for the queries that are `answered`."""

    names: np.ndarray
    distances: np.ndarray
    answered: np.ndarray
    computed: np.ndarray  # distances, also for a query that was given up


@dataclass(frozen=True)
class _SegmentTable:
    """One segment's distances to the pivots, in the form that a bound takes."""

    columns: int
    prepared: np.ndarray
    slack: float


class PivotSearch:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._spec = mirror, mirror.stored.spec
        self._id = ""
        self._bounds: dict[type[Bound], Bound] = {}
        self._tables: dict[tuple[type[Bound], str], _SegmentTable] = {}
        self._rows: tuple[Filter | None, NumberedRows] | None = None
        self._counted: tuple[object, int] = None, 0

    def find(
        self,
        rows: SegmentSet,
        queries: np.ndarray,
        k: int,
        radius: float | None,
        where: Filter | None = None,
        only: type[Bound] | None = None,
    ) -> Answers:
        """`only` names a bound to use whatever it costs. A query counts as answered if it is in every part."""
        if self._mirror.manifest.tables and len(parts := rows.in_parts()) > 1:
            found = [self._find_in(part, queries, k, radius, where, only) for part in parts]
            answered, computed = (
                np.all([one.answered for one in found], axis=0),
                np.sum([one.computed for one in found], axis=0),
            )
            return Answers(*nearest_of([(one.names, one.distances) for one in found], k), answered, computed)
        return self._find_in(rows, queries, k, radius, where, only)

    def _find_in(
        self,
        rows: SegmentSet,
        queries: np.ndarray,
        k: int,
        radius: float | None,
        where: Filter | None,
        only: type[Bound] | None,
    ) -> Answers:
        shape, manifest = (len(queries), k), self._mirror.manifest
        answers = Answers(np.full(shape, -1), np.full(shape, np.inf), *(np.zeros(len(queries), t) for t in (bool, int)))
        if not (columns := max((columns_of(manifest, segment.info) for segment in rows.segments.values()), default=0)):
            return answers
        numbered = self.numbered(rows, where)
        for kind in [only] if only else self._kinds(radius):
            if len(pending := np.flatnonzero(~answers.answered)):
                scan = numbered.count * scan_nanoseconds(self._spec, len(pending))
                spare = scan - _QUERY_NANOSECONDS - len(numbered.allowed) * kind.nanoseconds(columns, len(pending))
                if (affordable := math.inf if only else spare / _distance_nanoseconds(self._spec)) > columns:
                    try:
                        self._follow(columns)
                    except DamagedError as error:  # a purge has replaced them since the last refresh
                        logging.getLogger(__name__).info("searching without pivots: %s", error)
                        break
                    search = _BoundedSearch(self._pivots, self._bound(kind), numbered, k, radius, affordable)
                    search.run([self._table(kind, segment) for segment in numbered.segments], queries, pending, answers)
        return answers

    def forget_rows(self) -> None:
        """The mirror has changed."""
        self._rows, self._counted = None, (None, 0)
        self._tables = {key: table for key, table in self._tables.items() if key[1] in self._mirror.segments}

    def allowed_rows(self, rows: SegmentSet, where: Filter | None) -> int:
        """How many distances a scan computes."""
        if (key := (where, rows)) != self._counted[0]:
            self._counted = key, sum(segment.allowed_count(where) for segment in rows.segments.values())
        return self._counted[1]

    def numbered(self, rows: SegmentSet, where: Filter | None) -> NumberedRows:
        if not self._rows or self._rows[0] != where or self._rows[1].set is not rows:
            self._rows = where, NumberedRows(rows, where)
        return self._rows[1]

    def _kinds(self, radius: float | None) -> list[type[Bound]]:
        """The simplex bound is the tighter, and the triangle bound so much cheaper that a radius tries it first."""
        if self._spec.metric not in EUCLIDEAN:
            return [Triangle]
        return [Simplex] if radius is None else [Triangle, Simplex]

    def _follow(self, columns: int) -> None:
        mirror = self._mirror
        if self._id != mirror.manifest.pivots:
            self._tables = {}
        if self._id != mirror.manifest.pivots or len(self._pivots) < columns:
            self._pivots: Pivots = read_pivots(mirror.stored, mirror.manifest.pivots)
            self._id, self._bounds = mirror.manifest.pivots, {}

    def _bound(self, kind: type[Bound]) -> Bound:
        if kind not in self._bounds:
            self._bounds[kind] = kind(self._pivots)
        return self._bounds[kind]

    def _table(self, kind: type[Bound], segment: MirroredSegment) -> _SegmentTable | None:
        mirror, key = self._mirror, (kind, segment.info.id)
        columns = columns_of(mirror.manifest, segment.info)
        if columns and (key not in self._tables or self._tables[key].columns < columns):
            try:
                pieces = read_table(mirror.stored, mirror.manifest, segment.info)
                prepared, slacks = zip(*map(self._bound(kind).prepare, pieces), strict=True)
                self._tables[key] = _SegmentTable(columns, mirror.memory.keep(np.concatenate(prepared)), max(slacks))
            except DamagedError as error:  # or swept since the last refresh. The answer does not depend on it.
                logging.getLogger(__name__).info("searching a segment without its table: %s", error)
        if table := self._tables.get(key):
            mirror.memory.used(table.prepared.nbytes)
        return table


@dataclass(frozen=True)
class _BoundedSearch:
    pivots: Pivots
    bound: Bound
    rows: NumberedRows
    k: int
    radius: float | None
    affordable: float  # distances for one query, beyond which the scan is quicker

    def run(
        self, tables: list[_SegmentTable | None], queries: np.ndarray, pending: np.ndarray, answers: Answers
    ) -> None:
        total, done = len(self.rows.allowed), 0
        size = max(1, min(_GROUP, len(pending), _GROUP_BYTES // (4 * total)))
        room = np.empty((size, total), self.bound.kind)
        while done < len(pending) and 2 * answers.answered[pending[:done]].sum() >= done:
            group = pending[done : done + (size if done else min(size, _TRIAL))]
            slacks = self._fill(tables, queries[group], room[: len(group)])
            answers.computed[group] += len(self.pivots)
            for query, bounds, slack in zip(group.tolist(), room, slacks.tolist(), strict=False):
                self._answer(queries[query], bounds, slack, answers, query)
            done += len(group)

    def _fill(self, tables: list[_SegmentTable | None], queries: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """A segment without a table gets a bound of 0. Returns how far rounding can have raised each query's bounds."""
        distances, slacks = self.pivots.distances(queries), np.zeros(len(queries))
        asked = {columns: self.bound.ask(distances[:columns]) for columns in {one.columns for one in tables if one}}
        for table, start, stop in zip(tables, self.rows.starts.tolist(), self.rows.starts[1:].tolist(), strict=False):
            if table:
                self.bound.fill(table.prepared, asked[table.columns][0], bounds, start, stop)
                slacks = np.maximum(slacks, asked[table.columns][1] + table.slack)
            else:
                bounds[:, start:stop] = 0
        return slacks

    def _answer(self, query: np.ndarray, bounds: np.ndarray, slack: float, answers: Answers, place: int) -> None:
        """Measure the rows with the lowest bounds first. The kth nearest of those shrinks the radius for the rest."""
        rows, radius = self.rows, math.inf if self.radius is None else self.radius
        numbers, distances = np.empty(0, np.int64), np.empty(0)
        reached, spent, first = -math.inf, 0, 4 * self.k + 32
        bounds[rows.hidden] = self.bound.worst
        while reached < (limit := self.bound.limit(metric_radius(self.pivots.metric, radius), slack)):
            chosen = bounds <= limit
            if reached > -math.inf:
                chosen &= bounds > reached
            elif np.count_nonzero(chosen) > max(4 * first, len(bounds) // 20):
                limit = min(limit, _low_enough_for(bounds, first))
                chosen = bounds <= limit
            if (spent := spent + int(np.count_nonzero(chosen))) > self.affordable:
                return
            new = np.flatnonzero(chosen)
            new = new[rows.allowed[new]]
            answers.computed[place] += len(new)
            new, measured = rows.within(query, new, radius)
            numbers, distances = rows.nearest(np.append(numbers, new), np.append(distances, measured), self.k)
            reached, radius = limit, float(distances[-1]) if len(numbers) == self.k else radius
        answers.names[place, : len(numbers)], answers.distances[place, : len(numbers)] = rows.names(numbers), distances
        answers.answered[place] = True


def _low_enough_for(bounds: np.ndarray, count: int) -> float:
    """A value that at least `count` bounds do not exceed, and few more. It takes one pass and no sort."""
    lanes = min(len(bounds), max(1024, 4 * count))
    lowest = bounds[: len(bounds) // lanes * lanes].reshape(-1, lanes).min(axis=0)
    return np.partition(lowest, count - 1)[count - 1].item()
