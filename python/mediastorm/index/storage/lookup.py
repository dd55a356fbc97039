"""Read whole records: a few by id, or all that are live."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import orjson
import pyarrow as pa

from mediastorm.index.storage.fetched import python_texts
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.paged.rivals import find
from mediastorm.index.storage.readers import reader_of
from mediastorm.index.storage.views import MirroredSegment
from mediastorm.records.answers import Record
from mediastorm.records.arrays import from_numpy, from_utf8
from mediastorm.records.block import Records
from mediastorm.records.hashing import hash_ids
from mediastorm.records.stamps import matching

_BLOCK_BYTES = 32 * 2**20


def get_records(mirror: Mirror, ids: Sequence[str]) -> dict[str, Record]:
    """The live records among `ids`, as of the mirror's last refresh."""
    found = {}
    for segment, chosen, _ in located(mirror, ids, whole=True):
        records, start = segment.fetched.read(chosen), 0
        for record in records.table.to_pylist():
            own = slice(start, start := start + record["count"])
            points = None if records.points is None or np.isnan(records.points[own]).all() else records.points[own]
            version = record["version"] if mirror.stored.spec.versioned else None
            tags = orjson.loads(record["tags"] or "{}")
            found[record["id"]] = Record(record["id"], records.vectors[own], tags, version, points)
    return found


def get_attachments(mirror: Mirror, ids: Sequence[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for segment, chosen, names in located(mirror, ids):
        found.update(zip(names, segment.fetched.attachments(chosen), strict=True))
    return found


def read_whole(mirror: Mirror, segment: MirroredSegment, chosen: np.ndarray) -> Records:
    """With their attachments."""
    records = segment.fetched.read(chosen)
    if not mirror.stored.spec.of_photos:
        return records
    return replace(records, attachments=from_utf8(segment.fetched.attachments(chosen)).view(pa.binary()))


def located(
    mirror: Mirror, ids: Sequence[str], whole: bool = False
) -> Iterator[tuple[MirroredSegment, np.ndarray, list[str]]]:
    """Each segment that holds some of these ids live, their places in it, and those ids.

    If the `whole` records are read next, that takes fewer calls to the store.
    """
    names = np.array(list(wanted := set(ids)), object)
    hashes = hash_ids(texts := from_utf8([id.encode() for id in names]))
    found: list[tuple[MirroredSegment, np.ndarray, np.ndarray]] = []
    distinct = np.unique(hashes)
    for flat in mirror.flat.values():
        if len(places := matching(flat.fetched.column("hash"), distinct)):
            own = python_texts(flat.table["id"].take(from_numpy(places)))
            same = np.array([id in wanted for id in own])
            found.append((flat, places[same], own[same]))
    readers = [paged.fetched.reader for paged in mirror.paged.values()]
    for paged, (asked, places) in zip(mirror.paged.values(), find(readers, hashes, texts, whole), strict=True):
        found.append((paged, places, names[asked]))
    found = [
        (one, places[live], own[live]) for one, places, own in found if len(places) for live in [one.is_live(places)]
    ]
    found = [one for one in found if len(one[1])]
    for (segment, places, own), stale in zip(found, mirror.stale([one[:2] for one in found]), strict=True):
        if not stale.all():
            yield segment, places[~stale], own[~stale].tolist()


def live_records(mirror: Mirror) -> Iterator[Records]:
    """Some at a time, as of the mirror's last refresh."""
    mirror.resolve()
    for segment in (segment for segment in mirror.segments.values() if segment.live_count):
        records, live = reader_of(mirror.stored, segment.info).records(False), np.flatnonzero(segment.live)
        for some in np.array_split(live, min(len(live), 1 + records.nbytes // _BLOCK_BYTES)):
            yield records.take(some)
