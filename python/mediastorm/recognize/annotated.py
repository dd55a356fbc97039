"""Write a video with its events drawn on it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mediastorm.errors import InputError, UsageError

_CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG", ".webm": "VP80"}
_GESTURE_SECONDS = 1.0  # a gesture is one event, which would only flash by
_COLOURS = {"object": (80, 220, 60), "gesture": (0, 170, 255)}
_OTHER_COLOUR = (255, 160, 60)


class AnnotatedVideo(contextlib.AbstractContextManager):
    """Every frame is brought to the size of the first."""

    def __init__(self, path: Path, fps: float) -> None:
        if path.suffix.lower() not in _CODECS:
            raise UsageError(f"cannot write {path}; end its name with one of {', '.join(_CODECS)}")
        self._path, self._fps = path, fps
        self._writer: cv2.VideoWriter | None = None
        self._lasting: list[dict[str, Any]] = []

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.release()

    def write(self, rgb: np.ndarray, time: float, events: Sequence[dict[str, Any]]) -> None:
        pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        shown = [*(one for one in self._lasting if time - one["time"] < _GESTURE_SECONDS), *events]
        self._lasting = [one for one in shown if one["type"] == "gesture"]
        for line, event in enumerate(shown):
            _draw(pixels, event, line)
        if not self._writer:
            self._size = pixels.shape[1::-1]
            codec = cv2.VideoWriter.fourcc(*_CODECS[self._path.suffix.lower()])
            self._writer = cv2.VideoWriter(str(self._path.absolute()), cv2.CAP_FFMPEG, codec, self._fps, self._size)
            if not self._writer.isOpened():
                raise InputError(f"cannot write {self._path}; check that its folder exists, or try a name in .avi")
        self._writer.write(cv2.resize(pixels, self._size))


def _draw(pixels: np.ndarray, event: dict[str, Any], line: int) -> None:
    scale, colour = max(1, pixels.shape[1] / 960), _COLOURS.get(event["type"], _OTHER_COLOUR)
    label = str(event.get(event["type"], event["type"])).rpartition("/")[2]
    label += f" {event['score']}" if "score" in event else ""
    x, y = 6.0, 20 * scale * (line + 1)
    if "outline" in event:
        outline = np.rint(np.clip(event["outline"], -(2**15), 2**15)).astype(np.int32)
        cv2.polylines(pixels, [outline], True, colour, round(2 * scale), cv2.LINE_AA)
        x, y = max(x, outline[:, 0].min()), max(18 * scale, outline[:, 1].min() - 6)
    for shift, ink in ((1, (0, 0, 0)), (0, colour)):
        place = int(x) + shift, int(y) + shift
        cv2.putText(pixels, label, place, cv2.FONT_HERSHEY_SIMPLEX, 0.55 * scale, ink, round(scale), cv2.LINE_AA)
