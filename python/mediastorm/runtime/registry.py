"""Every job. The commands, the server and the metrics know the jobs only from here."""

import importlib

from mediastorm.errors import UsageError
from mediastorm.runtime.contract import Job

# Each has a declaration.py with its JOB. They are imported by name, because the runtime lies below them.
_FOLDERS = (
    "index",
    "search",
    "extract",
    "pivots",
    "filter",
    "shed",
    "recognize",
)

_DECLARED = [importlib.import_module(f"mediastorm.{folder}.declaration").JOB for folder in _FOLDERS]
JOBS: dict[str, Job] = {job.name: job for job in _DECLARED}
KINDS = list(dict.fromkeys(job.kind for job in _DECLARED))


def job_named(name: str) -> Job:
    if name not in JOBS:
        raise UsageError(f"there is no job named {name!r}; choose one of {', '.join(JOBS)}")
    return JOBS[name]


def ingest_jobs(photos: bool) -> list[Job]:
    """Those that a write to a collection passes through, from the last to the first."""
    return [job for job in JOBS.values() if job.ingests and (photos or "images" not in job.inputs)]
