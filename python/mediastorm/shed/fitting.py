"""From a task file and a table to a model."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mediastorm.errors import InputError
from mediastorm.io.files import cells
from mediastorm.limits import MAX_SHED_CLASSES
from mediastorm.shed.algorithm import frames
from mediastorm.shed.algorithm.model import Camera, Model, ReadingSource, ShedOptions, Task
from mediastorm.shed.algorithm.training import fit_source, fit_task
from mediastorm.shed.cameras import load_frame, read_thumbnail
from mediastorm.shed.table import ReadingsTable, class_numbers, label_key
from mediastorm.shed.task_file import SourceSpec, TaskFile, TaskSpec


def fit_model(tasks: TaskFile, path: Path, encoding: str | None = None) -> tuple[Model, ReadingsTable]:
    options = ShedOptions(**tasks.options)
    table = ReadingsTable(path, {name: bool(spec.camera) for name, spec in tasks.sources.items()}, options, encoding)
    options = dataclasses.replace(options, step=float(tasks.options.get("step") or table.usual_step()))
    table.align(options)
    if not (np.diff(table.steps) == 1).any():
        raise InputError(f"{path} has no two rows one step of {options.step:g} s apart; add rows, or change step")
    fitted = {name: _source(table, name, spec, options) for name, spec in tasks.sources.items()}
    classifiers = tuple(_task(table, name, spec, fitted) for name, spec in tasks.tasks.items())
    return Model(tuple(source for source, _ in fitted.values()), classifiers, options), table


def _source(
    table: ReadingsTable, name: str, spec: SourceSpec, options: ShedOptions
) -> tuple[ReadingSource, np.ndarray]:
    readings, camera = table.readings(name), None
    if spec.camera:
        camera, readings = _measure(table, spec.camera, readings)
    values = np.array(readings, float)
    if np.isnan(values).all():
        cause = f" ({table.refusals[-1]})" if table.refusals else ""
        advice = "check the paths of its frames" if spec.camera else "if it holds paths of frames, declare it a camera"
        raise InputError(f"{table.path} has no usable reading of {name!r}{cause}; {advice}")
    return fit_source(name, values, table.steps, options.bins, cost=spec.cost, span=spec.range, camera=camera), values


def _measure(
    table: ReadingsTable, feature: str, paths: Sequence[str | None]
) -> tuple[Camera | None, list[float | None]]:
    thumbnails = {}
    for slot, path in enumerate(paths):
        try:
            if path:
                thumbnails[slot] = read_thumbnail(load_frame(path))
        except InputError as error:
            table.note("unreadable", f"{path}: {error}")
    if not thumbnails:
        return None, [None]
    camera = frames.fit_camera(feature, list(thumbnails.values()))
    return camera, [frames.measure(camera, thumbnails[at]) if at in thumbnails else None for at in range(len(paths))]


def _task(table: ReadingsTable, name: str, spec: TaskSpec, fitted: dict[str, tuple[ReadingSource, np.ndarray]]) -> Task:
    where = f"{table.path}, column {spec.label}"
    labels = table.labels(spec.label)
    classes = [_spelled(each) for each in spec.classes] if spec.classes else _classes(labels)
    numbers = class_numbers(labels, classes)
    if len(classes) > MAX_SHED_CLASSES:
        raise InputError(
            f"{where} has {len(classes)} labels, and the limit is {MAX_SHED_CLASSES}; is it a measurement?"
        )
    if (numbers == -2).any():
        raise InputError(f"{where} has {labels[numbers.argmin()]!r}, which is not among the classes of {name}; add it")
    if len(set(numbers[numbers >= 0])) < 2:
        raise InputError(f"{where} has fewer than two different labels; train on rows that show each class")
    sources, columns = zip(*(fitted[source] for source in spec.sources), strict=True)
    cost_matrix = None if spec.cost_matrix is None else np.array(spec.cost_matrix)
    task = fit_task(name, classes, numbers, sources, np.column_stack(columns), cost_matrix)
    return dataclasses.replace(task, label=spec.label)


def _classes(labels: Sequence[str | None]) -> list[str]:
    """Each class in its commonest spelling."""
    spellings: dict[str, str] = {}
    for label, _ in collections.Counter(filter(None, labels)).most_common():
        key = label_key(label)
        spellings.setdefault(key, key if cells.is_number(label) or key in ("true", "false") else label)
    return [spellings[key] for key in sorted(spellings)]


def _spelled(label: str | int | bool) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)
