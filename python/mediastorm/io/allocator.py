"""Settings of the C allocator, for processes that do nothing but work through large arrays."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """By default glibc hands large blocks back at once, and faulting them in again can take a third of SIFT's time.

    It holds for the whole process, so a library call in a user's program must not use it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_M_TOP_PAD, 64 * 2**20)  # the size of a thread's heap, so that an empty one is kept
