"""Lay an object's thumbnail over a frame, slide it until their detail lines up, and say how much of it does."""

from typing import Any

import cv2
import numpy as np

from mediastorm.recognize.algorithm.geometry import corners, fit, project

_ROUNDS = 5
_PATCH = 13
_GRID = 7
_FLAT = 3.0  # grey levels of local contrast, below which a patch is mostly noise
_ALIKE = 0.7  # the correlation at which two patches count as the same
_TRACKED_ALIKE = 0.55
_TOLERANCE = 1.2  # pixels of the thumbnail
_TRACKING = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.05
_FEWEST_PATCHES = 5
_HOPELESS = 0.02, 0.08  # the share alike before the first round, and after it


class Pyramid:
    """A grey frame, halved as often as is asked."""

    def __init__(self, grey: np.ndarray) -> None:
        self._levels = [grey]

    def view(self, transform: np.ndarray, size: tuple[int, int], scale: float) -> np.ndarray:
        """The part of the frame to which `transform` maps a picture of this size, `scale` times smaller."""
        level = max(0, int(np.log2(scale)))
        while len(self._levels) <= level:
            self._levels.append(cv2.pyrDown(self._levels[-1]))
        to_level, flags = np.diag([0.5**level, 0.5**level, 1]) @ transform, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(self._levels[level], to_level, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def align(thumbnail: np.ndarray, frame: Pyramid, transform: np.ndarray) -> tuple[np.ndarray, float]:
    """From a rough map of the thumbnail into the frame to a close one, and the share of its detail that is there.

    Each patch is tracked alone and the map is fitted to those that agree, so a covered part does not pull it away.
    """
    size = thumbnail.shape[1], thumbnail.shape[0]
    scale = (cv2.contourArea(project(transform, corners(*size)).astype(np.float32)) / thumbnail.size) ** 0.5
    wanted, contrast = _detail(thumbnail, max(0.9, 1 / scale))
    across, down = (slice(_PATCH // 2, side - _PATCH // 3, _GRID) for side in size)
    grid = np.mgrid[across, down].reshape(2, -1).T
    grid = grid[contrast[grid[:, 1], grid[:, 0]] > _FLAT]
    if len(grid) < 2 * _FEWEST_PATCHES:
        return transform, 0
    places, patches = grid.astype(np.float32), _patches(wanted, grid)
    best = transform, 0.0
    for round_ in range(_ROUNDS + 1):
        there = _detail(frame.view(transform, size, scale), 0.8)[0]
        share = float(np.mean((patches * _patches(there, grid)).sum(axis=1) > _ALIKE))
        gained, best = share - best[1], max(best, (transform, share), key=lambda one: one[1])
        if round_ == _ROUNDS or (round_ > 1 and gained < 0.02) or share > 0.97 or best[1] < _HOPELESS[min(round_, 1)]:
            break
        reach: dict[str, Any] = {"winSize": (_PATCH, _PATCH), "maxLevel": int(round_ < 2), "criteria": _TRACKING}
        moved = cv2.calcOpticalFlowPyrLK(wanted, there, places, places.copy(), **reach)[0]
        alike = (patches * _patches(there, np.rint(moved).astype(int))).sum(axis=1) > _TRACKED_ALIKE
        if alike.sum() < _FEWEST_PATCHES:
            break
        if not (fitted := fit(places[alike], project(transform, moved[alike]), size, _TOLERANCE * scale)):
            break
        transform = fitted[0]
    return best


def _detail(grey: np.ndarray, blur: float) -> tuple[np.ndarray, np.ndarray]:
    """The picture without its light, as uint8, and its local contrast."""
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), blur)
    detail = cv2.subtract(smooth, cv2.blur(smooth, (9, 9)))
    contrast = cv2.sqrt(cv2.blur(cv2.multiply(detail, detail), (_PATCH, _PATCH)) + 0.01)
    return (128 + 45 * detail / (contrast + _FLAT / 2)).clip(0, 255).astype(np.uint8), contrast


def _patches(picture: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(n, pixels), each with mean 0 and length 1, so that a product of two is their correlation."""
    padded = cv2.copyMakeBorder(picture, *[_PATCH // 2] * 4, cv2.BORDER_REFLECT)  # type: ignore[call-overload]
    cols, rows = centres.clip(0, np.subtract(picture.shape[::-1], 1)).T
    windows = np.lib.stride_tricks.sliding_window_view(padded, (_PATCH, _PATCH))[rows, cols, ::2, ::2]
    patches = windows.reshape(len(centres), -1).astype(np.float32)
    patches -= patches.mean(axis=1, keepdims=True)
    return patches / (np.sqrt((patches * patches).sum(axis=1, keepdims=True)) + 1)
