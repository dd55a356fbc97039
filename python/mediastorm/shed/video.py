"""Choose which of some videos or cameras to read, for `recognize`."""

import math
from collections.abc import Sequence

import numpy as np

from mediastorm.errors import InputError, UsageError
from mediastorm.io.video import Shot
from mediastorm.shed.algorithm import frames
from mediastorm.shed.algorithm.model import LEVELS, LONGEST_PAUSE, Camera, Model, ReadingSource, ShedOptions, Task
from mediastorm.shed.algorithm.shedder import Shedder
from mediastorm.shed.cameras import Measure, measures
from mediastorm.shed.classifiers import own_classifiers
from mediastorm.toml_schema import advise

_MOVING = 0.004  # of the pixels


class CameraChoice:
    """Call it on each frame. A stream is read for whole steps, so that a movement is seen without gaps.

    Without a model, it reads the streams in which something is likeliest to move.
    """

    def __init__(self, streams: Sequence[str], budget: float, model: Model | None = None) -> None:
        if not 0 < budget <= 1:
            raise UsageError(f"the budget is {budget}; give a share of the frames, above 0 and up to 1")
        self._measures = measures(model) if model else {stream: _motion() for stream in streams}
        model = model or _watching(streams)
        self._numbers = {source.name: at for at, source in enumerate(model.sources)}
        if strays := [stream for stream in streams if stream not in self._measures]:
            advice = advise(strays[0], self._measures) if self._measures else "it has none"
            raise UsageError(f"the model has no camera {strays[0]!r}; name each video with --stream: {advice}")
        if absent := self._numbers.keys() - set(streams):
            raise UsageError(f"the model also has the source {min(absent)!r}; give a video for each of its sources")
        self._shedder, self._budget = Shedder(model, classifiers=own_classifiers(model)), budget
        self._step: int | None = None
        self._values, self._chosen = np.full(len(streams), np.nan), set[int]()

    def __call__(self, shot: Shot) -> bool:
        step = self._shedder.model.options.step_of(shot.time)
        if self._step is None or step > self._step:
            self._begin(step)
        if (source := self._numbers[shot.stream]) not in self._chosen:
            return False
        try:
            self._values[source] = np.fmax(self._values[source], self._measures[shot.stream](shot.rgb))
        except InputError:
            self._values[source] = math.nan
        return True

    def _begin(self, step: int) -> None:
        if self._step is not None:
            self._shedder.step(self._values, self._budget, ahead=True)
            self._shedder.skip(min(step - self._step - 1, LONGEST_PAUSE))
        self._step, self._chosen = step, set(self._shedder.plan(self._budget).tolist())
        self._values[:] = np.nan


def _motion() -> Measure:
    """Whether the picture differs from the last one that was read."""
    last: list[np.ndarray] = []

    def measure(rgb: np.ndarray) -> float:
        last[:] = *last[-1:], frames.thumbnail(rgb)
        return float(frames.measure(Camera("foreground", last[0]), last[-1]) > _MOVING)

    return measure


def _watching(streams: Sequence[str]) -> Model:
    """Each task says "still" unless it is sure, so its doubt is the chance of a movement. The chains learn."""
    levels, moves = np.repeat([[0.0], [1.0]], LEVELS, axis=1), np.array([[19.0, 1], [1, 4]])
    sources = tuple(ReadingSource(name, np.array([0.5]), levels, np.array([0.5, 0.5]), moves) for name in streams)
    certain, costs = (np.eye(2).clip(1e-9),), np.array([[0, 1000.0], [1, 0]])
    tasks = tuple(
        Task(name, ("still", "moving"), (name,), np.array([0.001, 0.999]), certain, costs) for name in streams
    )
    return Model(sources, tasks, ShedOptions(step=0.5))
