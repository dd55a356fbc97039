"""The distance table: for each segment, the distances from its vectors to the pivots, as float32 shares of the largest.

A segment's table is stored in bands of columns, a band for each time that pivots had been added. The manifest lists
where they end. A segment never changes, so an update or a delete needs nothing here, and any two writers store the same
bytes.
"""

import itertools
import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from mediastorm.index.pivots.selection import Pivots
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import AnyInfo, Manifest
from mediastorm.index.storage.pivot_sets import read_pivots
from mediastorm.index.storage.readers import reader_of
from mediastorm.io.stores.base import prefixed

_PIECE_ROWS = 2048  # of the segment, in one stored row: 512 KB for 64 pivots
_PIECES_A_CALL = 8
_ROWS_A_COMMIT = 50_000


def columns_of(manifest: Manifest, segment: AnyInfo) -> int:
    return manifest.tables.get(segment.id, [0])[-1]


def band_keys(uid: str, manifest: Manifest, segment: AnyInfo, band: tuple[int, int]) -> list[str]:
    prefix = f"{rows.table_prefix(uid, segment.id)}{manifest.pivots}/{band[0]:03}-{band[1]:03}"
    return [f"{prefix}/{piece:05}" for piece in range(-(-segment.rows // _PIECE_ROWS))]


def table_keys(uid: str, manifest: Manifest, segment: AnyInfo) -> list[list[str]]:
    """For each band, its pieces."""
    return [
        band_keys(uid, manifest, segment, band)
        for band in itertools.pairwise([0, *manifest.tables.get(segment.id, [])])
    ]


def read_table(stored: StoredCollection, manifest: Manifest, segment: AnyInfo) -> Iterator[np.ndarray]:
    """(columns, some rows), in the order of the segment's stored vectors."""
    for number, keys in enumerate(zip(*table_keys(stored.uid, manifest, segment), strict=True)):
        content = b"".join(map(rows.unseal, keys, stored.store.get(keys)))
        yield np.frombuffer(content, "<f4").reshape(-1, min(_PIECE_ROWS, segment.rows - number * _PIECE_ROWS))


def fill_table(stored: StoredCollection, worker: int = 0, workers: int = 1, least_rows: int = 1) -> int:
    """Compute some of what this worker's segments lack. Returns for how many vectors: 0 once nothing is lacking."""
    return stored.consistently(partial(_fill, stored, worker, workers, least_rows))


def _fill(stored: StoredCollection, worker: int, workers: int, least_rows: int, manifest: Manifest) -> int:
    if not manifest.pivots:
        return 0
    pivots, done, count = read_pivots(stored, manifest.pivots), [], 0
    for segment in sorted(manifest.listed, key=lambda segment: (columns_of(manifest, segment), -segment.rows)):
        is_mine = zlib.crc32(segment.id.encode()) % workers == worker
        is_due = segment.rows >= least_rows and columns_of(manifest, segment) < len(pivots)
        if is_mine and is_due and count < _ROWS_A_COMMIT:
            _write_band(stored, manifest, segment, pivots)
            done.append(segment)
            count += segment.rows

    def publish(fresh: Manifest) -> None:
        for segment in done if fresh.pivots == manifest.pivots else ():
            if segment.id in fresh.segment_ids and columns_of(fresh, segment) == columns_of(manifest, segment):
                fresh.tables[segment.id] = [*fresh.tables.get(segment.id, []), len(pivots)]

    if done:
        stored.commit(publish)
    return count


def _write_band(stored: StoredCollection, manifest: Manifest, segment: AnyInfo, pivots: Pivots) -> None:
    first, reader = columns_of(manifest, segment), reader_of(stored, segment)
    keys, pieces = band_keys(stored.uid, manifest, segment, (first, len(pivots))), []
    for number, key in enumerate(keys):
        vectors = reader.vectors(number * _PIECE_ROWS, min(segment.rows, (number + 1) * _PIECE_ROWS))
        with np.errstate(over="ignore"):
            pieces.append((key, rows.seal(key, pivots.distances(vectors, first).astype("<f4").tobytes())))
        if len(pieces) == _PIECES_A_CALL or key == keys[-1]:
            stored.store.put(pieces)
            pieces = []


def remove_strays(stored: StoredCollection) -> None:
    """Delete the tables of earlier pivots, and those of segments that were compacted away meanwhile."""
    for salt in rows.SALTS:
        # The keys first: whatever they belong to was in the manifest by then, and never comes back once it has left.
        keys = list(stored.store.keys(*prefixed(rows.tables_prefix(stored.uid, salt))))
        manifest = stored.manifest()
        wanted = {(segment, manifest.pivots) for segment in (*manifest.segment_ids, *manifest.retired)}
        strays = [key for key in keys if tuple(key.split("/")[3:5]) not in wanted]
        for start in range(0, len(strays), 1000):
            stored.store.delete(strays[start : start + 1000])
