"""The trained models of a home: JOB/NAME.json, which begins with its format and version."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import orjson

from mediastorm.errors import InputError, UsageError
from mediastorm.limits import MAX_PARALLELISM, NAME
from mediastorm.settings import Settings
from mediastorm.stack.layout import write_file

# The jobs whose NAME is a model's, not a collection's, and what sets their parallelism.
MODEL_JOBS = {
    "filter": "set `replicas` in its stage file, and train it again",
    "shed": "it decides for all sources in one subtask",
    "recognize": "set each stage's `parallelism` in its template",
}
_Model = TypeVar("_Model")


def check_parallelism(job: str, parallelism: int | None) -> None:
    if parallelism is not None and job in MODEL_JOBS:
        raise UsageError(f"the {job} job takes no parallelism; leave it out: {MODEL_JOBS[job]}")
    if parallelism is not None and not 1 <= parallelism <= MAX_PARALLELISM:
        raise UsageError(f"the parallelism is {parallelism}; give 1 to {MAX_PARALLELISM}")


def model_file(settings: Settings, job: str, name: str) -> Path:
    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r:.80} cannot name a model; use 1 to 64 of a-z, 0-9, _ and -")
    return settings.home / job / f"{name}.json"


def remove_model(settings: Settings, job: str, name: str) -> bool:
    """With its report. Returns whether there was a model."""
    if not NAME.fullmatch(name) or not (path := model_file(settings, job, name)).is_file():
        return False
    path.with_suffix(".html").unlink(missing_ok=True)
    path.unlink()
    return True


@dataclass(frozen=True)
class ModelFiles:
    job: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": f"mediastorm {self.job} model", "version": self.version}

    def path(self, settings: Settings, name: str) -> Path:
        return model_file(settings, self.job, name)

    def require(self, path: Path) -> Path:
        if not path.is_file():
            others = ", ".join(sorted(other.stem for other in path.parent.glob("*.json"))) or "none"
            advice = f"run `mediastorm {self.job} train` first"
            raise UsageError(f"there is no model {path} (this home has {others}); {advice}")
        return path

    def decode(self, data: bytes, where: str, build: Callable[[dict[str, Any]], _Model]) -> _Model:
        """`build` may trust nothing, but need not explain: whatever it trips over is reported as damage."""
        try:
            document = orjson.loads(data)
            if (header := {key: document[key] for key in self.header}) != self.header:
                raise ValueError(f"it begins {header}")
            return build(document)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(
                f"{where} is not a {self.job} model that this release reads: {reason}; train it again"
            ) from None

    def write(self, path: Path, data: bytes) -> None:
        write_file(path, data)

    def remove(self, settings: Settings, name: str) -> bool:
        return remove_model(settings, self.job, name)
