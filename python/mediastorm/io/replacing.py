"""Replace a file in one step, so that no reader sees half of it, even after a power cut."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty file beside `path`, with its permissions. It becomes `path` unless the block fails."""
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    draft.touch(exist_ok=False)
    try:
        if path.exists():
            draft.chmod(path.stat().st_mode & 0o777 | 0o600)
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
