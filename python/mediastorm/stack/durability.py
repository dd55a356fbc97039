"""Make a folder's writes survive a power cut, for a program that never syncs them.

On a local disk HBase syncs neither its write-ahead log nor the files that it flushes, and has no setting for the
second. Linux's `chattr +S` attribute makes each write, rename and new file in a folder synchronous, and is inherited.
"""

import array
import contextlib
import fcntl
import os
import sys
from pathlib import Path

_GET_FLAGS, _SET_FLAGS, _SYNCHRONOUS = 0x80086601, 0x40086602, 0x8  # linux/fs.h


def make_synchronous(folder: Path) -> None:
    """Where the file system has no such attribute, this does nothing, and `is_synchronous` says so."""
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        for path in (folder, *folder.rglob("*")):
            if not _flags(path) & _SYNCHRONOUS:
                _flags(path, add=_SYNCHRONOUS)


def is_synchronous(folder: Path) -> bool:
    """Its files are looked at too, since not every file system hands the attribute on."""
    try:
        for path in (folder, *folder.glob("*"), *folder.glob("*/WALs/*/*")):
            with contextlib.suppress(FileNotFoundError):
                if not _flags(path) & _SYNCHRONOUS:
                    return False
    except OSError:
        return False
    return True


def _flags(path: Path, add: int = 0) -> int:
    if sys.platform != "linux":
        return 0
    flags, descriptor = array.array("l", [0]), os.open(path, os.O_RDONLY)
    try:
        fcntl.ioctl(descriptor, _GET_FLAGS, flags)
        if add:
            flags[0] |= add
            fcntl.ioctl(descriptor, _SET_FLAGS, flags)
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return flags[0]
