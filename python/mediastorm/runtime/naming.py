"""Names that a job and its submitter agree on. Importing this loads no PyFlink."""

import re
from pathlib import Path

from mediastorm.settings import Settings

JOB_ID_LINE = "mediastorm job id: "
SUBMITTING = "_MEDIASTORM_SUBMITTING"  # set in the environment of a job's program that `submit` runs

_JOB_NAME = re.compile(r"mediastorm\.([a-z0-9_-]+)\.([a-z_-]+) \[(.*)\]")


def flink_job_name(name: str, job: str, identity: str) -> str:
    return f"mediastorm.{name}.{job} [{identity}]"


def parse_job_name(flink_name: str) -> tuple[str, str, str] | None:
    """(name, job, identity), or None for a job that is not ours."""
    found = _JOB_NAME.fullmatch(flink_name)
    return (found[1], found[2], found[3]) if found else None


def state_folder(settings: Settings, name: str) -> str:
    """The URI under which this name's jobs keep checkpoints and savepoints."""
    root = settings.checkpoints or "checkpoints"
    return f"{root.rstrip('/') if '://' in root else f'file://{settings.home / root}'}/{name}"


def local_path(uri: str) -> Path:
    return Path("/" + uri.removeprefix("file:").lstrip("/"))


def autoscaler_log(settings: Settings) -> Path:
    return settings.logs / "autoscaler.jsonl"
