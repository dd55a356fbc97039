"""Look through a collection a page at a time."""

import heapq
import re
from typing import Any, NamedTuple

import numpy as np
import orjson

from mediastorm.api.collection import Collection
from mediastorm.errors import DamagedError, UsageError
from mediastorm.extract.attachments import reference_in, thumbnail_in
from mediastorm.index.storage.lookup import get_attachments, get_records
from mediastorm.index.storage.marks import read_marks
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.refusal_pages import RefusalPage
from mediastorm.index.storage.views import MirroredSegment
from mediastorm.records.answers import Record
from mediastorm.records.where import Filter

_MOST_TAGS = 1000

_Place = tuple[int, int]  # when a record was written, and the hash of its id


class Page(NamedTuple):
    items: list[Any]
    next: str | None  # `after` for the following page, if there is one


def catch_up(collection: Collection, asked: float | None = None) -> None:
    """`record` answers as of the last call of this, or of any later read."""
    collection.handle.read(lambda opened: opened.searcher.catch_up(asked=asked))


def record(collection: Collection, id: str) -> Record | None:
    try:
        return collection.handle.read(lambda opened: get_records(opened.mirror, [id])).get(id)
    except DamagedError:  # its segment was compacted and swept meanwhile
        return collection.get([id])[0]


def records(collection: Collection, limit: int, after: str | None = None, where: str | None = None) -> Page:
    """Live ids with their tags, the latest written first. One that stays unchanged is on exactly one page."""
    start = _cursor(after)

    def read(mirror: Mirror) -> Page:
        wanted = mirror.filter(where)
        found = [one for segment in mirror.segments.values() for one in _latest(segment, wanted, start, limit + 1)]
        found.sort(key=lambda one: one[0], reverse=True)
        following = "{:x}-{:x}".format(*found[limit - 1][0]) if len(found) > limit else None
        return Page([listed for _, listed in found[:limit]], following)

    return collection.handle.read_aside(read)


def picture(collection: Collection, id: str, large: bool) -> bytes | None:
    """Its thumbnail, or if `large` the grey picture of its reference where it has one."""
    attachment = collection.handle.read_mirror(lambda mirror: get_attachments(mirror, [id]), resolve=False).get(id)
    return reference.picture if large and (reference := reference_in(attachment)) else thumbnail_in(attachment)


def refusals(collection: Collection, limit: int, after: str | None = None) -> RefusalPage:
    return collection.handle.current().refusals.page(limit, after)


def tags(collection: Collection) -> list[dict[str, Any]]:
    """The names of the tags that records have, each with its kinds of value."""

    def read(mirror: Mirror) -> list[dict[str, Any]]:
        segments = [segment for segment in mirror.segments.values() if segment.live_count]
        names = heapq.nsmallest(_MOST_TAGS, {name for segment in segments for name in segment.tag_names()})
        kinds = {name: sorted({kind for segment in segments for kind in segment.kinds(name)}) for name in names}
        return [{"name": name, "kinds": own} for name, own in kinds.items() if own]

    return collection.handle.read_aside(read)


def state(collection: Collection) -> object:
    """A value that stays equal for as long as no answer of the collection can have changed."""
    stored, version = collection.handle.read_mirror(lambda mirror: (mirror.stored, mirror.version), resolve=False)
    return stored.uid, version, read_marks(stored)


def _latest(
    segment: MirroredSegment, where: Filter | None, start: tuple[int, ...], count: int
) -> list[tuple[_Place, Any]]:
    times, hashes = segment.fetched.column("time").astype(np.uint64), segment.fetched.column("hash")
    allowed = segment.allowed(where)
    if start:
        allowed = allowed & ((times < start[0]) | ((times == start[0]) & (hashes < start[1])))
    places = np.flatnonzero(allowed)
    if len(places) > count:
        # One write gives all its records one time, so most of a segment can tie at the edge.
        edge = np.partition(times[places], -count)[-count]
        later, tied = places[times[places] > edge], places[times[places] == edge]
        places = np.concatenate([later, tied[np.argpartition(hashes[tied], len(later) - count)[len(later) - count :]]])
    rows = segment.fetched.take(places).select(["id", "tags"]).to_pylist()
    return [
        ((time, hash), {"id": row["id"], "tags": orjson.loads(row["tags"] or "{}")})
        for time, hash, row in zip(times[places].tolist(), hashes[places].tolist(), rows, strict=True)
    ]


def _cursor(after: str | None) -> tuple[int, ...]:
    if after is None:
        return ()
    if not re.fullmatch("[0-9a-f]{1,16}-[0-9a-f]{1,16}", after):
        raise UsageError(f"after is {after!r:.80}; give the `next` of the page before, or leave it out")
    return tuple(int(part, 16) for part in after.split("-"))
