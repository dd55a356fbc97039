import cv2
import numpy as np


def resized(picture: np.ndarray, scale: float) -> np.ndarray:
    """With no pixel cut off, so that every place keeps its share of the sides."""
    rows, cols = (max(1, round(length * scale)) for length in picture.shape[:2])
    return cv2.resize(picture, (cols, rows), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
