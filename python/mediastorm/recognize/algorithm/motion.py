"""The movement in a stream, as a coarse field of velocities."""

import collections

import cv2
import numpy as np

# Gesture files depend on these: a change is a new version of that format.
WIDTH = 160  # every stream is reduced to this, so a gesture's size is a share of the picture's width
CELL = 4
STEP_SECONDS = 0.1

_MOST_ROWS = 4 * WIDTH
_LONGEST_GAP_SECONDS = 0.6
_HALF_SPEED = 12.0  # pixels a second that count half: beyond it, direction matters more than speed
_NOISE = 3.0  # grey levels of change that count half


def shrink(pixels: np.ndarray) -> np.ndarray:
    """RGB or grey -> grey, WIDTH across, in whole cells."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    cells = round(WIDTH * grey.shape[0] / grey.shape[1] / CELL)
    return cv2.resize(grey, (WIDTH, min(max(cells, 4) * CELL, _MOST_ROWS)), interpolation=cv2.INTER_AREA)


class Motion:
    """Of one stream, whose frames must come in order. Their rate does not matter."""

    def __init__(self) -> None:
        self._recent: collections.deque[tuple[float, np.ndarray]] = collections.deque(maxlen=64)

    def see(self, time: float, small: np.ndarray) -> np.ndarray:
        """(rows, cols, 2) float32: each cell's movement right and down over the last step, of length 0 to 1."""
        recent = self._recent
        if recent and not (0 <= time - recent[-1][0] < _LONGEST_GAP_SECONDS and recent[-1][1].shape == small.shape):
            recent.clear()
        then, before = min(recent, key=lambda old: abs(time - old[0] - STEP_SECONDS), default=(time, small))
        recent.append((time, small))
        rows, cols = small.shape[0] // CELL, small.shape[1] // CELL
        if time - then < STEP_SECONDS / 4:
            return np.zeros((rows, cols, 2), np.float32)
        velocity = cv2.calcOpticalFlowFarneback(before, small, None, 0.5, 3, 11, 2, 5, 1.1, 0) / (time - then)
        # Flow is a guess where nothing changed, as on a bare wall beside something that moves.
        change = cv2.blur(cv2.absdiff(before, small).astype(np.float32), (5, 5)) ** 2
        weight = change / (change + _NOISE**2) / (np.linalg.norm(velocity, axis=2) + _HALF_SPEED)
        field = cv2.resize(velocity * weight[..., None], (cols, rows), interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(field, (0, 0), 1).astype(np.float32)
