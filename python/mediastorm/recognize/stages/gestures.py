"""The stages that recognise gestures (Gestris)."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np
from msgspec import Meta

from mediastorm.recognize.algorithm import motion
from mediastorm.recognize.algorithm.gestures import THRESHOLD, Detection, Matcher, Suppressor
from mediastorm.recognize.gesture_file import read_gesture
from mediastorm.recognize.pipeline.stage import Frame, Worker
from mediastorm.runtime.archive import shipped
from mediastorm.toml_schema import check_keys

T = TypeVar("T")

_MOST_STREAMS = 256
_Files = Annotated[list[str], Meta(min_length=1, description='a list of gesture files, such as ["wave.gesture"]')]
_Threshold = Annotated[float, Meta(gt=0, le=1, description="above 0 and at most 1")]


def _per_stream(make: Callable[[], T]) -> Callable[[str], T]:
    """Streams come and go, so the one that has been silent longest is forgotten."""
    return functools.lru_cache(_MOST_STREAMS)(lambda stream: make())


def shrink(pixels: np.ndarray, frame: Frame) -> np.ndarray:
    return motion.shrink(pixels)


class Flow:
    sticky = True

    def __init__(self) -> None:
        self._motion = _per_stream(motion.Motion)

    def __call__(self, small: np.ndarray, frame: Frame) -> np.ndarray:
        return self._motion(frame.stream).see(frame.time, small)


class MatchGestures:
    """Each worker looks in its own strip of every stream."""

    sticky = True

    def __init__(self, files: _Files, threshold: _Threshold = THRESHOLD) -> None:
        check_keys("options", {"files": files, "threshold": threshold}, MatchGestures.__init__)
        self._files, self._threshold = files, threshold

    def open(self, worker: Worker) -> None:
        gestures = [read_gesture(shipped(worker.folder / file)) for file in self._files]
        self._matchers = _per_stream(
            lambda: [Matcher(gesture, self._threshold, worker.shard, worker.shards) for gesture in gestures]
        )

    def __call__(self, field: np.ndarray, frame: Frame) -> list[Detection]:
        return [found for matcher in self._matchers(frame.stream) for found in matcher.see(frame.time, field)]


class Suppress:
    sticky = True

    def __init__(self) -> None:
        self._suppressor = _per_stream(Suppressor)

    def __call__(self, strips: list[list[Detection]], frame: Frame) -> list[dict[str, Any]]:
        found = [one for strip in strips for one in strip]
        return _events(self._suppressor(frame.stream).see(frame.time, found), frame)

    def finish(self, frame: Frame) -> list[dict[str, Any]]:
        return _events(self._suppressor(frame.stream).finish(), frame)


def _events(found: list[Detection], frame: Frame) -> list[dict[str, Any]]:
    size = frame.width, frame.height
    return [{"type": "gesture", **one, "outline": np.multiply(one["outline"], size) - 0.5} for one in found]
