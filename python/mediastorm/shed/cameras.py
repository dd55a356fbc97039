"""A camera's frame: decoding it is the cost that shedding saves."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from mediastorm.errors import InputError
from mediastorm.features.user_models import UserModel, load_user_model, raw_scores
from mediastorm.io.images.decoder import REDUCTION, decode
from mediastorm.io.images.formats import read_image_file
from mediastorm.shed.algorithm import frames
from mediastorm.shed.algorithm.model import Camera, Model

Measure = Callable[[np.ndarray], float]  # of RGB pixels. Raises InputError


def load_frame(path: str) -> bytes:
    return read_image_file(Path(path))


def read_pixels(data: bytes) -> np.ndarray:
    return decode(data, REDUCTION).rgb


def read_thumbnail(data: bytes) -> np.ndarray:
    return frames.thumbnail(read_pixels(data))


def measures(model: Model) -> dict[str, Measure]:
    """For each camera."""

    def built_in(camera: Camera) -> Measure:
        return lambda rgb: frames.measure(camera, frames.thumbnail(rgb))

    own = cache(own_measure)
    return {
        one.name: own(UserModel(**model.features[one.name])) if one.name in model.features else built_in(one.camera)
        for one in model.sources
        if one.camera
    }


def own_measure(feature: UserModel) -> Measure:
    score = load_user_model(feature, pixels=True)

    def measure(rgb: np.ndarray) -> float:
        scores, faults = raw_scores(score, [rgb])
        if faults:
            raise InputError(faults[0])
        return float(scores[0])

    return measure
