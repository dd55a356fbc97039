"""What a stage is: `stage(value, frame, **options)`, or a class whose instances are called so."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mediastorm.errors import UsageError
from mediastorm.recognize.algorithm.tiles import Tile
from mediastorm.runtime.user_code import load_user_code
from mediastorm.settings import Settings
from mediastorm.toml_schema import advise

BUILT_IN = {
    "grey": "objects:grey",
    "sift": "objects:sift",
    "join_points": "objects:join_points",
    "match_gallery": "objects:MatchGallery",
    "verify": "objects:verify",
    "shrink": "gestures:shrink",
    "motion": "gestures:Flow",
    "match_gestures": "gestures:MatchGestures",
    "suppress": "gestures:Suppress",
}


@dataclass(frozen=True)
class Frame:
    """The frame that a value came from."""

    stream: str
    number: int
    time: float  # seconds
    width: int = 0  # of the pixels that the first stages were given
    height: int = 0
    tile: Tile | None = None  # between the adapters `tiles` and `merge`


@dataclass(frozen=True)
class Worker:
    """Given to a stage's `open`: which of how many copies it is."""

    index: int
    count: int
    shard: int  # its part of the work on each frame: `index` of `count` behind the adapter `duplicate`, else 0 of 1
    shards: int
    settings: Settings
    folder: Path  # the template's, to which its paths are relative


def find_stage(run: str, folder: Path) -> Any:
    """`run` is a built-in stage, FILE.py:NAME or MODULE:NAME."""
    if ":" not in run and run not in BUILT_IN:
        raise UsageError(f'there is no stage {run!r:.80}; {advise(run, BUILT_IN)} (your own is "FILE.py:NAME")')
    target = f"mediastorm.recognize.stages.{BUILT_IN[run]}" if run in BUILT_IN else run
    return load_user_code(target, f"the stage {run}", folder)


def make_stage(run: str, options: Mapping[str, Any], folder: Path) -> Callable[[Any, Frame], Any]:
    """Not yet opened."""
    found = find_stage(run, folder)
    is_class = bool(inspect.isclass(found))
    try:
        inspect.signature(found).bind(*(() if is_class else (None, None)), **options)
    except TypeError as error:
        raise UsageError(f"{run} cannot be called with (value, frame) and these options: {error}") from None
    return found(**options) if is_class else functools.partial(found, **options)
