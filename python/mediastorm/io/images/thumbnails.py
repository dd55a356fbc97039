"""Small JPEG copies, to show with hits."""

import cv2
import numpy as np
import simplejpeg

SIDE = 128
_QUALITY = 75


def thumbnail(rgb: np.ndarray) -> bytes:
    """A JPEG of a (rows, cols, 3) uint8 picture, at most SIDE pixels along its longer side."""
    scale = min(1, SIDE / max(rgb.shape[:2]))
    rows, cols = (max(1, round(length * scale)) for length in rgb.shape[:2])
    # Exact halving is several times faster than area averaging by any other factor, and leaves little to alias.
    while rgb.shape[0] >= 2 * rows and rgb.shape[1] >= 2 * cols:
        half_rows, half_cols = rgb.shape[0] // 2, rgb.shape[1] // 2
        rgb = cv2.resize(rgb[: 2 * half_rows, : 2 * half_cols], (half_cols, half_rows), interpolation=cv2.INTER_AREA)
    return simplejpeg.encode_jpeg(cv2.resize(rgb, (cols, rows)), _QUALITY, colorsubsampling="420")
