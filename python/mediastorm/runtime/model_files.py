"""The trained models of a home: JOB/NAME.json, which begins with its format and version."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import orjson

from mediastorm.errors import InputError, UsageError
from mediastorm.limits import NAME
from mediastorm.settings import Settings
from mediastorm.stack.layout import write_file

_Model = TypeVar("_Model")


@dataclass(frozen=True)
class ModelFiles:
    job: str
    version: int = 1

    @property
    def header(self) -> dict[str, Any]:
        return {"format": f"mediastorm {self.job} model", "version": self.version}

    def path(self, settings: Settings, name: str) -> Path:
        if not NAME.fullmatch(name):
            raise UsageError(f"{name!r:.80} cannot name a model; use 1 to 64 of a-z, 0-9, _ and -")
        return settings.home / self.job / f"{name}.json"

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
