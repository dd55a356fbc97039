"""A model as JSON. Everything read is checked, because the compiled loops trust the shapes of their arrays."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mediastorm import limits
from mediastorm.runtime.model_files import ModelFiles
from mediastorm.shed.algorithm.frames import FEATURES, THUMBNAIL
from mediastorm.shed.algorithm.model import LEVELS, Camera, Model, ReadingSource, Task
from mediastorm.shed.task_file import checked_options

FILES = ModelFiles("shed", version=1)
model_path = FILES.path


def encode_model(model: Model) -> bytes:
    return orjson.dumps(FILES.header | vars(model), default=np.ndarray.tolist)


def fingerprint(model: Model) -> str:
    """Names what was trained. Models that differ only in their options have the same one."""
    return hashlib.sha256(orjson.dumps([model.sources, model.tasks], default=np.ndarray.tolist)).hexdigest()


def read_model(path: Path) -> Model:
    return decode_model(FILES.require(path).read_bytes(), str(path))


def write_model(model: Model, path: Path) -> None:
    FILES.write(path, encode_model(model))


def decode_model(data: bytes, where: str) -> Model:
    return FILES.decode(data, where, _model)


def _model(document: dict[str, Any]) -> Model:
    sources = {entry["name"]: _source(entry) for entry in document["sources"]}
    tasks = tuple(_task(entry, sources) for entry in document["tasks"])
    _require(bool(tasks), "it has no tasks")
    return Model(tuple(sources.values()), tasks, checked_options("options", document["options"]))


def _source(entry: dict[str, Any]) -> ReadingSource:
    bins = len(entry["levels"])
    _require(1 <= bins <= limits.MAX_SHED_BINS, f"a source has {bins} bins")
    camera = None
    if lens := entry["camera"]:
        _require(lens["feature"] in FEATURES, f"there is no feature {lens['feature']!r}")
        background = _array(lens["background"], THUMBNAIL) if lens["feature"] == "foreground" else None
        camera = Camera(lens["feature"], None if background is None else background.astype(np.uint8))
    return ReadingSource(
        name=str(entry["name"]),
        edges=_array(entry["edges"], (bins - 1,)),
        levels=_array(entry["levels"], (bins, LEVELS)),
        start=_positive(entry["start"], (bins,)),
        transitions=_positive(entry["transitions"], (bins, bins)),
        cost=float(_positive(entry["cost"], ())),
        camera=camera,
    )


def _task(entry: dict[str, Any], sources: dict[str, ReadingSource]) -> Task:
    count, names = len(entry["classes"]), tuple(entry["sources"])
    _require(1 <= count <= limits.MAX_SHED_CLASSES, f"a task has {count} classes")
    _require(1 <= len(names) <= limits.MAX_SHED_SOURCES_PER_TASK, f"a task has {len(names)} sources")
    tables = zip(names, entry["likelihoods"], strict=True)
    return Task(
        name=str(entry["name"]),
        classes=tuple(map(str, entry["classes"])),
        sources=names,
        prior=_positive(entry["prior"], (count,)),
        likelihoods=tuple(_positive(table, (sources[name].bins, count)) for name, table in tables),
        cost_matrix=_array(entry["cost_matrix"], (count, count)),
        label=str(entry["label"]),
    )


def _array(values: object, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(values, float)
    _require(array.shape == shape and bool(np.isfinite(array).all()), f"a table is not {shape} numbers")
    return array


def _positive(values: object, shape: tuple[int, ...]) -> np.ndarray:
    array = _array(values, shape)
    _require(bool((array > 0).all()), "a probability or a cost is not above zero")
    return array


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
