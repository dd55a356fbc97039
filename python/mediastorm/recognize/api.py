"""Recognise objects and gestures in video: here, or by setting up and feeding a job."""

import contextlib
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson
from kafka import TopicPartition

from mediastorm.errors import InputError, UsageError
from mediastorm.index.storage.catalog import Catalog, check_name
from mediastorm.io.kafka.client import Sender, consumer, explained, topic_name
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.io.stores import open_store
from mediastorm.io.video import Shot, Video, open_videos
from mediastorm.progress import Progress, no_progress
from mediastorm.recognize.algorithm import gestures as templates
from mediastorm.recognize.algorithm.motion import Motion, shrink
from mediastorm.recognize.annotated import AnnotatedVideo
from mediastorm.recognize.gesture_file import write_gesture
from mediastorm.recognize.messages import MAX_FRAME_PIXELS, check_stream, encode_frame
from mediastorm.recognize.pipeline.local import LocalPipeline
from mediastorm.recognize.pipeline.packets import PROCESSED
from mediastorm.recognize.setups import FILES, TILES, Setup, built_in, load_setup, save_setup
from mediastorm.recognize.submission import RecognizeJob
from mediastorm.runtime.registry import JOBS
from mediastorm.settings import Settings
from mediastorm.toml_schema import read_toml

__all__ = ["VideoRun", "choose", "cut_gesture", "events", "send", "set_up"]

_Path = str | os.PathLike[str]
Choice = Callable[[Sequence[str]], Callable[[Shot], bool]]  # from the streams' names: whether to read a frame

_REFUSALS_KEPT = 20


def choose(
    settings: Settings,
    gallery: str | None = None,
    gestures: Sequence[_Path] = (),
    template: _Path | None = None,
    tiles: tuple[int, int] | None = None,
    latency: float | None = None,
) -> Setup:
    """A template of the user's, or the built-in one for a gallery, some gesture files or both."""
    bound = {} if latency is None else {"latency": latency}
    if template and (gallery or gestures or tiles):
        raise UsageError("a template names its own gallery, gestures and tiles; give it alone")
    if template:
        return Setup(read_toml(Path(template)) | bound, Path(template).absolute())
    if not gallery and not gestures:
        raise UsageError("say what to look for, with --gallery COLLECTION, --gesture FILE or --template FILE")
    if tiles and not gallery:
        raise UsageError("tiles divide the search for a gallery's objects; give --gallery, or leave --tiles out")
    files = [str(Path(file).absolute()) for file in gestures]
    # Tiles add work, which pays only if each has a worker.
    tiles = tiles or (TILES if settings.parallelism >= math.prod(TILES) else (1, 1))
    return Setup({"latency": 1.0, **bound, "stages": built_in(gallery, files, settings.parallelism, tiles)})


