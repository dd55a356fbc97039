"""A photo's record that is written again with its own vectors keeps its thumbnail, its checksum and its points.

The new record gets a copy of them, so the old one may be purged. A replay finds the new record itself, and copies that.
"""

import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa

from mediastorm.errors import DamagedError
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.lookup import get_attachments, get_records, located
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.records.arrays import from_numpy, from_utf8
from mediastorm.records.block import Records, column, concat, concat_points, concat_tables, points_or_blank, take
from mediastorm.records.stamps import among, winners, with_columns

_MIRROR_BYTES = 128 * 2**20

_mirrors: weakref.WeakKeyDictionary[StoredCollection, Mirror] = weakref.WeakKeyDictionary()


def with_pictures_kept(stored: StoredCollection, records: Records) -> Records:
    """`records` are stamped. One thread at a time may call this with one `stored`."""
    if not stored.spec.of_photos:
        return records
    bare = (column(records.table, "fingerprint") == 0) & ~column(records.table, "deleted")
    if not bare.any():
        return records
    chosen = np.flatnonzero(bare & winners(records.table))
    try:
        ids = take(records.table, chosen).column("id").to_pylist()
        earlier = stored.consistently(lambda _: _photos_now(stored, ids))
    except DamagedError:  # readers report that, and new records must still get in
        earlier = []
    # Stored records come last, so that after a replay the stored one of two equal writes is asked first.
    known = concat([records, *earlier])
    fingerprints, hashes = column(known.table, "fingerprint"), column(known.table, "hash")
    if not fingerprints.any():
        return records
    writes = defaultdict(list)
    for row in np.flatnonzero(among(hashes, np.unique(hashes[fingerprints != 0]))).tolist():
        writes[known.table["id"][row].as_py()].append(row)
    sources = np.arange(len(records))
    ends = np.cumsum(column(known.table, "count"), dtype=np.int64)
    spans = [slice(*edges) for edges in zip(np.r_[0, ends[:-1]].tolist(), ends.tolist(), strict=True)]
    points = None if known.points is None else points_or_blank(records.points, len(records.vectors)).copy()
    for row in chosen.tolist():
        for other in _latest_first(known.table, writes.get(known.table["id"][row].as_py(), [])):
            if not _are_equal(known.vectors[spans[row]], known.vectors[spans[other]]):
                break  # a delete, or another picture
            if fingerprints[other]:
                sources[row] = other
                if points is not None and known.points is not None and np.isnan(points[spans[row]]).all():
                    points[spans[row]] = known.points[spans[other]]
                break
    table = with_columns(records.table, fingerprint=from_numpy(fingerprints[sources]))
    attachments = None if known.attachments is None else known.attachments.take(from_numpy(sources))
    return replace(records, table=table, points=points, attachments=attachments)


def _photos_now(stored: StoredCollection, ids: list[str]) -> list[Records]:
    """The live records among `ids` that were made from an image."""
    if stored not in _mirrors:
        _mirrors[stored] = Mirror(cast(StoredCollection, weakref.proxy(stored)), Memory(_MIRROR_BYTES))
    mirror = _mirrors[stored]
    mirror.refresh(resolve=False)
    tables = [segment.fetched.take(rows) for segment, rows, _ in located(mirror, ids)]
    tables = [take(table, np.flatnonzero(column(table, "fingerprint"))) for table in tables]
    if not any(map(len, tables)):
        return []
    table = concat_tables(tables)
    ids = table.column("id").to_pylist()
    records, attached = get_records(mirror, ids), get_attachments(mirror, ids)
    found = [records[id] for id in ids]
    attachments = from_utf8([attached[id] for id in ids]).view(pa.binary())
    return [Records(table, np.concatenate([one.vectors for one in found]), concat_points(found), attachments)]


def _latest_first(table: pa.RecordBatch, rows: list[int]) -> Iterator[int]:
    """The writes of one id. Of two with one stamp, the later row."""
    while rows:
        yield rows.pop(int(winners(take(table, np.array(rows))).argmax()))


def _are_equal(given: np.ndarray, stored: np.ndarray) -> bool:
    """But for the digits that a trip through text may cost."""
    return given.shape == stored.shape and np.allclose(given.astype(float), stored, rtol=1e-3, atol=1e-5)
