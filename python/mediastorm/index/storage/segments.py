"""Write and read a flat segment: manifest.SECTIONS, one after another, cut into rows.

Vectors and points lie in 16 stripes (positions 0, 16, 32... then 1, 17, 33...). The front of the section is then an
even sample of the whole segment, and training need not read the rest.
"""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.index.dvc import SortedSegment, multi_sort, sort_keys
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest, SegmentInfo, new_segment_id
from mediastorm.records.arrays import from_numpy, table_bytes
from mediastorm.records.block import Records, column, take
from mediastorm.records.hashing import slots_of, text_buffers

SKETCH_ONE_IN = 64

_STRIPES = 16
_CHUNKS_A_CALL = 8
_PACKED = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def table_from(data: object) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(data), options=_ONE_THREAD).read_next_batch()


def stripe_order(count: int) -> np.ndarray:
    """The position in the sorted list of each stored row."""
    return np.concatenate([np.arange(start, count, _STRIPES) for start in range(_STRIPES)])


def stored_rows(count: int, positions: np.ndarray) -> np.ndarray:
    """The inverse of `stripe_order`."""
    index, stripe = np.divmod(positions.astype(np.int64), _STRIPES)
    return stripe * (count // _STRIPES) + np.minimum(stripe, count % _STRIPES) + index


def write_segment(
    stored: StoredCollection, segment: SortedSegment, shard: str, codebook: str, sequence: int
) -> SegmentInfo:
    """Store a segment. Nobody reads it until a commit lists it."""
    table = take(segment.records.table, segment.chosen)
    hashes = column(table, "hash")
    sketched = np.flatnonzero(hashes % SKETCH_ONE_IN == 0)
    order = segment.order[stripe_order(len(segment.order))]
    sections: list[Any] = [
        table_bytes(take(table, sketched), _PACKED) if len(sketched) else b"",
        table_bytes(table, _PACKED),
        segment.positions,
        segment.directory,
        b"" if segment.records.points is None else segment.records.points.take(order, axis=0),
        segment.records.vectors.take(order, axis=0),
        *_attachment_sections(segment),
    ]
    views = [memoryview(section).cast("B") if len(section) else b"" for section in sections]
    slots = slots_of(hashes[[0, -1]]).tolist()
    ends = list(itertools.accumulate(map(len, views)))
    info = SegmentInfo(new_segment_id(sequence), shard, slots, codebook, len(table), len(order), ends)
    content, cuts = memoryview(b"".join(views)), info.cuts()
    for group in _groups(range(len(cuts) - 1)):
        keys = {rows.chunk_key(stored.uid, info.id, chunk): content[cuts[chunk] : cuts[chunk + 1]] for chunk in group}
        stored.store.put([(key, rows.seal(key, chunk)) for key, chunk in keys.items()])
    return info


def sort_and_write(
    stored: StoredCollection,
    records: Records,
    codebook: Codebook,
    shard: str,
    sequence: int,
    keys: np.ndarray | None = None,
) -> list[SegmentInfo]:
    """One segment, or none for no records."""
    if not len(records):
        return []
    segment = multi_sort(codebook, records, sort_keys(codebook, records.vectors) if keys is None else keys)
    return [write_segment(stored, segment, shard, codebook.id, sequence)]


def replace_segments(
    stored: StoredCollection,
    manifest: Manifest,
    segments: Sequence[SegmentInfo],
    records: Records,
    witnesses: Sequence[SegmentInfo] = (),
    keys: np.ndarray | None = None,
) -> set[str]:
    """List `records` in place of `segments`, unless one of those or of the `witnesses` has gone.

    Returns the new ids.
    """
    written = sort_and_write(
        stored, records, stored.codebook(manifest.codebook), segments[0].shard, manifest.sequence, keys
    )
    written = [dataclasses.replace(segment, rewrite=True) for segment in written]
    needed = {segment.id for segment in (*segments, *witnesses)}

    def replace(fresh: Manifest) -> None:
        if manifest.sequence < fresh.gc_horizon or not needed <= fresh.segment_ids:
            gone: Sequence[SegmentInfo] = written
        else:
            gone, place = segments, fresh.segments.index(segments[0])
            fresh.segments[place:place] = written
        for segment in gone:
            fresh.retire(segment, stored.clock())

    stored.commit(replace)
    return {segment.id for segment in written}


def _attachment_sections(segment: SortedSegment) -> tuple[Any, Any]:
    if segment.records.attachments is None:
        return b"", b""
    content, ends = text_buffers(segment.records.attachments.take(from_numpy(segment.chosen)))
    return (ends, content[: ends[-1]]) if ends[-1] else (b"", b"")


def _groups(chunks: range, size: int = _CHUNKS_A_CALL) -> Iterator[range]:
    return (chunks[start : start + size] for start in range(0, len(chunks), size))


class SegmentReader:
    """Reads only the rows that it needs, and checks each."""

    def __init__(self, stored: StoredCollection, info: SegmentInfo) -> None:
        self._stored, self.info = stored, info
        self._cuts = info.cuts()
        self._last: dict[int, memoryview] = {}  # neighbouring sections share a chunk

    def pieces(self, start: int, stop: int, chunks_a_call: int = _CHUNKS_A_CALL) -> Iterator[memoryview]:
        cuts = self._cuts
        needed = (
            range(bisect.bisect_right(cuts, start) - 1, bisect.bisect_left(cuts, stop)) if stop > start else range(0)
        )
        for group in _groups(needed, chunks_a_call):
            keys = {chunk: rows.chunk_key(self._stored.uid, self.info.id, chunk) for chunk in group}
            missing = [key for chunk, key in keys.items() if chunk not in self._last]
            values = dict(zip(missing, self._stored.store.get(missing) if missing else [], strict=True))
            for chunk, key in keys.items():
                content = rows.unseal(key, values[key]) if key in values else self._last[chunk]
                yield content[max(start - cuts[chunk], 0) : stop - cuts[chunk]]
            self._last = {group[-1]: content}

    def section(self, name: str) -> bytes:
        return b"".join(self.pieces(*self.info.span(name)))

    def table(self) -> pa.RecordBatch:
        return table_from(self.section("records"))

    def sketch(self) -> pa.RecordBatch | None:
        data = self.section("sketch")
        return table_from(data) if data else None

    def stored_rows(self) -> np.ndarray:
        """For each vector, record by record, its row in the `vectors` and `points` sections."""
        return stored_rows(self.info.rows, np.frombuffer(self.section("positions"), "<u4"))

    def primary_keys(self) -> np.ndarray:
        """The primary key of each stored row."""
        sizes = np.diff(np.frombuffer(self.section("directory"), "<u4"))
        return np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)[stripe_order(self.info.rows)]

    def list_ids(self) -> np.ndarray:
        """The same for each vector, record by record."""
        return self.primary_keys()[self.stored_rows()]

    def sample(self, share: float) -> np.ndarray:
        return self.vectors(0, int(np.ceil(self.info.rows * share)))

    def points(self) -> np.ndarray | None:
        data = self.section("points")
        return np.frombuffer(data, "<f4").reshape(-1, 4) if data else None

    def vectors(self, first: int = 0, stop: int | None = None) -> np.ndarray:
        spec = self._stored.spec
        start, width = self.info.span("vectors")[0], spec.dim * np.dtype(spec.dtype).itemsize
        stop = self.info.rows if stop is None else stop
        data = b"".join(self.pieces(start + first * width, start + stop * width))
        return np.frombuffer(data, spec.dtype).reshape(-1, spec.dim)

    def attachments(self, records: list[int]) -> list[bytes]:
        ends, start = np.frombuffer(self.section("attachment ends"), "<i4").tolist(), self.info.span("attachments")[0]
        return [b"".join(self.pieces(start + ends[at], start + ends[at + 1])) if ends else b"" for at in records]

    def records(self, with_attachments: bool = True) -> Records:
        table, order, points, attachments = self.table(), self.stored_rows(), self.points(), None
        vectors = self.vectors().take(order, axis=0)
        if with_attachments and (ends := self.section("attachment ends")):
            buffers = [None, pa.py_buffer(ends), pa.py_buffer(self.section("attachments"))]
            attachments = pa.Array.from_buffers(pa.binary(), len(table), buffers)
        return Records(table, vectors, None if points is None else points[order], attachments)
