"""From a task file and a table to a model."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mediastorm.errors import InputError
from mediastorm.features.user_models import UserModel, load_user_model, user_model
from mediastorm.io.files import cells
from mediastorm.limits import MAX_SHED_CLASSES
from mediastorm.shed.algorithm import frames
from mediastorm.shed.algorithm.model import (
    BUILT_IN_FEATURES,
    OWN_FEATURE,
    Camera,
    Model,
    ReadingSource,
    ShedOptions,
    Task,
)
from mediastorm.shed.algorithm.training import fit_source, fit_task
from mediastorm.shed.cameras import load_frame, own_measure, read_pixels, read_thumbnail
from mediastorm.shed.classifiers import probabilities
from mediastorm.shed.table import ReadingsTable, class_numbers, label_key
from mediastorm.shed.task_file import SourceSpec, TaskFile, TaskSpec

_BUILT_IN = ("", *BUILT_IN_FEATURES)


def fit_model(tasks: TaskFile, path: Path, encoding: str | None = None) -> tuple[Model, ReadingsTable]:
    options = ShedOptions(**tasks.options)
    table = ReadingsTable(path, {name: bool(spec.camera) for name, spec in tasks.sources.items()}, options, encoding)
    options = dataclasses.replace(options, step=float(tasks.options.get("step") or table.usual_step()))
    table.align(options)
    if not (np.diff(table.steps) == 1).any():
        raise InputError(f"{path} has no two rows one step of {options.step:g} s apart; add rows, or change step")
    features = {name: _own(spec.camera) for name, spec in tasks.sources.items() if spec.camera not in _BUILT_IN}
    own = {
        name: user_model(one.onnx, one.function, False) for name, one in tasks.tasks.items() if one.onnx or one.function
    }
    fitted = {name: _source(table, name, spec, options, features.get(name)) for name, spec in tasks.sources.items()}
    classifiers = tuple(_task(table, name, spec, fitted, own.get(name)) for name, spec in tasks.tasks.items())
    named = ({name: vars(one) for name, one in models.items()} for models in (own, features))
    return Model(tuple(source for source, _ in fitted.values()), classifiers, options, *named), table


def _own(camera: str) -> UserModel:
    return user_model(*((camera, "") if camera.lower().endswith(".onnx") else ("", camera)), True)


def _source(
    table: ReadingsTable, name: str, spec: SourceSpec, options: ShedOptions, feature: UserModel | None
) -> tuple[ReadingSource, np.ndarray]:
    readings, camera = table.readings(name), None
    if feature:
        measure = own_measure(feature)
        camera, readings = Camera(OWN_FEATURE), _of_frames(table, readings, lambda data: measure(read_pixels(data)))
    elif spec.camera:
        camera, readings = _measure(table, spec.camera, readings)
    values = np.array(readings, float)
    if np.isnan(values).all():
        cause = f" ({table.refusals[-1]})" if table.refusals else ""
        advice = "check the paths of its frames" if spec.camera else "if it holds paths of frames, declare it a camera"
        raise InputError(f"{table.path} has no usable reading of {name!r}{cause}; {advice}")
    return fit_source(name, values, table.steps, options.bins, cost=spec.cost, span=spec.range, camera=camera), values


def _of_frames(table: ReadingsTable, paths: Sequence[str | None], read: Callable[[bytes], Any]) -> list[Any]:
    found: list[Any] = [None] * len(paths)
    for slot, path in enumerate(paths):
        try:
            found[slot] = read(load_frame(path)) if path else None
        except InputError as error:
            table.note("unreadable", f"{path}: {error}")
    return found


def _measure(
    table: ReadingsTable, feature: str, paths: Sequence[str | None]
) -> tuple[Camera | None, list[float | None]]:
    thumbnails = _of_frames(table, paths, read_thumbnail)
    if not (readable := [one for one in thumbnails if one is not None]):
        return None, [None]
    camera = frames.fit_camera(feature, readable)
    return camera, [None if one is None else frames.measure(camera, one) for one in thumbnails]


def _task(
    table: ReadingsTable,
    name: str,
    spec: TaskSpec,
    fitted: dict[str, tuple[ReadingSource, np.ndarray]],
    own: UserModel | None,
) -> Task:
    sources, columns = zip(*(fitted[source] for source in spec.sources), strict=True)
    values, cost_matrix = np.column_stack(columns), None if spec.cost_matrix is None else np.array(spec.cost_matrix)
    classes, numbers = _decided(name, spec, own, values) if own else _labelled(table, name, spec)
    return dataclasses.replace(fit_task(name, classes, numbers, sources, values, cost_matrix), label=spec.label)


def _decided(name: str, spec: TaskSpec, own: UserModel, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The user's classifier labels the rows, so that the tables learn which sources matter to it."""
    numbers, whole = np.full(len(values), -1), np.isfinite(values).all(axis=1)
    if not whole.any():
        raise InputError(f"task {name}: no row has a reading of all its sources; add some")
    try:
        numbers[whole] = probabilities(load_user_model(own, False), len(spec.classes), values[whole]).argmax(axis=1)
    except InputError as error:
        raise InputError(f"task {name}: {error}") from None
    return [*map(_spelled, spec.classes)], numbers


def _labelled(table: ReadingsTable, name: str, spec: TaskSpec) -> tuple[list[str], np.ndarray]:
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
    if (numbers < 0).all():
        raise InputError(f"{where} has no labels; fill some in")
    return classes, numbers


def _classes(labels: Sequence[str | None]) -> list[str]:
    """Each class in its commonest spelling."""
    spellings: dict[str, str] = {}
    for label, _ in collections.Counter(filter(None, labels)).most_common():
        key = label_key(label)
        spellings.setdefault(key, key if cells.is_number(label) or key in ("true", "false") else label)
    return [spellings[key] for key in sorted(spellings)]


def _spelled(label: str | int | bool) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)
