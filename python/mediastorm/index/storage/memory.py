"""A searcher's memory budget. What does not fit goes to unnamed files, whose pages are let go as they are used."""

import contextlib
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import psutil

from mediastorm.errors import ServiceError

FAULT_BYTES = 2**18  # touching a row can map this much: its neighbours come with it

_SMALL_BYTES = 16 * 1024  # not worth a mapping
_BUFFER_BYTES = 32 * 2**20  # what Arrow, the codebooks, the store's client and the allocator hold, whatever the budget


class _Mapping(mmap.mmap):
    file: IO[bytes] | None = None  # open only where pieces may be read from it


class Memory:
    def __init__(self, budget: int, folder: Path | None = None) -> None:
        self.budget, self.folder = max(budget - _BUFFER_BYTES, budget // 4), folder
        self._fitting = self.budget * 7 // 8 if self.is_ample else self.budget // 2  # the rest is for temporaries
        self._resident = self._mapped = self._bulk = self._touched = self._rss = 0
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._lock = threading.RLock()  # a finaliser can run while it is held

    @property
    def is_ample(self) -> bool:
        """Whether it can spare the copies that the store's client makes of large replies."""
        return self.budget > 2**26

    @property
    def is_outgrown(self) -> bool:
        """Whether the files are too large to stay mapped. Reading a piece then costs less than faulting it in."""
        return self._resident + self._mapped > self._fitting

    @property
    def is_crowded(self) -> bool:
        """The same without the bulk of embeddings, which searches read in pieces. What is left is mostly their ids."""
        return self._resident + self._mapped - self._bulk > self._fitting

    def allocate(self, length: int, kind: type | np.dtype, share: float = 1 / 4, bulk: bool = False) -> np.ndarray:
        """It stays in memory if all that does is within this `share` of the budget, or a quarter of a tight one."""
        size, share = length * np.dtype(kind).itemsize, share if self.is_ample else 1 / 4
        if size < _SMALL_BYTES or self._resident + size <= self.budget * share:
            self._count_while(array := np.empty(length, kind), size, 0)
            return array
        with cache_errors(self.folder), contextlib.ExitStack() as opened:
            file = opened.enter_context(self.unnamed_file())
            # Claiming the blocks now turns a full disk into an error, not a crash at the first write.
            getattr(os, "posix_fallocate", lambda _file, _start, end: file.truncate(end))(file.fileno(), 0, size)
            self.watch(mapping := _Mapping(file.fileno(), size), size * bulk)
            if bulk:
                mapping.file = file
                weakref.finalize(mapping, opened.pop_all().close)
        return np.ndarray(length, kind, mapping)

    def descriptor(self, array: np.ndarray) -> int:
        """The file that pieces of a `bulk` allocation are better read from, or -1."""
        file = array.base.file if isinstance(array.base, _Mapping) else None
        return file.fileno() if file and self.is_outgrown else -1

    def reserve(self, holder: object, size: int) -> bool:
        """Whether there is room for `holder`. If so, it counts for as long as it lives."""
        if fits := self._resident + size <= self.budget // 4:
            self._count_while(holder, size, 0)
        return fits

    def unnamed_file(self) -> IO[bytes]:
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self.folder, buffering=0)

    def watch(self, mapping: mmap.mmap, bulk: int = 0) -> None:
        with self._lock:
            self._maps.add(mapping)
        self._count_while(mapping, 0, len(mapping), bulk)

    def keep(self, values: np.ndarray) -> np.ndarray:
        kept = self.allocate(values.size, values.dtype).reshape(values.shape)
        kept[...] = values
        self.used(values.nbytes)
        return kept

    def used(self, size: int) -> None:
        """Say that up to `size` bytes were just read or written."""
        if self._mapped and self.is_outgrown:
            self._touched += size
            if self._touched > self.budget // 8:
                self._touched = 0
                if not self.is_ample or _rss() > self._rss + self.budget // 3:
                    self._release()

    def _release(self) -> None:
        with self._lock:
            mappings = list(self._maps)
        for mapping in mappings:
            mapping.madvise(mmap.MADV_DONTNEED)
        self._rss = _rss()

    def _count_while(self, holder: object, resident: int, mapped: int, bulk: int = 0) -> None:
        self._count(resident, mapped, bulk)
        weakref.finalize(holder, self._count, -resident, -mapped, -bulk)

    def _count(self, resident: int, mapped: int, bulk: int) -> None:
        with self._lock:
            self._resident += resident
            self._mapped += mapped
            self._bulk += bulk


@contextlib.contextmanager
def cache_errors(folder: Path | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "free some disk there, raise `ulimit -n` or search_memory_mb, or lower search_cache_mb"
        place = folder or tempfile.gettempdir()
        raise ServiceError(f"the search cache in {place} cannot grow: {error}; {advice}") from error


def _rss() -> int:
    return psutil.Process().memory_info().rss
