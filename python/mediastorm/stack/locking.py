"""Take turns with other processes."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mediastorm.progress import Report


@contextmanager
def locked(folder: Path, report: Report) -> Iterator[None]:
    """Hold the lock of `folder`. The system releases it if this process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            report(f"Waiting for another mediastorm that is using {folder}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
