"""The files and models that a caller may name. The server's settings say which."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mediastorm.errors import UsageError
from mediastorm.io.objects import Objects, is_url
from mediastorm.settings import Settings

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*)?")


def allowed_file(settings: Settings, path: str) -> str:
    if is_url(path):
        Objects(settings).require(path)
        return path
    # Links are resolved first, so that none leads out of an allowed folder.
    real = Path(os.path.realpath(path.encode(errors="replace").decode().replace("\0", "")))
    if not any(real.is_relative_to(os.path.realpath(folder)) for folder in settings.server_folders):
        raise UsageError(f"{path:.200} is not in a folder that the setting server_folders allows; add it there")
    return str(real)


@contextlib.contextmanager
def readable(settings: Settings, path: str | None) -> Iterator[str | os.PathLike[str] | None]:
    if path is None:
        yield None
        return
    with Objects(settings).reading(allowed_file(settings, path)) as local:
        yield local


def allowed_features(settings: Settings, features: str) -> str:
    if features.lower() in ("mpeg7", "sift"):
        return features
    if os.path.isabs(features):
        return allowed_file(settings, features)
    name = features.partition("@")[0]
    if not _HUB_NAME.fullmatch(features) or not any(fnmatch.fnmatchcase(name, one) for one in settings.server_models):
        raise UsageError(
            f"features is {features!r:.100}; give mpeg7, sift, a model that the setting server_models allows, "
            "or the full path of one in server_folders",
        )
    return features
