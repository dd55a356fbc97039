"""A camera's frame: decoding it is the cost that shedding saves."""

from pathlib import Path

import numpy as np

from mediastorm.io.images.decoder import REDUCTION, decode
from mediastorm.io.images.formats import read_image_file
from mediastorm.shed.algorithm import frames


def load_frame(path: str) -> bytes:
    return read_image_file(Path(path))


def read_thumbnail(data: bytes) -> np.ndarray:
    return frames.thumbnail(decode(data, REDUCTION).rgb)
