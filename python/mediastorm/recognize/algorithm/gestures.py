"""Find a space-time template in a stream's movement, and keep one detection of each occurrence.

Departure: Gestris matches shape and flow. This correlates flow alone, which does not depend on who moves.
"""

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mediastorm.errors import InputError
from mediastorm.recognize.algorithm.geometry import overlap
from mediastorm.recognize.algorithm.motion import STEP_SECONDS

THRESHOLD = 0.6
SHORTEST_SECONDS, LONGEST_SECONDS = 0.3, 10.0

_MOST_SLICES = 24
_STRETCHES = (0.67, 0.82, 1.0, 1.22, 1.5)  # how much longer than the template an occurrence may last
_STILL = 0.15  # of the template's energy. Less than this is not scaled up, or noise would match by chance
_SETTLE_SECONDS = 0.35
_CELLS_A_STRIDE = 12  # a large template need not be tried at every cell
_MOST_CANDIDATES = 8  # of one gesture, in one region of one frame

Detection = dict[str, Any]  # gesture, score, start, end, outline


@dataclass(frozen=True)
class Gesture:
    name: str
    volume: np.ndarray  # (slices, rows, cols, 2): fields at even times
    seconds: float  # from the first slice to the last


def cut_gesture(
    name: str, times: Sequence[float], fields: Sequence[np.ndarray], box: Sequence[float] | None
) -> Gesture:
    """`box` is left, top, right and bottom as shares of the picture. Without it, the part that moves is taken."""
    seconds = times[-1] - times[0]
    wanted = np.linspace(times[0], times[-1], min(_MOST_SLICES, round(seconds / STEP_SECONDS) + 1))
    volume = np.stack([fields[np.abs(np.subtract(times, time)).argmin()] for time in wanted])
    rows, cols = volume.shape[1:3]
    if box is None:
        energy = (volume**2).sum(axis=(0, 3))
        (left, right), (top, bottom) = _bulk(energy.sum(axis=0)), _bulk(energy.sum(axis=1))
    else:
        left, top = int(box[0] * cols), int(box[1] * rows)
        right, bottom = int(np.ceil(box[2] * cols)), int(np.ceil(box[3] * rows))
    volume = volume[:, top:bottom, left:right]
    if np.abs(volume).max(initial=0) < 0.1:
        raise InputError("nothing moves there at that time; choose the seconds and the box around the movement")
    return Gesture(name, np.ascontiguousarray(volume, np.float32), float(seconds))


def _bulk(energy: np.ndarray) -> tuple[int, int]:
    first, last = np.searchsorted(np.cumsum(energy), np.array([0.01, 0.99]) * energy.sum())
    return max(0, int(first) - 1), int(last) + 2


