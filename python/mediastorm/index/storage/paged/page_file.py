"""The local copy of a paged segment: room for all its pages, of which only those that were needed are filled."""

import mmap
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
from crc32c import crc32c

from mediastorm.index.storage.manifest import PagedInfo
from mediastorm.index.storage.memory import Memory, cache_errors


class PageBuffer:
    """In memory, for one pass over a segment."""

    def __init__(self, info: PagedInfo, mapping: mmap.mmap | None = None) -> None:
        self._page, self.mapping = info.page, mapping or mmap.mmap(-1, info.chunks * info.page, mmap.MAP_PRIVATE)
        self.content = np.frombuffer(self.mapping, np.uint8)
        self.present = np.zeros(info.chunks, bool)

    def write(self, number: int, page: memoryview | bytes) -> None:
        self.mapping[number * self._page : number * self._page + len(page)] = page
        self.present[number] = True

    def recover(self, number: int) -> bool:
        """Whether another process has left this page here."""
        return False

    @property
    def descriptor(self) -> int:
        """The file that pieces are better read from than taken from `content`, or -1."""
        return -1


class PageFile(PageBuffer):
    """A sparse file, with a checksum for each page at its end.

    Processes share one without locks, since they write the same bytes. Each checks a page before it first uses it, so a
    write that a crash has cut short is only fetched again.
    """

    def __init__(
        self, info: PagedInfo, file: IO[bytes], folder: Path | None, filled: Callable[[int], None], memory: Memory
    ) -> None:
        """`filled` is told of the bytes that each write takes in `folder`."""
        self._memory = memory
        self.file, self._folder, self._filled, self._end = file, folder, filled, info.chunks * info.page
        weakref.finalize(self, file.close)
        file.truncate(self._end + 4 * info.chunks)
        super().__init__(info, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        memory.watch(self.mapping, info.sizes["vectors"] + info.sizes["codes"] if "vectors" in info.sizes else 0)

    def write(self, number: int, page: memoryview | bytes) -> None:
        page = page if len(page) == self._page else bytes(page).ljust(self._page, b"\0")
        # Not through the mapping, where a full disk would end the process.
        with cache_errors(self._folder):
            self._put(page, number * self._page)
            self._put(_checksum(number, page).to_bytes(4, "little"), self._end + 4 * number)
            self.present[number] = True
            self._filled(self._page)

    def recover(self, number: int) -> bool:
        # Not through the mapping, where a fault reads far around the page, and fills holes with zeros.
        noted = int.from_bytes(os.pread(file := self.file.fileno(), 4, self._end + 4 * number), "little")
        if found := bool(noted and noted == _checksum(number, os.pread(file, self._page, number * self._page))):
            self.present[number] = True
        return found

    @property
    def descriptor(self) -> int:
        return self.file.fileno() if self._memory.is_outgrown else -1

    def _put(self, content: memoryview | bytes, place: int) -> None:
        while content:
            written = os.pwrite(self.file.fileno(), content, place)
            content, place = content[written:], place + written


def _checksum(number: int, page: memoryview | bytes) -> int:
    return crc32c(page, number) or 1
