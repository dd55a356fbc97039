"""What is stored of a photo so that its copies are found: a grey picture and its points, in 15 KB at most."""

from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg

from mediastorm.features.keypoints.scaling import resized

POINT = np.dtype([("signature", "<u8"), ("place", "<u4")])  # x and y in 10 bits each, then size and angle in 6
MOST_POINTS = 200
LONGEST_SIDE = 1024

_PICTURE_PIXELS, _PICTURE_BYTES = 110_000, 12_000
_QUALITIES = (70, 55, 40, 28, 18, 10, 5, 1)
_DETECTED_PIXELS = 80_000
_SMALLEST, _STEPS_AN_OCTAVE = 2**-10, 8


class Reference(NamedTuple):
    picture: bytes  # a JPEG
    keypoints: bytes  # of the type POINT


def reference_of(rgb: np.ndarray) -> Reference:
    from mediastorm.features.keypoints.detection import detect  # Numba is slow to import
    from mediastorm.features.keypoints.signatures import signatures

    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    grey = resized(grey, min(1, (_PICTURE_PIXELS / grey.size) ** 0.5, LONGEST_SIDE / max(grey.shape)))
    for quality in _QUALITIES:
        if len(picture := simplejpeg.encode_jpeg(grey[..., None], quality, "GRAY")) <= _PICTURE_BYTES:
            break
    found = detect(grey, _DETECTED_PIXELS, MOST_POINTS)
    x, y, size, angle = found.places.T
    points = np.empty(len(x), POINT)
    scaled = np.rint([x * 1023, y * 1023, np.log2(size / _SMALLEST) * _STEPS_AN_OCTAVE]).clip(0, [[1023], [1023], [63]])
    points["place"] = [2**22, 2**12, 2**6] @ scaled + np.rint(angle * 32 / np.pi) % 64
    points["signature"] = signatures(found.values)
    return Reference(picture, points.tobytes())


def places_in(packed: np.ndarray) -> np.ndarray:
    """(n,) -> (n, 4), as `Keypoints` has them."""
    places = np.empty((len(packed), 4), np.float32)
    places[:, 0], places[:, 1] = (packed >> 22) / 1023, (packed >> 12 & 1023) / 1023
    places[:, 2] = (_SMALLEST * 2 ** (np.arange(64) / _STEPS_AN_OCTAVE))[packed >> 6 & 63]
    places[:, 3] = (packed & 63) * (np.pi / 32)
    return places
