"""Settings of the C allocator, for processes that do nothing but work through large arrays."""

import ctypes
import gc
import platform

import psutil

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_SLACK_BYTES = 256 * 2**20


def keep_freed_memory() -> None:
    """By default glibc hands large blocks back at once, and faulting them in again can take a third of SIFT's time.

    It holds for the whole process, so a library call in a user's program must not use it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_M_TOP_PAD, 64 * 2**20)  # the size of a thread's heap, so that an empty one is kept


class HeapTrimmer:
    """Small objects that outlive a batch pin the holes of its large ones, so glibc's heap grows with every batch.

    Trimming at each call would cost a page fault for every page of the next batch.
    """

    def __init__(self) -> None:
        self._process, self._is_glibc = psutil.Process(), platform.libc_ver()[0] == "glibc"
        self._trimmed = self._process.memory_info().rss

    def trim_if_grown(self) -> None:
        if self._is_glibc and self._process.memory_info().rss > self._trimmed + _SLACK_BYTES:
            gc.collect(1)
            ctypes.CDLL(None).malloc_trim(0)
            self._trimmed = self._process.memory_info().rss
