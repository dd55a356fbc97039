"""The answer to a batch of queries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np
import orjson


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

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, query: int) -> list[Hit]: ...
    @overload
    def __getitem__(self, query: slice) -> "Results": ...
    def __getitem__(self, query: int | slice) -> "list[Hit] | Results":
        if isinstance(query, slice):
            effort = None if self.effort is None else self.effort[query]
            return Results(self.ids[query], self.distances[query], self.tags_json[query], effort)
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
        """For each query of an exact search, its `method` and `distances_computed`. Else nothing for each."""
        if self.effort is None:
            return [{}] * len(self)
        return [{"method": "pivots" if used else "scan", "distances_computed": n} for used, n in self.effort.tolist()]

    def costing(self, searches: "Results") -> "Results":
        """One photo's results, with the effort of all its vectors' searches."""
        effort = None if searches.effort is None else _total(searches.effort[:, None])
        return Results(self.ids, self.distances, self.tags_json, effort)

    @classmethod
    def empty(cls, queries: int, k: int) -> "Results":
        return cls(np.empty((queries, k), object), np.full((queries, k), np.inf), np.empty((queries, k), object))

    @classmethod
    def joined(cls, parts: Sequence["Results"], axis: int = 0) -> "Results":
        if len(parts) == 1:
            return parts[0]
        fields = ("ids", "distances", "tags_json")
        ids, distances, tags = (np.concatenate([getattr(part, name) for part in parts], axis) for name in fields)
        efforts = [part.effort for part in parts if part.effort is not None]
        if len(efforts) < len(parts):
            return cls(ids, distances, tags)
        return cls(ids, distances, tags, _total(np.array(efforts)) if axis else np.concatenate(efforts))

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
        return Results(self.ids[chosen], self.distances[chosen], self.tags_json[chosen], self.effort)


def _total(efforts: np.ndarray) -> np.ndarray:
    """(parts, queries, 2) -> (queries, 2), for queries that were answered in parts."""
    return np.column_stack([efforts[..., 0].max(axis=0, initial=0), efforts[..., 1].sum(axis=0)])
