"""The cameras of `bench shed`: each quarter of each video is a camera, and each video a task."""

import dataclasses
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mediastorm.errors import InputError
from mediastorm.shed.algorithm import frames
from mediastorm.shed.algorithm.model import Model, ReadingSource, ShedOptions, Task
from mediastorm.shed.algorithm.training import fit_source, fit_task
from mediastorm.shed.cameras import read_thumbnail
from mediastorm.shed.decider import Decider

_STEPS = 376


class Footage(NamedTuple):
    model: Model
    jpegs: dict[str, bytes]
    steps: list[dict[str, str]]  # camera: its key in `jpegs`


def footage(folder: Path) -> Footage:
    """Evenly spaced frames of each video: the first half to train, the second to test.

    The videos have no labels. A scene counts as busy when its whole frame has more foreground than in
    three quarters of the training frames.
    """
    half = _STEPS // 2
    sources: list[ReadingSource] = []
    tasks: list[Task] = []
    jpegs: dict[str, bytes] = {}
    for path in sorted(folder.glob("*.mp4")):
        wholes, quarters = _cut(path)
        scene = frames.fit_camera("foreground", wholes[:half])
        foreground = np.array([frames.measure(scene, whole) for whole in wholes[:half]])
        labels = (foreground > np.quantile(foreground, 0.75)).astype(int)
        columns = []
        for corner, shots in enumerate(quarters):
            name = f"{path.stem}/{corner}"
            thumbnails = [read_thumbnail(shot) for shot in shots[:half]]
            camera = frames.fit_camera("foreground", thumbnails)
            columns.append(np.array([frames.measure(camera, thumbnail) for thumbnail in thumbnails]))
            sources.append(fit_source(name, columns[-1], np.arange(half), 10, camera=camera))
            jpegs.update({f"{name}@{step}": shot for step, shot in enumerate(shots[half:])})
        tasks.append(fit_task(path.stem, ("quiet", "busy"), labels, sources[-4:], np.column_stack(columns)))
    steps = [{source.name: f"{source.name}@{step}" for source in sources} for step in range(half)]
    return Footage(Model(tuple(sources), tuple(tasks), ShedOptions(bins=10)), jpegs, steps)


def watch(video: Footage, method: str, budget: float, seed: int) -> tuple[np.ndarray, float]:
    """The decisions, and the processor seconds of decoding, features, planning and deciding together."""
    model = dataclasses.replace(video.model, options=dataclasses.replace(video.model.options, seed=seed))
    decider = Decider(model, video.jpegs.__getitem__, method)
    started = time.process_time()
    results = [decider.decide(step, readings, budget) for step, readings in enumerate(video.steps)]
    seconds = time.process_time() - started
    return np.array([[each["decision"] for each in result.decisions] for result in results]), seconds


def _cut(path: Path) -> tuple[list[np.ndarray], list[list[bytes]]]:
    """Thumbnails of whole frames, and the JPEGs of each quarter."""
    capture = cv2.VideoCapture(str(path))
    stride = max(1, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)) // _STEPS)
    wholes: list[np.ndarray] = []
    quarters: list[list[bytes]] = [[], [], [], []]
    while len(wholes) < _STEPS and all(capture.grab() for _ in range(stride)):
        frame = capture.retrieve()[1]
        wholes.append(frames.thumbnail(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)))
        parts = [part for band in np.array_split(frame, 2) for part in np.array_split(band, 2, axis=1)]
        for shots, part in zip(quarters, parts, strict=True):
            shots.append(cv2.imencode(".jpg", part, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes())
    capture.release()
    if len(wholes) < _STEPS:
        raise InputError(f"{path} has {len(wholes)} frames that can be read; the benchmark needs {_STEPS}")
    return wholes, quarters