class VideoRun:
    """Iterate, once, for the events of some videos; then see `summary`. With `strict`, a stage's error is raised."""

    def __init__(
        self,
        settings: Settings,
        setup: Setup,
        sources: Sequence[_Path],
        streams: Sequence[str] = (),
        output: _Path | None = None,
        strict: bool = False,
        progress: Progress = no_progress,
        choice: Choice | None = None,
    ) -> None:
        if output and len(sources) > 1:
            raise UsageError("an annotated video shows one stream; give one video with --output")
        _spare(sources, output)
        self._settings, self._template, self._sources, self._streams = settings, setup.template, sources, streams
        self._output, self._strict, self._progress = output, strict, progress
        self._videos: list[Video] = []
        self._choice = choice
        self._processed = self._refused = self._shed = self._events = 0
        self._refusals: list[str] = []
        self._seconds: Callable[[], dict[str, float]] = dict

    def __iter__(self) -> Iterator[dict[str, Any]]:
        with contextlib.ExitStack() as stack:
            self._videos, shots = stack.enter_context(open_videos(self._sources, self._streams))
            wanted = self._choice and self._choice([video.stream for video in self._videos])
            film = self._output and stack.enter_context(AnnotatedVideo(Path(self._output), self._videos[0].fps))
            pipeline = stack.enter_context(LocalPipeline(self._template, self._settings, strict=self._strict))
            self._seconds = pipeline.seconds
            for count, shot in enumerate(shots):
                self._progress("Recognizing", _share(count, self._videos))
                if wanted and not wanted(shot):
                    self._shed += 1
                    if film:
                        film.write(shot.rgb, shot.time, [])
                    continue
                result = pipeline.process(shot.rgb, shot.stream, shot.number, shot.time)
                if result.packet.status == PROCESSED:
                    self._processed += 1
                else:
                    self._refused += 1
                    if len(self._refusals) < _REFUSALS_KEPT:
                        self._refusals.append(f"{result.packet.source}: {result.packet.reason}")
                if film:
                    film.write(shot.rgb, shot.time, result.events)
                self._events += len(result.events)
                yield from result.events
            last = pipeline.finish()
            self._events += len(last)
            yield from last

    def summary(self) -> dict[str, Any]:
        counts = _counts(self._videos, "processed", self._processed, self._refused, self._refusals, self._shed)
        each = {stage: round(1000 * seconds / max(self._processed, 1), 2) for stage, seconds in self._seconds().items()}
        return counts | {"events": self._events, "stage_ms": each}


def cut_gesture(
    video: _Path, file: _Path, start: float = 0, end: float | None = None, box: Sequence[int] | None = None
) -> dict[str, Any]:
    """Save the movement between two seconds of a video, in a box of x, y, width and height. The file names it."""
    _spare([video], file)
    motion, times, fields = Motion(), list[float](), []
    stop = min(start + templates.LONGEST_SECONDS + 1, math.inf if end is None else end)
    with Video(video) as clip:
        if clip.live:
            raise UsageError(f"{clip.where} is live; record a clip, and cut the gesture from that")
        for shot in itertools.takewhile(lambda shot: shot.time <= stop + 1e-6, clip):
            height, width = shot.rgb.shape[:2]
            if shot.time >= start - 1:
                field = motion.see(shot.time, shrink(shot.rgb))
                if shot.time >= start - 1e-6:
                    times.append(shot.time)
                    fields.append(field)
    if not times or not templates.SHORTEST_SECONDS <= times[-1] - times[0] + 1e-6 <= templates.LONGEST_SECONDS + 1e-3:
        limits = f"{templates.SHORTEST_SECONDS} to {templates.LONGEST_SECONDS:g} s"
        lasts = f", of its {clip.frames / clip.fps:.1f} s," if clip.frames else ""
        raise UsageError(f"a gesture lasts {limits}; choose that much of {clip.where}{lasts} with --from and --to")
    shares = None
    if box:
        x, y, across, down = box
        if not (0 <= x < x + across <= width and 0 <= y < y + down <= height):
            raise UsageError(
                f"the box {x},{y},{across},{down} does not lie in the picture, which is {width} x {height}"
            )
        shares = x / width, y / height, (x + across) / width, (y + down) / height
    try:
        gesture = templates.cut_gesture(Path(file).stem, times, fields, shares)
    except InputError as error:
        raise InputError(f"{clip.where}: {error}") from None
    write_gesture(gesture, Path(file))
    rows, cols = gesture.volume.shape[1:3]
    size = round(cols * width / fields[0].shape[1]), round(rows * height / fields[0].shape[0])
    return {"gesture": gesture.name, "file": str(file), "seconds": round(gesture.seconds, 3), "size": size}


def set_up(settings: Settings, name: str, setup: Setup) -> None:
    """Keep a template for `submit`. Every stage is opened once, so that a fault shows now."""
    if not settings.embedded and RecognizeJob(settings, check_name(name)).find():
        raise UsageError(f"the job {name} is running; run `mediastorm stop recognize {name}` first")
    with LocalPipeline(setup.template, settings):
        save_setup(settings, name, setup)


