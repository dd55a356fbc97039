"""A chain as JSON, with its large arrays in base64."""

import base64
import math
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mediastorm.adapters.chains.model import Chain, Own, Stage
from mediastorm.adapters.chains.stage_file import NAME, PIXELS, VECTOR, checked_options, is_point
from mediastorm.adapters.images.extractors import Description
from mediastorm.errors import InputError, UsageError
from mediastorm.methods.chains.classifier import Calibration, Classifier
from mediastorm.methods.chains.curves import Curve
from mediastorm.settings import Settings

_HEADER = {"format": "mediastorm filter model", "version": 1}


def chain_path(settings: Settings, name: str) -> Path:
    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r:.80} cannot name a filter; use 1 to 64 of a-z, 0-9, _ and -")
    return settings.home / "filter" / f"{name}.json"


def write_chain(chain: Chain, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_bytes(orjson.dumps(_HEADER | vars(chain), default=_packed))  # An infinite capacity becomes null.
    draft.replace(path)


def read_chain(path: Path) -> Chain:
    if not path.is_file():
        known = ", ".join(sorted(file.stem for file in path.parent.glob("*.json"))) or "none"
        raise UsageError(f"there is no filter {path} (this home has {known}); run `mediastorm filter train` first")
    try:
        return _chain(orjson.loads(path.read_bytes()))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a filter that this release reads: {reason}; train it again") from None


def _chain(document: dict[str, Any]) -> Chain:
    if (header := {key: document[key] for key in _HEADER}) != _HEADER:
        raise ValueError(f"it begins {header}")
    dim, shares = int(document["dim"]), _unpacked(document["shares"], -1)
    stages = tuple(_stage(entry, dim) for entry in document["stages"])
    kinds = _unpacked(document["kinds"], -1, len(stages)).astype(bool)
    return Chain(str(document["id"]), checked_options("options", document["options"]), stages, dim, kinds, shares)


def _stage(entry: dict[str, Any], dim: int) -> Stage:
    features, given = entry["features"], entry["scorer"]
    if features not in (VECTOR, PIXELS):
        features = Description.from_json(features)
        dim = features.dim * (2 if features.many else 1)
    scorer: Classifier | Own
    if "checksum" in given:
        scorer = Own(**given)
    else:
        mean, scale = _unpacked(given["mean"], dim), _unpacked(given["scale"], dim)
        landmarks = _unpacked(given["landmarks"], -1, dim)
        scorer = Classifier(mean, scale, landmarks, _unpacked(given["weights"], len(landmarks) or dim))
    capacity = tuple(math.inf if rate is None else float(rate) for rate in entry["capacity"])
    if not (is_point(entry["prior"]) and is_point(entry["start"]) and min(*capacity, entry["seconds"]) > 0):
        raise ValueError(f"the stage {entry['name']} has a number out of range")
    knots = len(_unpacked(entry["curve"]["log_odds"], -1))
    curve = Curve(**{key: _unpacked(text, knots).astype(float) for key, text in entry["curve"].items()})
    calibration = Calibration(**entry["calibration"])
    parts = {"features": features, "scorer": scorer, "curve": curve, "calibration": calibration, "capacity": capacity}
    return Stage(**entry | parts)


def _packed(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def _unpacked(text: str, *shape: int) -> np.ndarray:
    array = np.frombuffer(base64.b64decode(text, validate=True), "<f4").reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("it has a number that is not finite")
    return array
