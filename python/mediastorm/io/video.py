"""Read the frames of video files, cameras and network streams."""

import collections
import contextlib
import heapq
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np

from mediastorm.errors import InputError, UsageError

_CAMERA = re.compile(r"(?:/dev/video)?(\d{1,3})")
_URL = re.compile(r"(rtsps?|rtmps?|https?)://", re.IGNORECASE)
_USUAL_FPS = 25.0
_MOST_FAILURES = 300  # in a row, after which a file is taken to have ended
_TIMEOUTS = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 10_000]


@dataclass(frozen=True)
class Shot:
    stream: str
    number: int
    time: float  # seconds into a file, or since 1970 for a camera
    rgb: np.ndarray


def quieten_opencv() -> None:
    """It would print its own account of a bad file beside ours."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class Video(contextlib.AbstractContextManager):
    """`source` is a file, a camera's number, or a URL. Iterate once; `damaged` then counts the lost frames."""

    def __init__(self, source: str | os.PathLike[str], stream: str | None = None) -> None:
        quieten_opencv()
        source = os.fspath(source)
        camera, url = not Path(source).is_file() and _CAMERA.fullmatch(source), _URL.match(source)
        self.live, self.damaged, self.skipped = bool(camera or url), 0, 0
        if camera:
            self.where, name = f"camera {camera[1]}", f"camera{camera[1]}"
            self._capture, advice = cv2.VideoCapture(int(camera[1])), "check that it is connected and not in use"
        elif url:
            parts = urlsplit(source)
            self.where = name = parts.netloc.rpartition("@")[2] + parts.path  # never its password or token
            self._capture, advice = cv2.VideoCapture(source, cv2.CAP_FFMPEG, _TIMEOUTS), "check the address"
        else:
            self.where, name = source, os.fsencode(Path(source).name).decode(errors="replace")
            self._capture = cv2.VideoCapture(os.fsencode(_existing(Path(source))), cv2.CAP_FFMPEG)  # type: ignore[call-overload]
            advice = "it is not a video, is cut short, or has a codec that OpenCV lacks; save it as H.264 in MP4"
        self.stream = stream or name
        fps, count = self._capture.get(cv2.CAP_PROP_FPS), self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.fps = fps if 0 < fps <= 1000 else _USUAL_FPS
        self.frames = int(count) if 0 < count < 2**31 and not self.live else None  # as its header has it
        self._shots = self._read()
        self._first = next(self._shots, None) if self._capture.isOpened() else None
        if self._first is None:
            self._capture.release()
            raise InputError(f"{self.where} cannot be read: {advice}")

    def __exit__(self, *_: object) -> None:
        self._capture.release()

    def __iter__(self) -> Iterator[Shot]:
        if self._first:
            yield self._first
        yield from self._shots

    def _read(self) -> Iterator[Shot]:
        number, failures, when = 0, 0, -1 / self.fps
        while failures < (1 if self.live else _MOST_FAILURES):
            done, pixels = self._capture.read()
            if not done:
                failures += 1
                continue
            self.damaged, number, failures = self.damaged + failures, number + failures, 0
            stated = time.time() if self.live else self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            when = stated if stated > when else when + 1 / self.fps
            yield Shot(self.stream, number, when, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
            number += 1
        # Some headers only estimate the count from the duration, so both must fall short.
        if self.frames and self.frames - max(number, (when * self.fps) + 1) > max(2, self.frames / 20):
            self.damaged += self.frames - number


def _existing(path: Path) -> Path:
    if not path.is_file():
        what = "is a folder; give a video in it" if path.is_dir() else "does not exist; check the path"
        raise InputError(f"{path} {what}")
    with path.open("rb") as file:
        if not file.read(1):
            raise InputError(f"{path} is empty (0 bytes); copy the video again")
    return path.absolute()  # or FFmpeg would take the start of a name like "a:b.mp4" for a protocol


@contextlib.contextmanager
def open_videos(
    sources: Sequence[str | os.PathLike[str]], streams: Sequence[str] = ()
) -> Iterator[tuple[list[Video], Iterator[Shot]]]:
    """The videos, and their frames by time. Of a camera that is not read fast enough, only the newest frame is kept."""
    if streams and len(streams) != len(sources):
        raise UsageError(f"there are {len(streams)} stream names for {len(sources)} videos; give one each, or none")
    with contextlib.ExitStack() as stack:
        names: Sequence[str | None] = streams or [None] * len(sources)
        videos = [stack.enter_context(Video(source, name)) for source, name in zip(sources, names, strict=True)]
        for name, count in collections.Counter(video.stream for video in videos).items():
            if count > 1:
                raise UsageError(f"{count} videos would be the stream {name!r}; name each with --stream")
        if not any(video.live for video in videos):
            yield videos, heapq.merge(*videos, key=lambda shot: shot.time)
        elif all(video.live for video in videos):
            yield videos, stack.enter_context(contextlib.closing(_newest(videos)))  # type: ignore[type-var]
        else:
            raise UsageError("files and cameras keep different times; give only files, or only cameras")


def _newest(videos: Sequence[Video]) -> Iterator[Shot]:
    waiting: dict[str, Shot] = {}
    running, changed = set(videos), threading.Condition()

    def follow(video: Video) -> None:
        try:
            for shot in video:
                with changed:
                    if video not in running:
                        return
                    video.skipped += video.stream in waiting
                    waiting[video.stream] = shot
                    changed.notify()
        finally:
            with changed:
                running.discard(video)
                changed.notify()

    threads = [threading.Thread(target=follow, args=(video,), daemon=True) for video in videos]
    for thread in threads:
        thread.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or not running)
                if not waiting:
                    return
                shot = waiting.pop(next(iter(waiting)))
            yield shot
    finally:
        with changed:
            running.clear()
        for thread in threads:  # a capture must not be released in the middle of a read
            thread.join()
