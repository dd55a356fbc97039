"""What import-linter cannot hold: the names of classes, and the import paths that the manual shows."""

import ast
import collections
import pkgutil
import tomllib
from pathlib import Path

import pytest

import mediastorm
from mediastorm.runtime.registry import JOBS


def test_no_two_classes_share_a_name():
    package, files = Path(mediastorm.__file__).parent, collections.defaultdict(list)
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(str(path.relative_to(package)))
    assert "Home" in files
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


def test_every_folder_has_a_layer_or_is_a_jobs():
    contracts = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["tool"]["importlinter"]
    layered = {name for layer in contracts["contracts"][0]["layers"] for name in layer.split(" | ")}
    of_jobs = {job.package.removeprefix("mediastorm.") for job in JOBS.values()}
    assert {module.name for module in pkgutil.iter_modules(mediastorm.__path__)} - layered - of_jobs == set()


@pytest.mark.parametrize(
    "path",
    [
        "api.duplicates:groups",
        "api.filter:Run",
        "api.pivots:build",
        "api.pivots:describe",
        "api.shed:Run",
        "methods.mpeg7:all_distances",
        "methods.mpeg7:describe",
        "settings:Settings.load",
    ],
)
def test_a_documented_name_can_be_imported(path):
    assert callable(pkgutil.resolve_name(f"mediastorm.{path}"))
