"""The answer to a batch of queries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np
import orjson

from mediastorm.limits import DEFAULT_K

_ARRAYS = ("ids", "distances", "tags_json")


class Hit(NamedTuple):
    id: str
    distance: float
    tags: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Results(Sequence[list[Hit]]):
    """`results[i]` is query i's hits, nearest first. The arrays are (queries, k), filled up with None and infinity."""

    ids: np.ndarray
    distances: np.ndarray
    tags_json: np.ndarray
    effort: np.ndarray | None = None  # of an exact search, (queries, 2): 1 if pivots answered, and distances computed
    more: np.ndarray | None = None  # with a radius, for each query: whether k cut off hits that are within it

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, query: int) -> list[Hit]: ...
    @overload
    def __getitem__(self, query: slice) -> "Results": ...
    def __getitem__(self, query: int | slice) -> "list[Hit] | Results":
        if isinstance(query, slice):
            effort, more = (None if marks is None else marks[query] for marks in (self.effort, self.more))
            return Results(self.ids[query], self.distances[query], self.tags_json[query], effort, more)
        found = zip(
            self.ids[query].tolist(), self.distances[query].tolist(), self.tags_json[query].tolist(), strict=True
        )
        return [Hit(id, distance, orjson.loads(tags) if tags else {}) for id, distance, tags in found if id is not None]

    def as_json(self) -> Iterator[list[dict[str, Any]]]:
        """Each query's hits, ready for orjson."""
        for query in zip(self.ids.tolist(), self.distances.tolist(), self.tags_json.tolist(), strict=True):
            yield [
                {"id": id, "distance": distance, "tags": orjson.Fragment(tags) if tags else {}}
                for id, distance, tags in zip(*query, strict=True)
                if id is not None
            ]

    def methods(self) -> list[dict[str, Any]]:
        """For each query, `more` if it had a radius, and `method` and `distances_computed` if it was exact."""
        marks = [{}] * len(self) if self.more is None else [{"more": more} for more in self.more.tolist()]
        if self.effort is None:
            return marks
        return [
            mark | {"method": "pivots" if used else "scan", "distances_computed": count}
            for mark, (used, count) in zip(marks, self.effort.tolist(), strict=True)
        ]

    def each(self) -> Iterator["Results"]:
        """Each query's results alone, with no room to spare."""
        for query, count in enumerate((self.distances < np.inf).sum(axis=1).tolist()):
            one = self[query : query + 1]
            ids, distances, tags = (getattr(one, name)[:, :count].copy() for name in _ARRAYS)
            yield Results(ids, distances, tags, one.effort, one.more)

    def costing(self, searches: "Results") -> "Results":
        """One photo's results, with the effort of all its vectors' searches."""
        effort = None if searches.effort is None else _total(searches.effort[:, None])
        return Results(self.ids, self.distances, self.tags_json, effort, self.more)

    @classmethod
    def empty(cls, queries: int, k: int) -> "Results":
        return cls(np.empty((queries, k), object), np.full((queries, k), np.inf), np.empty((queries, k), object))

    @classmethod
    def joined(cls, parts: Sequence["Results"], axis: int = 0) -> "Results":
        """The parts' queries one after another or, with axis 1, their hits for the same queries side by side."""
        if len(parts) == 1:
            return parts[0]
        if not axis and any(isinstance(part, UnevenResults) for part in parts):
            return UnevenResults([one for part in parts for one in part.each()])
        ids, distances, tags = (np.concatenate([getattr(part, name) for part in parts], axis) for name in _ARRAYS)
        effort, more = (_stacked([getattr(part, name) for part in parts]) for name in ("effort", "more"))
        if axis:
            effort = None if effort is None else _total(effort.reshape(len(parts), -1, 2))
            more = None if more is None else more.reshape(len(parts), -1).any(axis=0)
        return Results(ids, distances, tags, effort, more)

    def nearest(self, k: int) -> "Results":
        """The k nearest for each query, with equal distances in the order of their ids."""
        if self.distances.shape[1] == k and (self.distances[:, 1:] > self.distances[:, :-1]).all():
            return self
        order = np.argsort(self.distances, axis=1, kind="stable")
        ordered = np.take_along_axis(self.distances, order, axis=1)
        for query in np.flatnonzero(((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] < np.inf)).any(axis=1)):
            distances, ids = self.distances[query].tolist(), self.ids[query].tolist()
            order[query] = sorted(range(len(ids)), key=lambda hit: (distances[hit], ids[hit] or ""))
        chosen = np.arange(len(order))[:, None], order[:, :k]
        more = None if self.more is None else self.more | (ordered[:, k:] < np.inf).any(axis=1)
        return Results(self.ids[chosen], self.distances[chosen], self.tags_json[chosen], self.effort, more)


class UnevenResults(Results):
    """Of a radius without k. The arrays are built only if asked for, since one crowded query widens every row."""

    def __init__(self, queries: list[Results]) -> None:
        self._queries = queries
        for name in ("effort", "more"):
            object.__setattr__(self, name, _stacked([getattr(one, name) for one in queries]))

    def __len__(self) -> int:
        return len(self._queries)

    def __getitem__(self, query: Any) -> Any:
        return UnevenResults(self._queries[query]) if isinstance(query, slice) else self._queries[query][0]

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in _ARRAYS:
            raise AttributeError(name)
        return getattr(self._filled, name)

    def as_json(self) -> Iterator[list[dict[str, Any]]]:
        return (hits for one in self._queries for hits in one.as_json())

    def each(self) -> Iterator[Results]:
        return iter(self._queries)

    @cached_property
    def _filled(self) -> Results:
        filled = Results.empty(len(self), max([DEFAULT_K, *(one.ids.size for one in self._queries)]))
        for query, one in enumerate(self._queries):
            for name in _ARRAYS:
                getattr(filled, name)[query, : one.ids.size] = getattr(one, name)[0]
        return filled


def _stacked(arrays: list[Any]) -> np.ndarray | None:
    return np.concatenate(arrays) if arrays and all(array is not None for array in arrays) else None


def _total(efforts: np.ndarray) -> np.ndarray:
    """(parts, queries, 2) -> (queries, 2), for queries that were answered in parts."""
    return np.column_stack([efforts[..., 0].max(axis=0, initial=0), efforts[..., 1].sum(axis=0)])
