"""What mediastorm needs of a Python environment, and the command that installs it."""

import importlib.metadata
import shlex
from collections.abc import Iterable

from packaging.requirements import Requirement

MODEL_EXTRAS = ("onnx", "timm", "transformers")


def requirements(extra: str = "") -> list[str]:
    """Those of a plain install, or those that an extra adds."""
    found = []
    for requirement in map(Requirement, importlib.metadata.requires("mediastorm") or ()):
        marker, requirement.marker = requirement.marker, None
        plain = not marker or marker.evaluate({"extra": ""})
        if (marker and not plain and marker.evaluate({"extra": extra})) if extra else plain:
            found.append(str(requirement))
    return found


def unmet(wanted: Iterable[str]) -> list[str]:
    """Those that this environment lacks, or has in another version."""
    return [text for text in wanted if not _is_met(Requirement(text))]


def install_command(wanted: Iterable[str]) -> str:
    """It names the libraries, not `mediastorm[extra]`, which pip could look for in a package index."""
    return shlex.join(["pip", "install", *wanted])


def _is_met(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False
