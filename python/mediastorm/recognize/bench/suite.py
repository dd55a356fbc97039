"""`bench recognize`: how well objects and gestures are found. on_stack.py measures the job."""

import collections
import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mediastorm.api.home import Home
from mediastorm.bench.figures import Figure
from mediastorm.errors import UsageError
from mediastorm.io.one_core import work_on_one_core
from mediastorm.io.video import Video
from mediastorm.progress import Report
from mediastorm.recognize import api
from mediastorm.recognize.bench.scenes import BOTTLES, KINDS, MOVEMENTS, PEOPLE, Scene, Scenes
from mediastorm.recognize.messages import decode_frame, encode_frame
from mediastorm.recognize.pipeline.local import LocalPipeline
from mediastorm.settings import Settings

PARTS = ("objects", "gestures", "speed", "control")

_CORNER_SHARE = 0.05
_TWO_WORKERS = 2


def measure(
    settings: Settings, data: Path, parts: Sequence[str], frames: int, seed: int, report: Report
) -> Iterator[Figure]:
    if unknown := set(parts) - set(PARTS):
        raise UsageError(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    work_on_one_core()
    scenes = Scenes(data, seed)
    if "objects" in parts:
        yield from measure_objects(scenes, frames, report)
    if "gestures" in parts:
        yield from measure_gestures(data, report)
    if {"speed", "control"} & set(parts):
        from mediastorm.recognize.bench.on_stack import measure_job

        yield from measure_job(settings, scenes, parts, report)


def is_found(scene: Scene, events: Sequence[dict[str, Any]]) -> bool:
    """Named, with every corner within 5% of its longer side."""
    outlines = (np.array(event["outline"]) - 0.5 for event in events if event["object"] == scene.object)
    return any(np.linalg.norm(one - scene.outline, axis=1).max() <= _CORNER_SHARE * scene.side for one in outlines)


def measure_objects(scenes: Scenes, frames: int, report: Report) -> Iterator[Figure]:
    found, named, false, agreeing = collections.Counter[str](), collections.Counter[str](), 0, 0
    with tempfile.TemporaryDirectory(prefix="mediastorm-") as folder, contextlib.ExitStack() as stack:
        home = stack.enter_context(Home(Settings.load(folder)))
        report(f"Indexing a gallery of {len(scenes.gallery)} photos")
        home.create("gallery", features="sift").add(scenes.gallery, engine="process")
        tiled, whole = (
            stack.enter_context(LocalPipeline(setup.template, home.settings, shards, strict=True))
            for tiles, shards in (((2, 2), {"match_gallery": _TWO_WORKERS}), ((1, 1), None))
            for setup in [api.choose(home.settings, "gallery", tiles=tiles)]
        )
        for kind in KINDS:
            report(f"Looking at {frames} {kind} frames")
            for number, scene in enumerate(scenes.make(kind, frames)):
                rgb = decode_frame(orjson.loads(encode_frame("", 0, 0, scene.rgb))["image"]).rgb  # as a job sees it
                events, others = (pipeline.process(rgb, kind, number, number).events for pipeline in (tiled, whole))
                names = sorted(event["object"] for event in events)
                found[kind] += is_found(scene, events)
                named[kind] += scene.object in names
                false += names not in ([], [scene.object])
                agreeing += names == sorted(event["object"] for event in others)
        seconds = tiled.seconds()
    total = frames * len(KINDS)
    yield Figure(f"objects, found with corners within 5%, of {frames} pasted", found["plain"] / frames, at_least=0.95)
    yield Figure(
        "objects, the same when tilted, blurred, relit and a fifth covered", found["hard"] / frames, at_least=0.8
    )
    yield Figure("objects, those named, wherever their corners", named["hard"] / frames)
    yield Figure(f"objects, frames of {total} with a false event", false / total, at_most=0.01)
    yield Figure("objects, frames where tiled and untiled runs agree", agreeing / total, at_least=0.99)
    for stage in ("sift", "match_gallery", "verify"):
        yield Figure(f"objects, a frame's time in {stage}", 1000 * seconds[stage] / total, "ms")


def measure_gestures(data: Path, report: Report) -> Iterator[Figure]:
    """Each template is cut from a movement's first occurrence, and all are sought in both videos at once."""
    report("Looking for gestures")
    fps = {}
    for name in (PEOPLE, BOTTLES):
        with Video(data / "video" / name) as video:
            fps[name] = video.fps
    with tempfile.TemporaryDirectory(prefix="mediastorm-") as folder:
        settings, files = Settings.load(folder), [Path(folder, f"{name}.gesture") for name in MOVEMENTS]
        for file, (name, ((first, last), *_)) in zip(files, MOVEMENTS.values(), strict=True):
            api.cut_gesture(data / "video" / name, file, first / fps[name], last / fps[name])
        setup = api.choose(settings, gestures=files)
        setup.document["stages"]["match_gestures"]["parallelism"] = _TWO_WORKERS
        run = api.VideoRun(settings, setup, [data / "video" / name for name in fps], strict=True)
        events = list(run)
    for gesture, (name, spans) in MOVEMENTS.items():
        hits, wrong = set(), 0
        for event in (event for event in events if event["gesture"] == gesture):
            middle = (event["start"] + event["end"]) / 2 * fps[name]
            span = next((span for span in spans if event["stream"] == name and span[0] <= middle <= span[1]), None)
            wrong += span is None or span in hits
            hits |= {span} - {None}
        right, others = len(hits - {spans[0]}), len(spans) - 1
        yield Figure(f"gestures, {gesture}: recall of its {others} other occurrences", right / others, at_least=0.7)
        yield Figure(f"gestures, {gesture}: precision", right / max(right + wrong, 1), at_least=0.7)
    yield Figure("gestures, a frame's time in all stages", sum(run.summary()["stage_ms"].values()), "ms")
