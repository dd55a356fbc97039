"""Read a paged segment. Every method fetches the pages that it lacks, and no others."""

import bisect
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import pyarrow as pa

from mediastorm.index.ivf.simd import BLOCK_ROWS
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import PagedInfo
from mediastorm.index.storage.memory import FAULT_BYTES
from mediastorm.index.storage.paged import layout
from mediastorm.index.storage.paged.page_file import PageBuffer
from mediastorm.records.arrays import bitmap, from_numpy
from mediastorm.records.block import Records
from mediastorm.records.stamps import STAMPED

Need = tuple["PagedReader", np.ndarray]  # and the numbers of some of its pages

_PAGES_A_CALL = 128
_LEAST_PAGES_A_CALL = 4
_CALLS_AT_ONCE = 6
_SHORT_BYTES = 64
_FEW_PIECES = 256
_SAMPLED_RUN = 16  # neighbouring rows, which are of one list


class PagedReader:
    """With `records`, `table`, `vectors`, `list_ids` and `sample` as a `SegmentReader` has them."""

    def __init__(
        self,
        stored: StoredCollection,
        info: PagedInfo,
        pages: PageBuffer | None = None,
        used: Callable[[int], None] = lambda _: None,
    ) -> None:
        """`used` is told how many bytes of `pages` are about to be touched."""
        self.stored, self.info, self.pages, self.used = stored, info, pages or PageBuffer(info), used
        self._names, self._firsts = list(info.sizes), layout.first_pages(info)
        self._first = dict(zip(self._names, self._firsts, strict=False))
        self._complete: set[str] = set()
        # A section's values are there only once their pages are.
        self.arrays = {name: np.empty(0, kind) for name, kind in layout.SECTIONS.items()} | {
            name: self.pages.content[self._first[name] * info.page :][:size].view(layout.SECTIONS[name])
            for name, size in info.sizes.items()
        }

    def lacking(self, section: str, starts: np.ndarray | None = None, stops: np.ndarray | None = None) -> Need:
        """The pages to fetch for these stretches of a section's values, for single values, or for all."""
        if section in self._complete or section not in self._first:
            return self, np.empty(0, np.int64)
        first, each = self._first[section], self.info.page // layout.SECTIONS[section].itemsize
        absent = ~self.pages.present[first : first - (-len(self.arrays[section]) // each)]
        if not absent.any():
            self._complete.add(section)
        if starts is None:
            return self, first + np.flatnonzero(absent)
        pages = starts // each if stops is None else layout.ranges(starts // each, (stops + each - 1) // each)
        return self, first + np.unique(pages[absent[pages]]).astype(np.int64)

    def holds(self, *sections: str) -> bool:
        """Whether all their pages are known to be here."""
        return all(name in self._complete or name not in self._first for name in sections)

    def offset(self, section: str) -> int:
        return self._first.get(section, 0) * self.info.page

    def whole(self, section: str) -> np.ndarray:
        if section in self.info.constants:
            return np.full(self.info.records, self.info.constants[section], layout.SECTIONS[section])
        fetch([self.lacking(section)])
        self.used(self.arrays[section].nbytes)
        return self.arrays[section]

    def at(self, section: str, places: np.ndarray) -> np.ndarray:
        if section in self.info.constants:
            return np.full(len(places), self.info.constants[section], layout.SECTIONS[section])
        self._touch(section, places)
        return self.arrays[section][places]

    def texts(self, name: str, records: np.ndarray | None = None) -> pa.Array:
        """Of these records or of all, with null for none."""
        kind = pa.binary() if name == "attachment" else pa.string()
        if name not in self.info.sizes:
            return pa.nulls(self.info.records if records is None else len(records), kind)
        if records is None:
            ends, content = self.whole(f"{name} ends"), self.whole(name)
        else:
            starts, stops = self.spans(f"{name} ends", records)
            self._touch(name, starts, stops)
            ends = np.concatenate([[0], np.cumsum(stops - starts)]).astype(np.int32)
            if ends[-1] < _SHORT_BYTES * len(records):
                content = self.arrays[name][layout.ranges(starts, stops)]
            else:  # an index for each byte would take eight times their room
                content = np.concatenate(
                    [self.arrays[name][:0], *map(self.arrays[name].__getitem__, map(slice, starts, stops))]
                )
        present = None if name == "id" else bitmap(ends[1:] > ends[:-1])
        return pa.Array.from_buffers(kind, len(ends) - 1, [present, pa.py_buffer(ends), pa.py_buffer(content)])

    def spans(self, section: str, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each record's share begins and ends, by a section of `firsts` or of ends."""
        if section not in self.info.sizes:
            return records, records + 1
        self._touch(section, records, records + 2)
        return self.arrays[section][records].astype(np.int64), self.arrays[section][records + 1].astype(np.int64)

    def rows_of(self, records: np.ndarray) -> np.ndarray:
        """Those of their vectors, record by record."""
        return self.at("positions", layout.ranges(*self.spans("firsts", records))).astype(np.int64)

    def table(self, records: np.ndarray | None = None) -> pa.RecordBatch:
        if records is None:
            fetch([self.lacking(name) for name in (*layout.BY_RECORD, "id", "tags")])
            firsts = self.whole("firsts")
            counts = np.diff(firsts) if len(firsts) else np.ones(self.info.records)
        else:
            fetch([self.lacking(name, records) for name in layout.BY_RECORD])
            counts = np.subtract(*self.spans("firsts", records)[::-1])
        columns = {name: self.whole(name) if records is None else self.at(name, records) for name in layout.NUMBERS}
        arrays = {name: from_numpy(values) for name, values in (columns | {"count": counts.astype("u4")}).items()}
        arrays |= {name: self.texts(name, records) for name in ("id", "tags")}
        return pa.RecordBatch.from_arrays([arrays[name] for name in STAMPED.names], schema=STAMPED)

    def fetch_whole(self, records: np.ndarray) -> None:
        """All of these records but their attachments, in two calls to the store, or three if some have many vectors."""
        by_record = layout.BY_RECORD if "firsts" in self.info.sizes else (*layout.BY_RECORD, "positions")
        fetch([self.lacking(name, records) for name in by_record])
        rows = self.rows_of(records)
        if "vectors" in self.info.sizes:
            width = self.info.sizes["vectors"] // self.info.rows
            needs = [self.lacking("vectors", rows * width, (rows + 1) * width)]
        elif len(blocks := rows // BLOCK_ROWS):
            needs = [self.lacking("codes", blocks * self.block_bytes, (blocks + 1) * self.block_bytes)]
        else:
            needs = []
        fetch(needs + [self.lacking(name, *self.spans(f"{name} ends", records)) for name in ("id", "tags")])

    def vectors(self, first: int = 0, stop: int | None = None) -> np.ndarray:
        """A stretch of the rows."""
        spec, stop = self.stored.spec, self.info.rows if stop is None else stop
        if "vectors" in self.info.sizes or stop <= first:
            width = spec.dim * np.dtype(spec.dtype).itemsize
            self._touch("vectors", np.array([first * width]), np.array([stop * width]))
            return self.arrays["vectors"][first * width : stop * width].view(spec.dtype).reshape(-1, spec.dim)
        return self.codes(first, stop)[:, : spec.dim]

    def codes(self, first: int, stop: int) -> np.ndarray:
        """Of a stretch of the rows, padded as a scan needs them."""
        low, high = first // BLOCK_ROWS, -(-stop // BLOCK_ROWS)
        self._touch("codes", np.array([low * self.block_bytes]), np.array([high * self.block_bytes]))
        codes = np.ascontiguousarray(self._blocks[low:high].transpose(0, 2, 1)).view(np.uint8)
        return codes.reshape(-1, codes.shape[2])[first - low * BLOCK_ROWS : stop - low * BLOCK_ROWS]

    def vectors_at(self, rows: np.ndarray) -> np.ndarray:
        spec = self.stored.spec
        if "codes" not in self.info.sizes or "vectors" in self.info.sizes:
            return self._rows_at("vectors", rows, spec.dtype, spec.dim)
        blocks, lanes = np.divmod(rows, BLOCK_ROWS)
        self._touch("codes", blocks * self.block_bytes, (blocks + 1) * self.block_bytes)
        return np.ascontiguousarray(np.ascontiguousarray(self._blocks[blocks, :, lanes]).view(np.uint8)[:, : spec.dim])

    def records(self, with_attachments: bool = True, chosen: np.ndarray | None = None) -> Records:
        if chosen is None:
            rows = self.whole("positions").astype(np.int64)
            vectors = self.vectors().take(rows, axis=0)
        else:
            vectors = self.vectors_at(rows := self.rows_of(chosen))
        points = self._rows_at("points", rows, "<f4", 4) if "points" in self.info.sizes else None
        attached = self.texts("attachment", chosen) if with_attachments and "attachment" in self.info.sizes else None
        return Records(self.table(chosen), vectors, points, attached)

    def list_ids(self) -> np.ndarray:
        """Of each vector, record by record."""
        return self.primary_keys()[self.whole("positions")]

    def primary_keys(self) -> np.ndarray:
        """The IVF list of each row."""
        sizes = np.diff(self.whole("directory"))
        return np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)

    def sample(self, share: float) -> np.ndarray:
        runs = -(-self.info.rows // _SAMPLED_RUN)
        chosen = (
            np.sort(np.random.default_rng(self.info.rows).permutation(runs)[: int(np.ceil(runs * share))])
            * _SAMPLED_RUN
        )
        return self.vectors_at(layout.ranges(chosen, np.minimum(chosen + _SAMPLED_RUN, self.info.rows)))

    @cached_property
    def block_bytes(self) -> int:
        return self.info.sizes["codes"] // -(-self.info.rows // BLOCK_ROWS)

    def accept(self, number: int, stored: memoryview) -> None:
        name = self._names[bisect.bisect_right(self._firsts, number) - 1]
        size = min(self.info.page, self.info.sizes[name] - (number - self._first[name]) * self.info.page)
        self.pages.write(number, layout.unpacked(name, stored, size))

    @cached_property
    def _blocks(self) -> np.ndarray:
        """(blocks, words, rows), without the biases."""
        return self.arrays["codes"].view("<u4").reshape(-1, self.block_bytes // 4 // BLOCK_ROWS, BLOCK_ROWS)[:, :-1]

    def _rows_at(self, section: str, rows: np.ndarray, kind: str, dim: int) -> np.ndarray:
        width = dim * np.dtype(kind).itemsize
        self._touch(section, rows * width, (rows + 1) * width)
        return self.arrays[section].view(kind).reshape(-1, dim).take(rows, axis=0)

    def _touch(self, section: str, starts: np.ndarray, stops: np.ndarray | None = None) -> None:
        if section not in self._complete:
            fetch([self.lacking(section, starts, stops)])
        if len(starts) <= _FEW_PIECES and (file := self.pages.descriptor) >= 0:
            # Asked for beforehand, a page is read alone. A fault would read half a megabyte around it.
            size, lengths = self.arrays[section].itemsize, np.ones_like(starts) if stops is None else stops - starts
            for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
                os.posix_fadvise(
                    file, self.offset(section) + start * size, max(1, length * size), os.POSIX_FADV_WILLNEED
                )
        stretch = int(stops[0] - starts[0]) if stops is not None and len(stops) == 1 else 0
        self.used(min(self.arrays[section].nbytes, len(starts) * FAULT_BYTES + stretch))


_callers = ThreadPoolExecutor(_CALLS_AT_ONCE, "fetches pages")


def fetch(needs: Iterable[Need], hurry: bool = False) -> None:
    """The pages of many segments share calls to the store. In a `hurry`, several calls are made at once."""
    wanted = []
    for reader, numbers in needs:
        for number in numbers.tolist():
            if not reader.pages.recover(number):
                wanted.append((reader, number))
    # HBase reads the rows of one call from its disk one after another.
    step = min(max(-(-len(wanted) // _CALLS_AT_ONCE), _LEAST_PAGES_A_CALL), _PAGES_A_CALL) if hurry else _PAGES_A_CALL
    calls = [wanted[start : start + step] for start in range(0, len(wanted), step)]
    list(_callers.map(_call, calls) if hurry and len(calls) > 1 else map(_call, calls))


def _call(wanted: Sequence[tuple[PagedReader, int]]) -> None:
    stored = wanted[0][0].stored
    keys = [rows.chunk_key(stored.uid, reader.info.id, number) for reader, number in wanted]
    for (reader, number), key, value in zip(wanted, keys, stored.store.get(keys), strict=True):
        reader.accept(number, rows.unseal(key, value))
