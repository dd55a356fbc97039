"""A chain as JSON, with its large arrays in base64."""

import base64
import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import orjson

from mediastorm.features.extractors import Description
from mediastorm.features.user_models import UserModel
from mediastorm.filter.algorithm.classifier import Calibration, Classifier
from mediastorm.filter.algorithm.curves import Curve
from mediastorm.filter.algorithm.learners import Bounds
from mediastorm.filter.algorithm.planner import PLANNED
from mediastorm.filter.algorithm.trellis import Links
from mediastorm.filter.model import Chain, ChainStage
from mediastorm.filter.stage_file import PIXELS, VECTOR, Label, checked_options, is_point
from mediastorm.runtime.model_files import ModelFiles

FILES = ModelFiles("filter", version=1)
chain_path = FILES.path


def write_chain(chain: Chain, path: Path) -> None:
    FILES.write(path, orjson.dumps(FILES.header | vars(chain), default=_packed))  # An infinite capacity becomes null.


def read_chain(path: Path) -> Chain:
    return FILES.decode(FILES.require(path).read_bytes(), str(path), _chain)


def _chain(document: dict[str, Any]) -> Chain:
    dim, shares = int(document["dim"]), _unpacked(document["shares"], -1)
    stages = tuple(_stage(entry, dim) for entry in document["stages"])
    kinds = _unpacked(document["kinds"], -1, len(stages)).astype(bool)
    options = document["options"]
    if "overflow" not in options and options["learner"] == "probit":  # the default of the release that wrote it
        options["learner"] = PLANNED
    return Chain(str(document["id"]), checked_options("options", options), stages, dim, kinds, shares)


def _stage(entry: dict[str, Any], dim: int) -> ChainStage:
    features, given = entry["features"], entry["scorer"]
    if features not in (VECTOR, PIXELS):
        features = Description.from_json(features)
        dim = features.dim * (2 if features.many else 1)
    scorer: Classifier | UserModel
    if "checksum" in given:
        scorer = UserModel(**given)
    else:
        mean, scale = _unpacked(given["mean"], dim), _unpacked(given["scale"], dim)
        landmarks = _unpacked(given["landmarks"], -1, dim)
        heads = [given["weights"]] + ([given["onward"]] if entry.get("onward") else [])
        scorer = Classifier(mean, scale, landmarks, *(_unpacked(head, len(landmarks) or dim) for head in heads))
    capacity = tuple(math.inf if rate is None else float(rate) for rate in entry["capacity"])
    if not (is_point(entry["prior"]) and is_point(entry["start"]) and min(*capacity, entry["seconds"]) > 0):
        raise ValueError(f"the stage {entry['name']} has a number out of range")
    knots = len(_unpacked(entry["curve"]["log_odds"], -1))
    curve = Curve(**{key: _unpacked(text, knots).astype(float) for key, text in entry["curve"].items()})
    calibration = Calibration(**entry["calibration"])
    parts = {"features": features, "scorer": scorer, "curve": curve, "calibration": calibration, "capacity": capacity}
    typed = {"bounds": Bounds, "links": Links, "label": Label | None, "usual": tuple[float, float] | None}
    typed["onward"] = Calibration | None
    given = {key: msgspec.convert(entry[key], kind) for key, kind in typed.items() if key in entry}
    return ChainStage(**entry | parts | given)


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def _unpacked(text: str, *shape: int) -> np.ndarray:
    array = np.frombuffer(base64.b64decode(text, validate=True), "<f4").reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("it has a number that is not finite")
    return array
