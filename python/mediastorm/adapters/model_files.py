"""The trained models of a home: JOB/NAME.json, which begins with its format and version."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import orjson

from mediastorm.errors import InputError, UsageError
from mediastorm.limits import NAME
from mediastorm.settings import Settings

MODEL_JOBS = ("filter", "shed", "recognize")  # their NAME is a model's, not a collection's
_Model = TypeVar("_Model")


@dataclass(frozen=True)
class ModelFiles:
    job: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": f"mediastorm {self.job} model", "version": self.version}

    def path(self, settings: Settings, name: str) -> Path:
        if not NAME.fullmatch(name):
            raise UsageError(f"{name!r:.80} cannot name a model; use 1 to 64 of a-z, 0-9, _ and -")
        return settings.home / self.job / f"{name}.json"

    def free_path(self, settings: Settings, name: str) -> Path:
        """For training. Two jobs of one name would read each other's topics."""
        path = self.path(settings, name)
        for job in MODEL_JOBS:
            if job != self.job and (settings.home / job / path.name).exists():
                raise UsageError(f"{name} is the name of a {job} model; choose another, or `mediastorm drop {name}`")
        return path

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
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_bytes(data)
        draft.replace(path)

    def remove(self, settings: Settings, name: str) -> bool:
        """With its report. Returns whether there was a model."""
        if not NAME.fullmatch(name) or not (path := self.path(settings, name)).is_file():
            return False
        path.with_suffix(".html").unlink(missing_ok=True)
        path.unlink()
        return True
