"""The TOML file that names tasks and their sources."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from mediastorm.errors import UsageError
from mediastorm.features.user_models import located
from mediastorm.limits import MAX_SHED_CLASSES, MAX_SHED_SOURCES, MAX_SHED_SOURCES_PER_TASK
from mediastorm.shed.algorithm.model import BUILT_IN_FEATURES, ShedOptions
from mediastorm.toml_schema import Finite, Positive, Text, advise, at_least, check_keys, pop_tables, read_toml

_Cost = Annotated[float, at_least(0)]
_CAMERA = Meta(
    pattern=rf"^({'|'.join(BUILT_IN_FEATURES)})\Z|:|\.(?i:onnx)\Z",
    description='"foreground", "brightness", "edges", or your own "FILE.py:NAME" or "FILE.onnx"',
)


def _list_of(low: int, high: int, what: str) -> Meta:
    return Meta(min_length=low, max_length=high, description=f"a list of {low} to {high} {what}")


@dataclass(frozen=True)
class SourceSpec:
    cost: Positive = 1.0
    range: Annotated[tuple[Finite, Finite] | None, Meta(description="[LOW, HIGH]")] = None
    camera: Annotated[str, _CAMERA] = ""


@dataclass(frozen=True)
class TaskSpec:
    label: Text
    sources: Annotated[tuple[str, ...], _list_of(1, MAX_SHED_SOURCES_PER_TASK, "column names, each in quotes")] = ()
    classes: Annotated[tuple[str | int | bool, ...], _list_of(2, MAX_SHED_CLASSES, "labels")] = ()
    cost_matrix: Annotated[list[list[_Cost]] | None, Meta(description="rows of costs like [[0, 1], [5, 0]]")] = None
    onnx: Text = ""
    function: Annotated[str, Meta(pattern=":", description='"FILE.py:NAME" or "MODULE:NAME"')] = ""


@dataclass(frozen=True)
class TaskFile:
    options: dict[str, Any]  # only those that were given
    sources: dict[str, SourceSpec]
    tasks: dict[str, TaskSpec]


def read_task_file(path: Path) -> TaskFile:
    document = read_toml(path)
    given, described = pop_tables(path, document, "tasks"), pop_tables(path, document, "sources")
    options = check_keys(path, document, ShedOptions, tasks=TaskSpec, sources=SourceSpec)
    if not (
        tasks := {name: _task(f"{path}, task {name}", {"label": name} | keys, path) for name, keys in given.items()}
    ):
        raise UsageError(f'{path} has no tasks; add [tasks.NAME] with sources = ["COLUMN", ...]')
    sources = {name: SourceSpec() for task in tasks.values() for name in task.sources}
    if len(sources) > MAX_SHED_SOURCES:
        raise UsageError(f"{path} has {len(sources)} sources; divide them into models of {MAX_SHED_SOURCES}")
    for name, keys in described.items():
        if name not in sources:
            raise UsageError(f"{path}: no task uses the source {name!r}; {advise(name, sources)}")
        sources[name] = SourceSpec(
            **check_keys(f"{path}, source {name}", keys, SourceSpec, top=ShedOptions, tasks=TaskSpec)
        )
        if sources[name].camera not in ("", *BUILT_IN_FEATURES):
            sources[name] = dataclasses.replace(sources[name], camera=located(sources[name].camera, path.parent))
        if (span := sources[name].range) and span[0] >= span[1]:
            raise UsageError(f"{path}, source {name}: range is {list(span)}; it must be [LOW, HIGH]")
    return TaskFile(options, sources, tasks)


def checked_options(where: str, values: dict[str, Any], base: ShedOptions | None = None) -> ShedOptions:
    return dataclasses.replace(base or ShedOptions(), **check_keys(where, values, ShedOptions))


def _task(where: str, keys: dict[str, Any], path: Path) -> TaskSpec:
    task = TaskSpec(**check_keys(where, keys, TaskSpec, top=ShedOptions, sources=SourceSpec))
    if not 0 < len(task.sources) == len(set(task.sources)):
        raise UsageError(f'{where} needs sources = ["COLUMN", ...], with no column twice')
    if task.label in task.sources:
        raise UsageError(f"{where}: {task.label!r} is both its label and a source; set label to the column of labels")
    if task.cost_matrix is not None:
        if not (size := len(task.classes)):
            raise UsageError(f"{where}: a cost_matrix needs classes = [...], to give the order of its rows and columns")
        if [len(row) for row in task.cost_matrix] != [size] * size:
            raise UsageError(f"{where}: the cost_matrix must have {size} rows of {size} numbers")
    if task.onnx and task.function:
        raise UsageError(f"{where} has both onnx and function; take one out")
    if (task.onnx or task.function) and not task.classes:
        raise UsageError(f"{where}: your own classifier needs classes = [...], to give the order of its outputs")
    return dataclasses.replace(task, onnx=located(task.onnx, path.parent), function=located(task.function, path.parent))
