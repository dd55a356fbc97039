"""A name for a benchmark's own `filter` or `shed` job."""

import contextlib
import secrets
from collections.abc import Iterator

from mediastorm.io.kafka.client import Topics
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.model_files import ModelFiles
from mediastorm.settings import Settings


@contextlib.contextmanager
def scratch_name(settings: Settings, files: ModelFiles) -> Iterator[str]:
    """Its model, job and topics are removed afterwards."""
    name = f"bench-{files.job}-{secrets.token_hex(4)}"
    try:
        yield name
    finally:
        files.remove(settings, name)
        Jobs(settings).remove(name)
        with Topics(settings) as topics:
            topics.delete_all(name)
