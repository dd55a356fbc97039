"""Note which file a photo came from, and look for that file later."""

import hashlib
import os
import socket
from pathlib import Path

from mediastorm.records.origins import UPLOADED, FileSighting, FileStatus, Origin


def origin_of(path: Path, id: str) -> Origin:
    try:
        status = path.stat()
        return Origin(_volume(path) if id == str(path) else 0, status.st_ino % 2**63, status.st_mtime_ns)
    except OSError:  # whoever reads the file says why
        return UPLOADED


def sight(id: str, origin: Origin | None, size: int) -> FileSighting:
    """`size` is that of the file when it was read."""
    if not os.path.isabs(id):
        return FileSighting(origin)
    try:
        try:
            now = os.stat(id)
        except (FileNotFoundError, NotADirectoryError):
            gone = origin is not None and origin.volume == _volume(Path(id))
            return FileSighting(origin, absent=True, gone=gone)
    except (OSError, ValueError):
        return FileSighting(origin)
    status = FileStatus(now.st_dev, now.st_ino % 2**63, now.st_mtime_ns, os.path.islink(id), now.st_size == size)
    return FileSighting(origin, status)


def _volume(path: Path) -> int:
    """Of the nearest folder that exists. With a drive unmounted, that lies on another file system."""
    folder = next(parent for parent in path.parents if parent.is_dir())
    # A device's number can change at each mount, but not every file system has an id.
    system = os.statvfs(folder).f_fsid or folder.stat().st_dev
    return int.from_bytes(hashlib.blake2b(f"{socket.gethostname()} {system}".encode(), digest_size=6).digest())
