"""The package and a job's model files as one archive, which Flink unpacks beside each Python worker."""

import hashlib
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

from mediastorm.errors import UsageError

_PACKAGE = Path(__file__).parents[1]
_MODELS = "shipped-models"
_MODEL_SUFFIXES = (".bin", ".json", ".model", ".safetensors", ".txt")
_NOT_FOR_WORKERS = ("bench", "cli", "server")


def write_archive(target: Path, models: Iterable[str]) -> None:
    """With the code that Numba has compiled here, which a worker uses if its processor and Numba are the same."""
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for file in sorted(_PACKAGE.rglob("*")):
            inside = file.relative_to(_PACKAGE)
            if file.is_file() and file.suffix != ".pyc" and inside.parts[0] not in _NOT_FOR_WORKERS:
                archive.write(file, _PACKAGE.name / inside)
        for model in dict.fromkeys(models):
            try:
                for file in model_files(Path(model)):
                    archive.write(file, _PACKAGE.name / _place(model) / file.relative_to(model))
            except OSError as error:
                advice = "it must be at that path on the machine that submits the job"
                raise UsageError(f"the model {model} cannot be read: {error.strerror}; {advice}") from None


def model_files(model: Path) -> list[Path]:
    """The file itself, or those of a folder that a model is loaded from."""
    if not model.is_dir():
        return [model]
    files = (file for file in model.rglob("*") if file.suffix in _MODEL_SUFFIXES and file.is_file())
    return sorted(file for file in files if not any(part.startswith(".") for part in file.relative_to(model).parts))


def shipped(model: str | os.PathLike[str]) -> Path:
    """The copy of this file or folder that came with the job, or else the original."""
    copy = _PACKAGE / _place(model)
    return copy if copy.exists() else Path(model)


def _place(model: str | os.PathLike[str]) -> Path:
    return Path(_MODELS, hashlib.sha256(os.fsencode(Path(model))).hexdigest()[:16] + Path(model).suffix)
