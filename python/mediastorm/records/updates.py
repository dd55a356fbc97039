"""Updates: writes that change the tags of stored records, or delete those that pass a filter.

Until it is stored, an update travels in a block of `Records`, as a row with no vector whose tags are a JSON array.
"""

from typing import Any, NamedTuple

import numpy as np
import orjson

from mediastorm.records.arrays import from_numpy, valid
from mediastorm.records.block import Records, column, take

Position = tuple[int, int, int, int, int]  # a stamp without its version: epoch, time, partition, offset and row

POSITION = ("epoch", "time", "partition", "offset", "row")


class Change(NamedTuple):
    where: str | None  # None for the record of the row's own id
    patch: dict[str, Any] | None  # None deletes
    version: int | None  # None keeps the record's

    def encode(self) -> bytes:
        return orjson.dumps(tuple(self))

    @classmethod
    def decode(cls, text: str) -> "Change":
        return cls(*orjson.loads(text))


class Update(NamedTuple):
    position: Position
    id: str
    change: Change

    @property
    def stream(self) -> str:
        return f"{self.position[0]}:{self.position[2]}"


def update_rows(records: Records) -> np.ndarray:
    table = records.table
    bare = (column(table, "count") == 0) & ~column(table, "deleted")
    if not len(rows := np.flatnonzero(bare & valid(table.column("tags")) if bare.any() else bare)):
        return rows
    return rows[[tags[0] == "[" for tags in table.column("tags").take(from_numpy(rows)).to_pylist()]]


def split_updates(records: Records) -> tuple[np.ndarray | None, list[Update]]:
    """Of stamped records: the rows that are no updates, or None if all are none, and the updates."""
    if not len(rows := update_rows(records)):
        return None, []
    updates = [
        Update(tuple(row[name] for name in POSITION), row["id"], Change.decode(row["tags"]))
        for row in take(records.table, rows).to_pylist()
    ]
    return np.delete(np.arange(len(records)), rows), updates


def delete_in_turn(id: str) -> dict[str, Any]:
    """The message for a delete that waits for earlier writes, as an update does, and needs no version."""
    return {"where": "id = '{}'".format(id.replace("'", "''")), "delete": True}


def patched(tags: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """As a JSON merge patch (RFC 7396). A dotted name also reaches into an object that the tags have."""
    tags = dict(tags)
    for name, value in patch.items():
        head, _, rest = name.partition(".")
        if name not in tags and rest and isinstance(tags.get(head), dict):
            name, value = head, {rest: value}
        if value is None:
            tags.pop(name, None)
        elif isinstance(value, dict):
            inner = patched(held if isinstance(held := tags.get(name), dict) else {}, value)
            if inner or not value or name in tags:
                tags[name] = inner
        else:
            tags[name] = value
    return tags
