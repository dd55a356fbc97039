"""A flat segment's content in a reader's memory. It never changes, so all of the reader's threads share it."""

import itertools
import threading
from functools import cached_property

import numpy as np
import pyarrow as pa

from mediastorm.index.ivf.codebook import is_embedding
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import SegmentInfo
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.segments import SegmentReader, table_from
from mediastorm.records.arrays import from_numpy, table_bytes
from mediastorm.records.block import Records, column, take, vector_rows
from mediastorm.records.hashing import text_buffers
from mediastorm.records.tag_columns import TagColumns
from mediastorm.records.where import Filter


class FetchedSegment:
    """Its records are read at once, its vectors only by `load_vectors`."""

    def __init__(self, stored: StoredCollection, info: SegmentInfo, number: int, memory: Memory) -> None:
        self.info, self.number = info, number
        self._stored, self._memory, self._loading = stored, memory, threading.Lock()
        self.table = keep_table(memory, SegmentReader(stored, info).table())
        self.has_many_vectors = bool((column(self.table, "count") > 1).any())
        self._ids = [part.data for part in text_buffers(self.table.column("id"))]
        self._tags = [part.data for part in text_buffers(self.table.column("tags"))]
        self.has_vectors = False

    def load_vectors(self) -> None:
        with self._loading:
            if not self.has_vectors:
                self._load_vectors()

    def column(self, name: str) -> np.ndarray:
        return column(self.table, name)

    def take(self, records: np.ndarray) -> pa.RecordBatch:
        return take(self.table, records)

    @property
    def descriptor(self) -> int:
        """The file that single vectors are better read from than taken from `vectors`, or -1."""
        return self._memory.descriptor(self._content)

    def vectors_at(self, rows: np.ndarray) -> np.ndarray:
        return self.vectors.take(rows, axis=0)

    def owners_at(self, rows: np.ndarray) -> np.ndarray:
        return self.owners[rows].astype(np.int64)

    def read(self, records: np.ndarray) -> Records:
        """From the store, without attachments."""
        reader = SegmentReader(self._stored, self.info)
        rows, points = reader.stored_rows()[vector_rows(self.column("count"), records)], reader.points()
        if len(rows) > max(4, self.info.chunks // 2):
            vectors = reader.vectors()[rows]
        else:
            vectors = np.concatenate([reader.vectors(0, 0), *(reader.vectors(row, row + 1) for row in rows.tolist())])
        return Records(self.take(records), vectors, None if points is None else points[rows])

    def attachments(self, records: np.ndarray) -> list[bytes]:
        return SegmentReader(self._stored, self.info).attachments(records.tolist())

    def matches(self, where: Filter) -> np.ndarray:
        return where.matches(self.tag_columns)

    def describe(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The ids, and the tags as JSON, of these vectors' records."""
        records = from_numpy(self.owners[rows])
        ids, tags = self.table.column("id"), self.table.column("tags")
        return python_texts(ids.take(records)), python_texts(tags.take(records)) if self._tags[0] else None

    def describe_one(self, row: int) -> tuple[str, str]:
        record, (text, ends), (tags, tag_ends) = self._owners[row], self._ids, self._tags
        id = str(text[ends[record] : ends[record + 1]], "utf-8")
        return id, str(tags[tag_ends[record] : tag_ends[record + 1]], "utf-8") if tags else ""

    @cached_property
    def tag_columns(self) -> TagColumns:
        return TagColumns(self.table.column("tags"), self.table.column("id"))

    def _load_vectors(self) -> None:
        reader, spec, memory = SegmentReader(self._stored, self.info), self._stored.spec, self._memory
        owners = np.empty(self.info.rows, np.int32)
        owners[reader.stored_rows()] = np.repeat(np.arange(len(self.table)), column(self.table, "count"))
        self.owners, self.list_ids = memory.keep(owners), memory.keep(reader.primary_keys())
        start, stop = self.info.span("vectors")
        content, filled = (
            memory.allocate(stop - start, np.uint8, 1 / 3, is_embedding(spec)),
            0,
        )
        for piece in reader.pieces(start, stop, 8 if memory.is_ample else 1):
            content[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
            filled += len(piece)
            memory.used(len(piece))
        self._content, self.vectors = content, content.view(spec.dtype).reshape(-1, spec.dim)
        self._owners = self.owners.data
        self.has_vectors = True


def keep_table(memory: Memory, table: pa.RecordBatch) -> pa.RecordBatch:
    return table_from(memory.keep(np.frombuffer(table_bytes(table), np.uint8)))


def python_texts(texts: pa.StringArray) -> np.ndarray:
    text, ends = text_buffers(texts)
    whole = text[: ends[-1]].tobytes()
    if len(texts) > 50 and b"\0" not in whole:  # splitting is the fastest way to many texts
        joined = np.insert(text[ends[0] : ends[-1]], ends[1:-1] - ends[0], 0)
        return np.fromiter(str(joined.data, "utf-8").split("\0"), object, len(texts))
    return np.array([whole[start:stop].decode() for start, stop in itertools.pairwise(ends.tolist())], object)
