"""A paged segment as a reader's threads share it, with the methods of a `FetchedSegment`."""

import weakref

import numpy as np
import pyarrow as pa

from mediastorm.index.storage.fetched import keep_table, python_texts
from mediastorm.index.storage.manifest import PagedInfo
from mediastorm.index.storage.paged.disk_cache import DiskCache
from mediastorm.index.storage.paged.reader import PagedReader
from mediastorm.records.block import Records
from mediastorm.records.tag_columns import TagColumns
from mediastorm.records.where import Filter

_REMEMBERED_FILTERS = 4
_DESCRIBING = ("owners", "id ends", "id", "tags ends", "tags")


class PagedSegment:
    """Its `info` says nothing of which records are dead, since that changes."""

    def __init__(self, info: PagedInfo, number: int, cache: DiskCache) -> None:
        self.info, self.number, self._cache, self.has_many_vectors = info, number, cache, info.has_many_vectors
        self._kept = weakref.WeakKeyDictionary[PagedReader, dict]()  # these point into its file
        self._matches: dict[Filter, np.ndarray] = {}
        self._kinds: dict[str, list[str]] | None = None
        self._describing: tuple[int, list[memoryview]] = -1, []  # as of so many evictions
        self._kinds_of_time: dict[str, list[str]] = {}

    @property
    def reader(self) -> PagedReader:
        return self._cache.reader(self, self.info)

    @property
    def table(self) -> pa.RecordBatch:
        kept = self._kept.setdefault(reader := self.reader, {})
        if "table" not in kept:
            kept["table"] = keep_table(self._cache.memory, reader.table())
        return kept["table"]

    @property
    def vectors(self) -> np.ndarray:
        return self.reader.vectors()

    @property
    def owners(self) -> np.ndarray:
        return self.reader.whole("owners")

    def column(self, name: str) -> np.ndarray:
        return self.reader.whole(name)

    def take(self, records: np.ndarray) -> pa.RecordBatch:
        return self.reader.table(records)

    def vectors_at(self, rows: np.ndarray) -> np.ndarray:
        return self.reader.vectors_at(rows)

    def codes(self, rows: slice, width: int) -> np.ndarray:
        return self.reader.codes(rows.start, min(rows.stop, self.info.rows))[:, :width]

    def owners_at(self, rows: np.ndarray) -> np.ndarray:
        return self.reader.at("owners", rows).astype(np.int64)

    def read(self, records: np.ndarray) -> Records:
        return self.reader.records(False, records)

    def attachments(self, records: np.ndarray) -> list[bytes]:
        return [one or b"" for one in self.reader.texts("attachment", records).to_pylist()]

    def describe(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        reader, records = self.reader, self.owners_at(rows)
        tags = python_texts(reader.texts("tags", records)) if "tags" in self.info.sizes else None
        return python_texts(reader.texts("id", records)), tags

    def describe_one(self, row: int) -> tuple[str, str]:
        if self._describing[0] != self._cache.evictions and (reader := self.reader).holds(*_DESCRIBING):
            self._describing = self._cache.evictions, [reader.arrays[name].data for name in _DESCRIBING]
        if self._describing[0] != self._cache.evictions or self._cache.memory.is_crowded:
            self._describing = -1, []  # or it would keep an evicted file on the disk
            ids, own = self.describe(np.array([row]))
            return ids[0], "" if own is None else own[0]
        owners, ends, text, tag_ends, tags = self._describing[1]
        record = owners[row]
        id = str(text[ends[record] : ends[record + 1]], "utf-8")
        return id, str(tags[tag_ends[record] : tag_ends[record + 1]], "utf-8") if tags else ""

    def matches(self, where: Filter) -> np.ndarray:
        if (found := self._matches.get(where)) is None:
            found = np.packbits(where.matches(self.tag_columns), bitorder="little")
            self._matches = dict([*self._matches.items(), (where, found)][-_REMEMBERED_FILTERS:])
        return np.unpackbits(found, count=self.info.records, bitorder="little").view(bool)

    def kinds(self) -> dict[str, list[str]]:
        """Of each tag, in live and dead records."""
        if self._kinds is None:
            tags, everything = self.tag_columns, np.ones(self.info.records, bool)
            self._kinds = {name: tags.kinds(name, everything) for name in tags.names()}
        return self._kinds

    def kinds_of_time(self, name: str) -> list[str]:
        if name not in self._kinds_of_time:
            self._kinds_of_time[name] = self.tag_columns.kinds(name, np.ones(self.info.records, bool), True)
        return self._kinds_of_time[name]

    @property
    def tag_columns(self) -> TagColumns:
        """Parsed again for each new filter, once the memory for them is used up."""
        kept = self._kept.setdefault(reader := self.reader, {})
        if "tags" in kept:
            return kept["tags"]
        tags = TagColumns(reader.texts("tags"), reader.texts("id"))
        if self._cache.memory.reserve(tags, tags.nbytes):
            kept["tags"] = tags
        return tags
