"""Models in the layout of the Hugging Face Hub: there, at one commit, or in a folder."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mediastorm.errors import MediastormError, UsageError
from mediastorm.features.models.network import brief, import_extra
from mediastorm.runtime.archive import model_files, shipped

EXTRA = "transformers"


def pinned(repository: str, revision: str, extra: str = EXTRA) -> str:
    """The commit that a branch or tag means now."""
    hub = import_extra("huggingface_hub", extra)
    with loading(f"{repository}@{revision}" if revision else repository):
        return Path(hub.hf_hub_download(repository, "config.json", revision=revision or None)).parent.name


def source(model: str, revision: str) -> tuple[str, dict[str, Any]]:
    """The arguments of `from_pretrained`. Only a folder has no revision."""
    if revision and os.path.isdir(model):  # the library would prefer it
        raise UsageError(f"the folder ./{model} hides the Hub's model of that name; run from another folder")
    if not revision and not shipped(model).is_dir():
        raise UsageError(f"the model {model} is not there; it must be at that path for every command")
    return model if revision else str(shipped(model)), {"revision": revision or None, "trust_remote_code": False}


def checksum(model: str, revision: str) -> str:
    """Of a folder. A commit cannot change."""
    if revision:
        return ""
    digest = hashlib.sha256()
    for path in model_files(shipped(model)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except MediastormError:
        raise
    except Exception as error:  # The libraries have no base class for their errors.
        advice = "check the name, and that this machine reaches the Hugging Face Hub or has the model under HF_HOME"
        advice = "it must hold what `save_pretrained` writes" if os.path.isabs(name) else advice
        raise UsageError(f"the model {name} could not be loaded ({brief(error)}); {advice}") from None


@contextlib.contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The library, without its report on the classifier that a model has and we leave out."""
    transformers = import_extra("transformers", EXTRA)
    log = transformers.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    if bars:
        import_extra("huggingface_hub", EXTRA).utils.enable_progress_bars()  # those of downloads
    try:
        yield transformers
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()