def setup_to_submit(settings: Settings, name: str) -> Setup:
    """A name that has not been set up, but is a collection's, finds the objects of that collection."""
    if not FILES.path(settings, check_name(name)).exists():
        with contextlib.closing(open_store(settings)) as store:
            if Catalog(store).find(name) or Catalog(store).alias_target(name):
                set_up(settings, name, choose(settings, gallery=name))
    return load_setup(settings, name)


def send(
    settings: Settings,
    name: str,
    sources: Sequence[_Path],
    streams: Sequence[str] = (),
    speed: float = 1,
    progress: Progress = no_progress,
    choice: Choice | None = None,
) -> dict[str, Any]:
    """Put videos on the `frames` topic, until they end or are interrupted. Files play at `speed`; 0 is at once."""
    if not 0 <= speed < math.inf:
        raise UsageError(f"the speed is {speed}; give 1 for real time, or 0 for as fast as possible")
    sent, shed, topic = 0, 0, topic_name(check_name(name), "frames")
    limit, refused, refusals = SizeLimit(settings, topic), 0, list[str]()
    with open_videos(sources, [check_stream(stream) for stream in streams]) as (videos, shots):
        if videos[0].live and speed != 1:
            raise UsageError("a camera sets its own pace; leave --speed out")
        wanted = choice and choice([video.stream for video in videos])
        JOBS["recognize"].bind(settings, name)
        with Sender(settings) as sender, contextlib.suppress(KeyboardInterrupt):
            began, live = time.time(), videos[0].live
            for shot in shots:
                if shot.rgb.size > 3 * MAX_FRAME_PIXELS:
                    raise InputError(f"the frames of {shot.stream} are larger than 4096 x 2304; reduce the video")
                if wanted and not wanted(shot):
                    shed += 1
                    continue
                message = encode_frame(shot.stream, shot.number, shot.time + (0 if live else began), shot.rgb)
                if speed and not live:
                    time.sleep(max(0, began + shot.time / speed - time.time()))
                if not limit.admits(size := len(message) + len(key := shot.stream.encode())):
                    refused += 1
                    refusals = refusals or [f"{shot.stream}, frame {shot.number}: {limit.too_large(size)}"]
                    continue
                sender.send(topic, message, key=key)
                sender.flush()
                sent += 1
                progress("Sending", _share(sent + shed, videos))
    return {"topic": topic} | _counts(videos, "sent", sent, refused, refusals, shed)


def events(settings: Settings, name: str, follow: bool = False) -> Iterator[dict[str, Any]]:
    """Those that the topic holds; or, with `follow`, those that come from now on."""
    load_setup(settings, name)
    JOBS["recognize"].bind(settings, name)
    place = TopicPartition(topic_name(name, "events"), 0)
    with explained(settings), contextlib.closing(consumer(settings)) as reader:
        reader.assign([place])
        end = reader.end_offsets([place])[place]
        if follow:
            reader.seek(place, end)
        while follow or reader.position(place) < end:
            yield from (orjson.loads(message.value) for message in reader.poll(500).get(place, ()))


def _spare(sources: Sequence[_Path], output: _Path | None) -> None:
    if output and Path(output).exists() and any(Path(one).exists() and Path(one).samefile(output) for one in sources):
        raise UsageError(f"writing {output} would overwrite the video; name another file")


def _share(done: int, videos: Sequence[Video]) -> float | None:
    return min(1, done / sum(video.frames or 0 for video in videos)) if all(video.frames for video in videos) else None


def _counts(
    videos: Sequence[Video], verb: str, done: int, refused: int, refusals: list[str], shed: int
) -> dict[str, Any]:
    dropped = shed + sum(video.skipped for video in videos)
    refused += sum(video.damaged for video in videos)
    damage = [
        f"{video.where}: {video.damaged:,} frames are damaged or cut off; copy or export the video again"
        for video in videos
        if video.damaged
    ]
    counts = {"read": done + dropped + refused, verb: done, "dropped": dropped, "refused": refused}
    return counts | {"refusals": damage + refusals}