class Matcher:
    """One gesture, in one of `regions` upright strips of one stream."""

    def __init__(self, gesture: Gesture, threshold: float, region: int = 0, regions: int = 1) -> None:
        self._gesture, self._threshold, self._region, self._regions = gesture, threshold, region, regions
        self._slices = gesture.volume.transpose(3, 1, 2, 0).reshape(-1, len(gesture.volume))
        self._energy = float((gesture.volume**2).sum())
        self._shape: tuple[int, ...] = ()
        # For each recent field: its time, its products with every slice at every place, and its energy there.
        self._past: collections.deque[tuple[float, np.ndarray, np.ndarray]] = collections.deque(maxlen=1024)

    def see(self, time: float, field: np.ndarray) -> list[Detection]:
        """The occurrences that end now. Outlines are in shares of the picture."""
        gesture, past = self._gesture, self._past
        count, height, width = gesture.volume.shape[:3]
        if field.shape != self._shape or (past and time < past[-1][0]):
            self._shape = field.shape
            past.clear()
        # A template is centred on cells of the strip, and may hang over the picture's edge.
        stride = 1 + min(height, width) // _CELLS_A_STRIDE
        columns = np.array_split(np.arange(0, field.shape[1], stride), self._regions)[self._region]
        if not len(columns):
            return []
        padded = np.pad(field, ((height // 2, (height - 1) // 2), (width // 2, (width - 1) // 2), (0, 0)))
        planes = np.ascontiguousarray(padded[:, columns[0] : columns[-1] + width].transpose(2, 0, 1))
        windows = sliding_window_view(planes, (2, height, width))[0, ::stride, ::stride]
        patches = windows.reshape(-1, len(self._slices))
        past.append((time, (patches @ self._slices).T, np.einsum("ij,ij->i", patches, patches)))
        while past[0][0] < time - gesture.seconds * _STRETCHES[-1] - 1:
            past.popleft()

        times, by_stretch = np.array([entry[0] for entry in past]), []
        for stretch in _STRETCHES:
            # By time, not by count, so that dropped frames and other frame rates do no harm.
            wanted = np.linspace(time - gesture.seconds * stretch, time, count)
            gaps = np.abs(times - wanted[:, None])
            chosen = [(k, past[at]) for k, at in enumerate(gaps.argmin(axis=1)) if gaps[k, at] < 3 * STEP_SECONDS]
            products = np.sum([entry[1][k] for k, entry in chosen], axis=0)
            energy = np.sum([entry[2] for _, entry in chosen], axis=0)
            by_stretch.append(products / np.sqrt(self._energy * np.maximum(energy, _STILL * self._energy)))
        scores, stretches = np.max(by_stretch, axis=0), np.argmax(by_stretch, axis=0)

        found: list[Detection] = []
        rows, cols = (grid.ravel() for grid in np.meshgrid(np.arange(0, len(field), stride), columns, indexing="ij"))
        while len(found) < _MOST_CANDIDATES and scores[best := scores.argmax()] >= self._threshold:
            left, top = cols[best] - width // 2, rows[best] - height // 2
            box = np.array([[0, 0], [width, 0], [width, height], [0, height]]) + np.array([left, top])
            found.append(
                {
                    "gesture": gesture.name,
                    "score": round(float(scores[best]), 3),
                    "start": round(time - gesture.seconds * _STRETCHES[stretches[best]], 3),
                    "end": round(time, 3),
                    "outline": (box / field.shape[1::-1]).clip(0, 1).tolist(),
                }
            )
            scores[(np.abs(rows - rows[best]) < 0.7 * height) & (np.abs(cols - cols[best]) < 0.7 * width)] = -1
        return found


class Suppressor:
    """Of one stream's detections that overlap in space and time, lets through the best, soon after it ends."""

    def __init__(self) -> None:
        self._time = -np.inf
        self._waiting: list[Detection] = []
        self._given: list[Detection] = []

    def see(self, time: float, detections: Sequence[Detection]) -> list[Detection]:
        if time < self._time:  # the stream began again
            self._waiting, self._given = [], []
        self._time = time
        for new in sorted(detections, key=lambda one: -one["score"]):
            rivals = [old for old in self._waiting if _same(old, new)]
            if all(old["score"] < new["score"] for old in rivals) and not any(_same(old, new) for old in self._given):
                self._waiting = [old for old in self._waiting if old not in rivals] + [new]
        settled = [one for one in self._waiting if time - one["end"] >= _SETTLE_SECONDS]
        self._waiting = [one for one in self._waiting if one not in settled]
        self._given = [one for one in self._given if time - one["end"] < 2 * LONGEST_SECONDS] + settled
        return settled

    def finish(self) -> list[Detection]:
        """At the end of a video: those that were still waiting for a better one."""
        waiting, self._waiting = self._waiting, []
        return waiting


def _same(first: Detection, second: Detection) -> bool:
    shared = min(first["end"], second["end"]) - max(first["start"], second["start"])
    shorter = min(one["end"] - one["start"] for one in (first, second))
    return shared > 0.25 * shorter and overlap(first["outline"], second["outline"]) > 0.3
