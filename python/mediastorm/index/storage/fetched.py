"""A segment's content in a reader's memory. It never changes, so all of the reader's threads share it."""

import itertools
import threading
import weakref
from functools import cached_property

import numpy as np
import pyarrow as pa

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import SegmentInfo
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.segments import SegmentReader, table_from
from mediastorm.records.arrays import from_numpy, table_bytes
from mediastorm.records.block import column
from mediastorm.records.hashing import text_buffers
from mediastorm.records.where import TagColumns


class FetchedSegment:
    """Its records are read at once, its vectors only by `load_vectors`."""

    def __init__(self, stored: StoredCollection, info: SegmentInfo, number: int, memory: Memory) -> None:
        self.info, self.number = info, number
        self._stored, self._memory, self._loading = stored, memory, threading.Lock()
        plain = table_bytes(SegmentReader(stored, info).table())
        self.table = table_from(memory.keep(np.frombuffer(plain, np.uint8)))
        self.has_many_vectors = bool((column(self.table, "count") > 1).any())
        self._ids = [part.data for part in text_buffers(self.table.column("id"))]
        self._tags = [part.data for part in text_buffers(self.table.column("tags"))]
        self.has_vectors = False

    def load_vectors(self) -> None:
        with self._loading:
            if not self.has_vectors:
                self._load_vectors()

    def describe(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The ids, and the tags as JSON, of these vectors' records."""
        records = from_numpy(self.owners[rows])
        ids, tags = self.table.column("id"), self.table.column("tags")
        return _texts(ids, records), _texts(tags, records) if self._tags[0] else None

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
        content, filled = memory.allocate(stop - start, np.uint8), 0
        for piece in reader.pieces(start, stop, 8 if memory.is_ample else 1):
            content[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
            filled += len(piece)
            memory.used(len(piece))
        self.vectors = content.view(spec.dtype).reshape(-1, spec.dim)
        self._owners = self.owners.data
        self.has_vectors = True


class SegmentCache:
    """Fetches a segment once for as long as anything holds it, and gives each a number of its own."""

    def __init__(self, stored: StoredCollection, memory: Memory) -> None:
        self._stored, self._memory = stored, memory
        self._held = weakref.WeakValueDictionary[str, FetchedSegment]()
        self._numbers = itertools.count()

    def get(self, info: SegmentInfo) -> FetchedSegment:
        return self._held.get(info.id) or self._held.setdefault(
            info.id, FetchedSegment(self._stored, info, next(self._numbers), self._memory)
        )


def _texts(texts: pa.StringArray, chosen: pa.Array) -> np.ndarray:
    text, ends = text_buffers(texts.take(chosen))
    whole, edges = text[: ends[-1]].tobytes(), ends.tolist()
    if whole.isascii():  # then bytes and characters count alike, and one decoding does for all
        decoded = whole.decode()
        return np.array([decoded[start:stop] for start, stop in itertools.pairwise(edges)], object)
    return np.array([whole[start:stop].decode() for start, stop in itertools.pairwise(edges)], object)
