"""The TOML file that names tasks and their sources."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_SHED_CLASSES, MAX_SHED_SOURCES, MAX_SHED_SOURCES_PER_TASK
from mediastorm.shed.algorithm.model import CameraFeature, ShedOptions
from mediastorm.toml_schema import Finite, Positive, Text, advise, at_least, check_keys, pop_tables, read_toml

_Cost = Annotated[float, at_least(0)]


def _list_of(low: int, high: int, what: str) -> Meta:
    return Meta(min_length=low, max_length=high, description=f"a list of {low} to {high} {what}")


@dataclass(frozen=True)
class SourceSpec:
    cost: Positive = 1.0
    range: Annotated[tuple[Finite, Finite] | None, Meta(description="[LOW, HIGH]")] = None
    camera: CameraFeature = ""


@dataclass(frozen=True)
class TaskSpec:
    label: Text
    sources: Annotated[tuple[str, ...], _list_of(1, MAX_SHED_SOURCES_PER_TASK, "column names, each in quotes")] = ()
    classes: Annotated[tuple[str | int | bool, ...], _list_of(2, MAX_SHED_CLASSES, "labels")] = ()
    cost_matrix: Annotated[list[list[_Cost]] | None, Meta(description="rows of costs like [[0, 1], [5, 0]]")] = None


@dataclass(frozen=True)
class TaskFile:
    options: dict[str, Any]  # only those that were given
    sources: dict[str, SourceSpec]
    tasks: dict[str, TaskSpec]


def read_task_file(path: Path) -> TaskFile:
    document = read_toml(path)
    given, described = pop_tables(path, document, "tasks"), pop_tables(path, document, "sources")
    options = check_keys(path, document, ShedOptions, tasks=TaskSpec, sources=SourceSpec)
    if not (tasks := {name: _task(f"{path}, task {name}", {"label": name} | keys) for name, keys in given.items()}):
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
        if (span := sources[name].range) and span[0] >= span[1]:
            raise UsageError(f"{path}, source {name}: range is {list(span)}; it must be [LOW, HIGH]")
    return TaskFile(options, sources, tasks)


def checked_options(where: str, values: dict[str, Any], base: ShedOptions | None = None) -> ShedOptions:
    return dataclasses.replace(base or ShedOptions(), **check_keys(where, values, ShedOptions))


def _task(where: str, keys: dict[str, Any]) -> TaskSpec:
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
    return task
