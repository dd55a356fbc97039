"""A gesture's template as a JSON file."""

from pathlib import Path

import numpy as np
import orjson

from mediastorm.errors import InputError
from mediastorm.recognize.algorithm.gestures import LONGEST_SECONDS, Gesture
from mediastorm.toml_schema import read_text

_HEADER = {"format": "mediastorm gesture", "version": 1}
_STEPS = 127  # movement, from -1 to 1, is kept in whole steps


def write_gesture(gesture: Gesture, path: Path) -> None:
    volume = np.rint(gesture.volume * _STEPS).astype(int).tolist()
    path.write_bytes(orjson.dumps(_HEADER | {"name": gesture.name, "seconds": gesture.seconds, "volume": volume}))


def read_gesture(path: Path) -> Gesture:
    try:
        found = orjson.loads(read_text(path))
        if (header := {key: found[key] for key in _HEADER}) != _HEADER:
            raise ValueError(f"it begins {header}")
        gesture = Gesture(str(found["name"]), np.array(found["volume"], np.float32) / _STEPS, float(found["seconds"]))
        volume = gesture.volume
        if volume.ndim != 4 or volume.shape[3] != 2 or not 0 < np.abs(volume).max() <= 1:
            raise ValueError("its volume is damaged")
        if not 0 < gesture.seconds <= LONGEST_SECONDS:
            raise ValueError(f"it lasts {gesture.seconds} s")
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a gesture that this release reads ({error}); cut one with `mediastorm video gesture`"
        ) from None
    return gesture
