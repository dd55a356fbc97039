"""The TOML file that names tasks and their sources."""

import contextlib
import dataclasses
import difflib
import math
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from mediastorm import limits
from mediastorm.adapters.shedding.text import read_text
from mediastorm.errors import UsageError
from mediastorm.methods.shedding.frames import FEATURES
from mediastorm.methods.shedding.model import Options

_Rule = tuple[Callable[[Any], bool], str]

# What web pages and word processors put in place of spaces and quotes.
_PASTED = str.maketrans("\u00a0\u201c\u201d", ' ""')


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


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf


def is_budget(value: object) -> bool:
    return value == "auto" or (is_number(value) and 0 <= value <= 1)


def _whole(low: int, high: int) -> _Rule:
    return lambda value: type(value) is int and low <= value <= high, f"a whole number from {low} to {high}"


def _list_of(value: object, accept: Callable[[Any], bool], low: int, high: int) -> TypeGuard[list]:
    return isinstance(value, list) and low <= len(value) <= high and all(map(accept, value))


_TEXT: _Rule = (lambda value: isinstance(value, str), "text in quotes")
_SWITCH: _Rule = (lambda value: isinstance(value, bool), "true or false")
_POSITIVE: _Rule = (lambda value: is_number(value) and value > 0, "a number above 0")
_SECONDS: _Rule = (lambda value: is_number(value) and value >= 0.001, "a number of seconds, 0.001 or more")
_OPTIONS: dict[str, _Rule] = {
    "time": _TEXT,
    "step": _SECONDS,
    "dates": (lambda value: value in ("", "day-first", "month-first"), '"day-first" or "month-first"'),
    "bins": _whole(2, limits.MAX_SHED_BINS),
    "samples": _whole(2, 4096),
    "memory": _whole(0, 10**6),
    "max_wait": _whole(1, 10**9),
    "prune": _SWITCH,
    "seed": _whole(0, 2**32),
    "budget": (is_budget, 'a share from 0 to 1, or "auto"'),
    "ahead": _SWITCH,
    "lateness": _SECONDS,
    "max_delay": _SECONDS,
}
_SOURCE: dict[str, _Rule] = {
    "cost": _POSITIVE,
    "range": (lambda value: _list_of(value, is_number, 2, 2) and value[0] < value[1], "[LOW, HIGH]"),
    "camera": (lambda value: value in FEATURES, "one of " + ", ".join(f'"{name}"' for name in FEATURES)),
}
_TASK: dict[str, _Rule] = {
    "label": _TEXT,
    "sources": (
        lambda value: _list_of(value, _TEXT[0], 1, limits.MAX_SHED_SOURCES_PER_TASK) and len(set(value)) == len(value),
        f"a list of 1 to {limits.MAX_SHED_SOURCES_PER_TASK} different column names, each in quotes",
    ),
    "classes": (
        lambda value: _list_of(value, lambda label: isinstance(label, str | int), 2, limits.MAX_SHED_CLASSES),
        f"a list of 2 to {limits.MAX_SHED_CLASSES} labels",
    ),
    "cost_matrix": (lambda value: isinstance(value, list), "a list of rows, such as [[0, 1], [5, 0]]"),
}


def read_task_file(path: Path) -> TaskFile:
    document = _parse(path)
    tasks = {name: _task(f"{path}, task {name}", name, keys) for name, keys in _tables(path, document, "tasks").items()}
    described = _tables(path, document, "sources")
    _check(str(path), document, _OPTIONS, also=("tasks", "sources"))
    if not tasks:
        raise UsageError(f'{path} has no tasks; add [tasks.NAME] with sources = ["COLUMN", ...]')
    sources = {name: SourceSpec() for task in tasks.values() for name in task.sources}
    if len(sources) > limits.MAX_SHED_SOURCES:
        raise UsageError(f"{path} has {len(sources)} sources; divide them into models of {limits.MAX_SHED_SOURCES}")
    for name, keys in described.items():
        if name not in sources:
            raise UsageError(f"{path}: no task uses the source {name!r}; {advise(name, sources)}")
        _check(f"{path}, source {name}", keys, _SOURCE)
        sources[name] = SourceSpec(**keys)
    return TaskFile(document, sources, tasks)


def checked_options(where: str, values: dict[str, Any], base: Options | None = None) -> Options:
    _check(where, values, _OPTIONS)
    return dataclasses.replace(base or Options(), **values)


def advise(word: str, known: Iterable[str]) -> str:
    names = list(known)
    if near := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {near[0]!r}?"
    return f"choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(text.translate(_PASTED))
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _tables(path: Path, document: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    tables = document.pop(key, {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError(f"{path}: give each of the {key} a heading of its own, [{key}.NAME]")
    return tables


def _task(where: str, name: str, keys: dict[str, Any]) -> TaskSpec:
    _check(where, keys, _TASK)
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


def _check(where: str, values: dict[str, Any], rules: dict[str, _Rule], also: tuple[str, ...] = ()) -> None:
    for key, value in values.items():
        if key not in rules:
            advice = "move it above the first heading" if key in _OPTIONS else advise(key, [*rules, *also])
            raise UsageError(f"{where}: there is no key {key!r} here; {advice}")
        accept, wanted = rules[key]
        if not accept(value):
            quoted = ", without quotes" if isinstance(value, str) and value[:1].isdigit() else ""
            raise UsageError(f"{where}: {key} is {value!r:.200}; it must be {wanted}{quoted}")
