"""What training produces: a Markov chain for each source and a naive Bayes classifier for each task."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from mediastorm.limits import MAX_SHED_BINS, MAX_SHED_CLASSES, MAX_SHED_SOURCES_PER_TASK
from mediastorm.toml_schema import Positive, Switch, Text, at_least, one_of, whole

BUILT_IN_FEATURES, OWN_FEATURE = ("foreground", "brightness", "edges"), "own"

Budget = Annotated[float, Meta(ge=0, le=1)] | Literal["auto"]
CameraFeature = Annotated[str, one_of(*BUILT_IN_FEATURES, OWN_FEATURE)]

# A step begins this share of its length early, so that a clock which ticks at 12:00:59 counts for 12:01.
_JITTER = 0.05

# A pause of up to this many steps gets decisions by prediction alone. A longer one is skipped.
LONGEST_PAUSE = 100

# The chains move between bins, but a classifier that saw only bins would throw away where in its bin a value lies.
LEVELS = 8


@dataclass(frozen=True)
class ShedOptions:
    """The top-level keys of a task file, which docs/jobs/shed.md describes."""

    time: Text = ""
    step: Annotated[float, at_least(0.001)] = 1.0
    dates: Annotated[Literal["", "day-first", "month-first"], Meta(description='"day-first" or "month-first"')] = ""
    bins: Annotated[int, whole(2, MAX_SHED_BINS)] = 20
    samples: Annotated[int, whole(2, 4096)] = 64
    memory: Annotated[int, whole(0, 10**6)] = 500
    max_wait: Annotated[int, whole(1, 10**9)] = 20
    prune: Switch = False
    seed: Annotated[int, whole(0, 2**32)] = 0
    budget: Annotated[Budget, Meta(description='a share from 0 to 1, or "auto"')] = "auto"
    ahead: Switch = False
    lateness: Annotated[float, at_least(0.001)] = 5.0
    max_delay: Annotated[float, at_least(0.001)] = 10.0

    def step_of(self, seconds: float) -> int:
        return math.floor(seconds / self.step + _JITTER)


@dataclass(frozen=True, eq=False)
class Camera:
    """Which number is taken from a frame. `background` is a small grey image, for the feature that needs one."""

    feature: CameraFeature
    background: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class ReadingSource:
    """A stream of readings, cut into M bins. The first and last bins are open, so every value has one."""

    name: str
    edges: np.ndarray  # (M - 1,) rising
    levels: np.ndarray  # (M, LEVELS) equally likely values of each bin, rising
    start: np.ndarray  # (M,) the belief before any reading
    transitions: np.ndarray  # (M, M) smoothed counts of moves from the row's bin to the column's
    cost: Positive = 1.0
    camera: Camera | None = None

    @property
    def bins(self) -> int:
        return len(self.levels)


@dataclass(frozen=True, eq=False)
class Task:
    """A choice among C classes, made from some sources. Between bins, likelihoods are interpolated."""

    name: str
    classes: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_SHED_CLASSES)]
    sources: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_SHED_SOURCES_PER_TASK)]
    prior: np.ndarray  # (C,)
    likelihoods: tuple[np.ndarray, ...]  # for each source (M, C): P(bin | class), to the power of its weight
    cost_matrix: np.ndarray  # (C, C): the cost of deciding the column's class when the row's is true
    label: str = ""  # the column of a table that holds the true class


@dataclass(frozen=True, eq=False)
class Model:
    """Tasks may share sources. One observation then serves them all."""

    sources: tuple[ReadingSource, ...]
    tasks: Annotated[tuple[Task, ...], Meta(min_length=1)]
    options: ShedOptions = field(default_factory=ShedOptions)
    # The fields of each of the user's own models: classifiers by their task, and features by their camera.
    classifiers: dict[str, dict[str, str]] = field(default_factory=dict)
    features: dict[str, dict[str, str]] = field(default_factory=dict)
