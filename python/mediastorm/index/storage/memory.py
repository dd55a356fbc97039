"""A searcher's memory budget. What does not fit goes to unnamed files, whose pages are let go as they are used."""

import mmap
import os
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from mediastorm.errors import ServiceError

_SMALL_BYTES = 16 * 1024  # not worth a mapping
_BUFFER_BYTES = 24 * 2**20  # what Arrow, the store's client and the allocator hold, whatever the budget


class Memory:
    def __init__(self, budget: int, folder: Path | None = None) -> None:
        self.budget, self._folder = max(budget - _BUFFER_BYTES, budget // 4), folder
        self._resident = self._mapped = self._touched = 0
        self._maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
        self._lock = threading.RLock()  # a finaliser can run while it is held

    @property
    def is_ample(self) -> bool:
        """Whether it can spare the copies that the store's client makes of large replies."""
        return self.budget > 2**26

    def allocate(self, length: int, kind: type | np.dtype) -> np.ndarray:
        size = length * np.dtype(kind).itemsize
        if size < _SMALL_BYTES or self._resident + size <= self.budget // 4:
            array = np.empty(length, kind)
            self._count(size, 0)
            weakref.finalize(array, self._count, -size, 0)
            return array
        mapping = self._map(size)
        with self._lock:
            self._maps.add(mapping)
        self._count(0, size)
        weakref.finalize(mapping, self._count, 0, -size)
        return np.frombuffer(mapping, kind)

    def keep(self, values: np.ndarray) -> np.ndarray:
        kept = self.allocate(values.size, values.dtype).reshape(values.shape)
        kept[...] = values
        self.used(values.nbytes)
        return kept

    def used(self, size: int) -> None:
        """Say that up to `size` bytes were just read or written."""
        if self._mapped > self.budget // 4:
            self._touched += size
            if self._touched > self.budget // 8:
                self._touched = 0
                with self._lock:
                    mappings = list(self._maps)
                for mapping in mappings:
                    mapping.madvise(mmap.MADV_DONTNEED)

    def _count(self, resident: int, mapped: int) -> None:
        with self._lock:
            self._resident += resident
            self._mapped += mapped

    def _map(self, size: int) -> mmap.mmap:
        try:
            if self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self._folder) as file:
                # Claiming the blocks now turns a full disk into an error, not a crash at the first write.
                getattr(os, "posix_fallocate", lambda _file, _start, end: file.truncate(end))(file.fileno(), 0, size)
                return mmap.mmap(file.fileno(), size)
        except OSError as error:
            folder = self._folder or tempfile.gettempdir()
            advice = "free some disk there, raise `ulimit -n`, or raise search_memory_mb"
            raise ServiceError(f"the search cache in {folder} cannot grow: {error}; {advice}") from error
