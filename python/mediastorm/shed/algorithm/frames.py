"""The number that a camera's frame is reduced to."""

from collections.abc import Sequence

import cv2
import numpy as np

from mediastorm.shed.algorithm.model import Camera

THUMBNAIL = (48, 64)

_CHANGED = 25  # grey levels


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    """(rows, cols, 3) uint8 -> THUMBNAIL uint8 grey."""
    return cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), THUMBNAIL[::-1], interpolation=cv2.INTER_AREA)


def fit_camera(feature: str, thumbnails: Sequence[np.ndarray]) -> Camera:
    """The background is the median of the training frames: what a fixed camera sees most of the time."""
    return Camera(feature, np.median(thumbnails, axis=0).astype(np.uint8) if feature == "foreground" else None)


def measure(camera: Camera, small: np.ndarray) -> float:
    """The camera's feature of a thumbnail, from 0 to 1."""
    if camera.feature == "brightness":
        return float(small.mean()) / 255
    if camera.feature == "edges":
        return float(np.mean(cv2.Canny(small, 2 * _CHANGED, 4 * _CHANGED) > 0))
    assert camera.background is not None
    difference = small.astype(np.int16) - camera.background
    # Taking out the median keeps a change of exposure from looking like an object.
    return float(np.mean(np.abs(difference - np.median(difference)) > _CHANGED))
