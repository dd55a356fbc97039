"""A model as JSON. Everything read is checked, because the compiled loops trust the shapes of their arrays."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import orjson

from mediastorm.features.user_models import UserModel
from mediastorm.limits import MAX_SHED_BINS
from mediastorm.runtime.model_files import ModelFiles
from mediastorm.shed.algorithm.frames import THUMBNAIL
from mediastorm.shed.algorithm.model import LEVELS, OWN_FEATURE, Model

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
    model = msgspec.convert(document, Model, dec_hook=lambda _, values: np.array(values))
    bins = {source.name: source.bins for source in model.sources}
    if len(bins) < len(model.sources) or max(bins.values()) > MAX_SHED_BINS:
        raise ValueError(f"a source is there twice, or has more than {MAX_SHED_BINS} bins")
    for source in model.sources:
        _check(source.edges, (source.bins - 1,))
        _check(source.levels, (source.bins, LEVELS))
        _check(source.start, (source.bins,), above=0)
        _check(source.transitions, (source.bins, source.bins), above=0)
        if source.camera and source.camera.feature == "foreground":
            _check(np.asarray(source.camera.background), THUMBNAIL)
        if bool(source.camera and source.camera.feature == OWN_FEATURE) != (source.name in model.features):
            raise ValueError(f"the camera {source.name} has no feature, or two")
    for fields in (*model.classifiers.values(), *model.features.values()):
        UserModel(**fields)
    for task in model.tasks:
        classes = len(task.classes)
        _check(task.prior, (classes,), above=0)
        _check(task.cost_matrix, (classes, classes))
        for name, table in zip(task.sources, task.likelihoods, strict=True):
            _check(table, (bins[name], classes), above=0)
    return model


def _check(table: np.ndarray, shape: tuple[int, ...], above: float = -np.inf) -> None:
    if table.shape != shape or not (table > above).all():
        raise ValueError(f"a table is not {shape} numbers above {above}")
