"""Read whole records: a few by id, or all that are live."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from mediastorm.index.storage.mirror import Mirror, MirroredSegment
from mediastorm.index.storage.segments import SegmentReader
from mediastorm.records.arrays import from_utf8
from mediastorm.records.block import Records, column, take, vector_rows
from mediastorm.records.hashing import hash_ids
from mediastorm.records.stamps import matching


class Record(NamedTuple):
    id: str
    vectors: np.ndarray  # (how many it has, dim)
    tags: dict[str, Any]
    version: int | None
    points: np.ndarray | None

    @property
    def vector(self) -> np.ndarray:
        if len(self.vectors) != 1:
            raise ValueError(f"the record {self.id!r} has {len(self.vectors)} vectors; use `vectors`")
        return self.vectors[0]

    def to_json(self) -> dict[str, Any]:
        """In the form that `add` reads."""
        single = len(self.vectors) == 1 and self.points is None
        vectors = {"vector": self.vector} if single else {"vectors": self.vectors, "points": self.points}
        fields = {"id": self.id, **vectors, "tags": self.tags, "version": self.version}
        return {name: value for name, value in fields.items() if value is not None}


def get_records(mirror: Mirror, ids: Sequence[str]) -> dict[str, Record]:
    """The live records among `ids`, as of the mirror's last refresh."""
    found = {}
    for segment, chosen, _ in located(mirror, ids):
        reader = SegmentReader(mirror.stored, segment.info)
        rows = reader.stored_rows()[vector_rows(column(segment.table, "count"), chosen)]
        all_points = reader.points()
        if len(rows) > 4:
            vectors = reader.vectors()[rows]
        else:
            vectors = np.concatenate([reader.vectors(0, 0), *(reader.vectors(row, row + 1) for row in rows.tolist())])
        start = 0
        for record in take(segment.table, chosen).to_pylist():
            own = slice(start, start := start + record["count"])
            points = None if all_points is None or np.isnan(all_points[rows[own]]).all() else all_points[rows[own]]
            version = record["version"] if mirror.stored.spec.versioned else None
            tags = orjson.loads(record["tags"] or "{}")
            found[record["id"]] = Record(record["id"], vectors[own], tags, version, points)
    return found


def get_attachments(mirror: Mirror, ids: Sequence[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for segment, chosen, names in located(mirror, ids):
        found.update(zip(names, SegmentReader(mirror.stored, segment.info).attachments(chosen.tolist()), strict=True))
    return found


def located(mirror: Mirror, ids: Sequence[str]) -> Iterator[tuple[MirroredSegment, np.ndarray, list[str]]]:
    """Each segment that holds some of these ids live, their places in it, and those ids."""
    wanted, hashes = set(ids), np.unique(hash_ids(from_utf8([id.encode() for id in ids])))
    for segment in mirror.segments.values():
        places = matching(column(segment.table, "hash"), hashes).tolist()
        found = {
            place: id
            for place in places
            if segment.live[place] and (id := segment.table["id"][place].as_py()) in wanted
        }
        if found:
            yield segment, np.array(list(found)), list(found.values())


def live_records(mirror: Mirror) -> Iterator[Records]:
    """A segment at a time, as of the mirror's last refresh."""
    for segment in mirror.segments.values():
        if segment.live.any():
            records = SegmentReader(mirror.stored, segment.info).records(with_attachments=False)
            yield records.take(np.flatnonzero(segment.live))
