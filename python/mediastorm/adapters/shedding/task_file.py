"""The TOML file that names tasks and their sources."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from mediastorm import limits
from mediastorm.adapters.files.toml_keys import (
    SWITCH,
    TEXT,
    Rule,
    advise,
    check_keys,
    is_number,
    one_of,
    pop_tables,
    read_toml,
    seconds,
    whole,
)
from mediastorm.errors import UsageError
from mediastorm.methods.shedding.frames import FEATURES
from mediastorm.methods.shedding.model import Options


@dataclass(frozen=True)
class SourceSpec:
    cost: float = 1.0
    range: tuple[float, float] | None = None
    camera: str = ""


@dataclass(frozen=True)
class TaskSpec:
    label: str
    sources: list[str]
    classes: list[str | int | bool] | None = None
    cost_matrix: list[list[float]] | None = None


@dataclass(frozen=True)
class TaskFile:
    options: dict[str, Any]  # only those that were given
    sources: dict[str, SourceSpec]
    tasks: dict[str, TaskSpec]


def is_budget(value: object) -> bool:
    return value == "auto" or (is_number(value) and 0 <= value <= 1)


def _list_of(value: object, accept: Callable[[Any], bool], low: int, high: int) -> TypeGuard[list]:
    return isinstance(value, list) and low <= len(value) <= high and all(map(accept, value))


_POSITIVE: Rule = (lambda value: is_number(value) and value > 0, "a number above 0")
_OPTIONS: dict[str, Rule] = {
    "time": TEXT,
    "step": seconds(0.001),
    "dates": (lambda value: value in ("", "day-first", "month-first"), '"day-first" or "month-first"'),
    "bins": whole(2, limits.MAX_SHED_BINS),
    "samples": whole(2, 4096),
    "memory": whole(0, 10**6),
    "max_wait": whole(1, 10**9),
    "prune": SWITCH,
    "seed": whole(0, 2**32),
    "budget": (is_budget, 'a share from 0 to 1, or "auto"'),
    "ahead": SWITCH,
    "lateness": seconds(0.001),
    "max_delay": seconds(0.001),
}
_SOURCE: dict[str, Rule] = {
    "cost": _POSITIVE,
    "range": (lambda value: _list_of(value, is_number, 2, 2) and value[0] < value[1], "[LOW, HIGH]"),
    "camera": one_of(*FEATURES),
}
_TASK: dict[str, Rule] = {
    "label": TEXT,
    "sources": (
        lambda value: _list_of(value, TEXT[0], 1, limits.MAX_SHED_SOURCES_PER_TASK) and len(set(value)) == len(value),
        f"a list of 1 to {limits.MAX_SHED_SOURCES_PER_TASK} different column names, each in quotes",
    ),
    "classes": (
        lambda value: _list_of(value, lambda label: isinstance(label, str | int), 2, limits.MAX_SHED_CLASSES),
        f"a list of 2 to {limits.MAX_SHED_CLASSES} labels",
    ),
    "cost_matrix": (lambda value: isinstance(value, list), "a list of rows, such as [[0, 1], [5, 0]]"),
}
_PLACES = {"": _OPTIONS, "tasks": _TASK, "sources": _SOURCE}


def read_task_file(path: Path) -> TaskFile:
    document = read_toml(path)
    tasks = {
        name: _task(f"{path}, task {name}", name, keys) for name, keys in pop_tables(path, document, "tasks").items()
    }
    described = pop_tables(path, document, "sources")
    check_keys(str(path), document, _OPTIONS, _PLACES)
    if not tasks:
        raise UsageError(f'{path} has no tasks; add [tasks.NAME] with sources = ["COLUMN", ...]')
    sources = {name: SourceSpec() for task in tasks.values() for name in task.sources}
    if len(sources) > limits.MAX_SHED_SOURCES:
        raise UsageError(f"{path} has {len(sources)} sources; divide them into models of {limits.MAX_SHED_SOURCES}")
    for name, keys in described.items():
        if name not in sources:
            raise UsageError(f"{path}: no task uses the source {name!r}; {advise(name, sources)}")
        check_keys(f"{path}, source {name}", keys, _SOURCE, _PLACES)
        sources[name] = SourceSpec(**keys)
    return TaskFile(document, sources, tasks)


def checked_options(where: str, values: dict[str, Any], base: Options | None = None) -> Options:
    check_keys(where, values, _OPTIONS, _PLACES)
    return dataclasses.replace(base or Options(), **values)


def _task(where: str, name: str, keys: dict[str, Any]) -> TaskSpec:
    check_keys(where, keys, _TASK, _PLACES)
    if "sources" not in keys:
        raise UsageError(f'{where} has no sources; add sources = ["COLUMN", ...]')
    task = TaskSpec(**{"label": name, **keys})
    if task.label in task.sources:
        raise UsageError(f"{where}: {task.label!r} is both its label and a source; set label to the column of labels")
    if task.cost_matrix is not None:
        if not task.classes:
            raise UsageError(f"{where}: a cost_matrix needs classes = [...], to give the order of its rows and columns")
        size = len(task.classes)
        row_fits = lambda row: _list_of(row, lambda cost: is_number(cost) and cost >= 0, size, size)  # noqa: E731
        if not _list_of(task.cost_matrix, row_fits, size, size):
            raise UsageError(f"{where}: the cost_matrix must have {size} rows of {size} numbers, each 0 or more")
    return task
