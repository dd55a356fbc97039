"""What must travel with a job to TaskManagers that do not share this Python. Importing this loads no PyFlink."""

from dataclasses import dataclass

from mediastorm.runtime.contract import Job
from mediastorm.runtime.requirements import MODEL_EXTRAS
from mediastorm.settings import Settings
from mediastorm.stack.local import LocalStack


@dataclass(frozen=True)
class JobFiles:
    models: tuple[str, ...] = ()  # files and folders, by their paths on this machine
    extras: tuple[str, ...] = ()  # of pyproject.toml, whose libraries the TaskManagers must have


def is_shipped(settings: Settings) -> bool:
    """Only the stack of `up`, left to run this very Python, is sure to have the package and the models."""
    return bool(settings.python) or not LocalStack(settings).exists


def job_files_of(settings: Settings, job: Job, name: str) -> JobFiles:
    models = list(job.files(settings, name))
    files = tuple(model for _, model in models if model)
    return JobFiles(files, tuple(sorted({kind for kind, _ in models} & {*MODEL_EXTRAS})))
