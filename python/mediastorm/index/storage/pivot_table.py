"""The distance table: for each run, the distances from its vectors to the pivots, as float32 shares of the largest.

A run's table is stored in bands of columns, a band for each time that pivots had been added. The manifest lists where
they end. A run never changes, so an update or a delete needs nothing here, and any two writers store the same bytes.
"""

import itertools
import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from mediastorm.index.pivots.selection import Pivots
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest, RunInfo
from mediastorm.index.storage.pivot_sets import read_pivots
from mediastorm.index.storage.segments import RunReader
from mediastorm.io.stores.base import prefixed

_PIECE_ROWS = 2048  # of the run, in one stored row: 512 KB for 64 pivots
_PIECES_A_CALL = 8
_ROWS_A_COMMIT = 50_000


def columns_of(manifest: Manifest, run: RunInfo) -> int:
    return manifest.tables.get(run.id, [0])[-1]


def band_keys(uid: str, manifest: Manifest, run: RunInfo, band: tuple[int, int]) -> list[str]:
    prefix = f"{rows.table_prefix(uid, run.id)}{manifest.pivots}/{band[0]:03}-{band[1]:03}"
    return [f"{prefix}/{piece:05}" for piece in range(-(-run.rows // _PIECE_ROWS))]


def table_keys(uid: str, manifest: Manifest, run: RunInfo) -> list[list[str]]:
    """For each band, its pieces."""
    return [band_keys(uid, manifest, run, band) for band in itertools.pairwise([0, *manifest.tables.get(run.id, [])])]


def read_table(stored: StoredCollection, manifest: Manifest, run: RunInfo) -> Iterator[np.ndarray]:
    """(columns, some rows), in the order of the run's stored vectors."""
    for number, keys in enumerate(zip(*table_keys(stored.uid, manifest, run), strict=True)):
        content = b"".join(map(rows.unseal, keys, stored.store.get(keys)))
        yield np.frombuffer(content, "<f4").reshape(-1, min(_PIECE_ROWS, run.rows - number * _PIECE_ROWS))


def fill_table(stored: StoredCollection, worker: int = 0, workers: int = 1, least_rows: int = 1) -> int:
    """Compute some of what this worker's runs lack. Returns for how many vectors: 0 once nothing is lacking."""
    return stored.consistently(partial(_fill, stored, worker, workers, least_rows))


def _fill(stored: StoredCollection, worker: int, workers: int, least_rows: int, manifest: Manifest) -> int:
    if not manifest.pivots:
        return 0
    pivots, done, count = read_pivots(stored, manifest.pivots), [], 0
    for run in sorted(manifest.runs, key=lambda run: (columns_of(manifest, run), -run.rows)):
        is_mine = zlib.crc32(run.id.encode()) % workers == worker
        if is_mine and run.rows >= least_rows and columns_of(manifest, run) < len(pivots) and count < _ROWS_A_COMMIT:
            _write_band(stored, manifest, run, pivots)
            done.append(run)
            count += run.rows

    def publish(fresh: Manifest) -> None:
        for run in done if fresh.pivots == manifest.pivots else ():
            if run in fresh.runs and columns_of(fresh, run) == columns_of(manifest, run):
                fresh.tables[run.id] = [*fresh.tables.get(run.id, []), len(pivots)]

    if done:
        stored.commit(publish)
    return count


def _write_band(stored: StoredCollection, manifest: Manifest, run: RunInfo, pivots: Pivots) -> None:
    first, reader = columns_of(manifest, run), RunReader(stored, run)
    keys, pieces = band_keys(stored.uid, manifest, run, (first, len(pivots))), []
    for number, key in enumerate(keys):
        vectors = reader.vectors(number * _PIECE_ROWS, min(run.rows, (number + 1) * _PIECE_ROWS))
        with np.errstate(over="ignore"):
            pieces.append((key, rows.seal(key, pivots.distances(vectors, first).astype("<f4").tobytes())))
        if len(pieces) == _PIECES_A_CALL or key == keys[-1]:
            stored.store.put(pieces)
            pieces = []


def remove_strays(stored: StoredCollection) -> None:
    """Delete the tables of earlier pivots, and those of runs that were merged away while they were being computed."""
    for salt in rows.SALTS:
        # The keys first: whatever they belong to was in the manifest by then, and never comes back once it has left.
        keys = list(stored.store.keys(*prefixed(rows.tables_prefix(stored.uid, salt))))
        manifest = stored.manifest()
        wanted = {(run, manifest.pivots) for run in (*(run.id for run in manifest.runs), *manifest.retired)}
        strays = [key for key in keys if tuple(key.split("/")[3:5]) not in wanted]
        for start in range(0, len(strays), 1000):
            stored.store.delete(strays[start : start + 1000])
