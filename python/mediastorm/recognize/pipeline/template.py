"""A template: which stages there are, and the adapters between them. Reading one checks all of it."""

import graphlib
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_PARALLELISM
from mediastorm.recognize.pipeline.stage import find_stage, make_stage
from mediastorm.toml_schema import Text, advise, at_least, check_keys, one_of, pop_tables, whole

FRAMES, EVENTS = "frames", "events"  # where every pipeline begins and ends
GATHERING = ("merge", "order")

_NAME = re.compile(r"[a-z0-9_-]{1,40}")
_MOST_STAGES = 32
_LATENCY = "0.05 seconds or more, or 0 for none"

_Workers = Annotated[int, whole(1, MAX_PARALLELISM)]
# Not a tuple of two: in a union with a bounded number, that crashes msgspec 0.23.
_Range = Annotated[list[_Workers], Meta(min_length=2, max_length=2)]
_WORKERS = f"a whole number from 1 to {MAX_PARALLELISM}, or [LEAST, MOST]"
_Tiles = Annotated[int, whole(1, 8)]
_Function = Annotated[str, Meta(pattern=":", description='"FILE.py:NAME" or "MODULE:NAME"')]
_SPLITTING = ("tiles", "duplicate", "split")
_StageKeys = TypedDict(
    "_StageKeys",
    {
        "run": Text,
        "from": Annotated[
            str | Annotated[list[str], Meta(min_length=1)], Meta(description="a name, or a list of them")
        ],
        "via": Annotated[str, one_of("round-robin", "duplicate", "tiles", "split", *GATHERING)],
        "split": _Function,
        "merge": _Function,
        "parallelism": Annotated[_Workers | _Range, Meta(description=_WORKERS)],
        "tiles": Annotated[tuple[_Tiles, _Tiles], Meta(description="[ACROSS, DOWN], each from 1 to 8")],
        "overlap": Annotated[int, whole(0, 1000)],
        "options": Annotated[dict, Meta(description='{ KEY = "VALUE", ... }')],
    },
)


@dataclass(frozen=True)
class Stage:
    name: str
    run: str = ""
    inputs: tuple[str, ...] = ()
    via: str = ""  # without one, it runs in the workers of the stage before it
    parallelism: tuple[int, int] = (1, 1)
    tiles: tuple[int, int] = (2, 2)
    overlap: int = 32
    options: dict[str, Any] = field(default_factory=dict)
    sticky: bool = False  # a stream keeps to one worker
    gathers: bool = False  # its value is a list of parts
    host: str = ""  # the stage whose workers run it: itself, if it has an adapter
    split: str = ""  # the user's function from a value to its parts
    merge: str = ""  # and from the parts to a value


@dataclass(frozen=True)
class Template:
    stages: dict[str, Stage]  # each after its inputs, from FRAMES to EVENTS
    folder: Path
    latency: Annotated[float | None, Meta(description=_LATENCY)] = 1.0
    patience: Annotated[float, at_least(2)] = 10.0

    @property
    def limits(self) -> dict[str, tuple[int, int]]:
        """The least and the most workers of each stage that has its own."""
        return {name: stage.parallelism for name, stage in self.stages.items() if stage.host == name}

    def after(self, name: str) -> list[Stage]:
        return [stage for stage in self.stages.values() if name in stage.inputs]


def parse_template(document: dict[str, Any], path: Path) -> Template:
    """`path` names it in errors, and its folder is where the template's own paths start."""
    top = dict(document)
    tables = pop_tables(path, top, "stages")
    check_keys(path, top, Template, stages=_StageKeys)
    if (latency := top.get("latency", Template.latency)) and not 0.05 <= latency < math.inf:
        raise UsageError(f"{path}: latency is {latency}; it must be {_LATENCY}")
    if not 0 < len(tables) <= _MOST_STAGES:
        raise UsageError(f"{path} has {len(tables)} stages; give 1 to {_MOST_STAGES}, each under [stages.NAME]")
    inputs: dict[str, tuple[str, ...]] = {}
    for name, keys in tables.items():
        if not _NAME.fullmatch(name) or name in (FRAMES, EVENTS):
            advice = f"use 1 to 40 of a-z, 0-9, _ and -, but not {FRAMES} or {EVENTS}"
            raise UsageError(f"{path}: {name!r:.80} cannot name a stage; {advice}")
        check_keys(f"{path}, stage {name}", keys, _StageKeys, top=Template)
        given = keys.get("from", [FRAMES, *inputs][-1])
        inputs[name] = tuple(dict.fromkeys([given] if isinstance(given, str) else given))
        if (unknown := next((one for one in inputs[name] if one not in (FRAMES, *tables)), None)) is not None:
            advice = advise(unknown, [FRAMES, *tables])
            raise UsageError(f"{path}, stage {name}: there is no stage {unknown!r:.80} to read from; {advice}")
    try:
        order = list(graphlib.TopologicalSorter(inputs).static_order())
    except graphlib.CycleError as error:
        cycle = " > ".join(error.args[1])
        raise UsageError(f"{path} has a cycle, {cycle}; let one of them read from an earlier stage") from None

    wiring = _Wiring(path.absolute().parent)
    for name in (name for name in order if name != FRAMES):
        try:
            wiring.add(name, inputs[name], tables[name])
        except UsageError as error:
            raise UsageError(f"{path}, stage {name}: {error}") from None
    leaves = tuple(name for name in tables if not any(name in others for others in inputs.values()))
    stages = wiring.stages | {EVENTS: Stage(EVENTS, inputs=leaves, via="order", gathers=True, host=EVENTS)}
    return Template(stages, wiring.folder, latency or None, top.get("patience", Template.patience))


class _Wiring:
    """Follows, from stage to stage, whether a frame travels in parts and whether a stream's frames keep their order."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.stages = folder, {FRAMES: Stage(FRAMES, host=FRAMES)}
        self._in_parts: set[str] = set()
        self._in_order = {FRAMES}

    def add(self, name: str, inputs: tuple[str, ...], keys: dict[str, Any]) -> None:
        via, run, options = keys.get("via", ""), keys.get("run", name), keys.get("options", {})
        hint = keys.get("parallelism", 1)
        least, most = (hint, hint) if isinstance(hint, int) else hint
        if least > most:
            raise UsageError(f"parallelism is {hint}; it must be {_WORKERS}")
        make_stage(run, options, self.folder)
        sticky = bool(getattr(find_stage(run, self.folder), "sticky", False))
        in_parts = (len(inputs) > 1 and via in GATHERING) or inputs[0] in self._in_parts

        if len(inputs) > 1 and via not in GATHERING and (via or len({self.stages[one].host for one in inputs}) > 1):
            raise UsageError('it reads from several stages in other workers; give it via = "merge"')
        if via in _SPLITTING and in_parts:
            raise UsageError(f'its input is in parts already; put a stage with via = "merge" before this {via!r}')
        if via == "merge" and not in_parts:
            raise UsageError('there is nothing to merge; use via = "round-robin", or split the frame before')
        if via != "tiles" and keys.keys() & {"tiles", "overlap"}:
            raise UsageError('tiles and overlap need via = "tiles"')
        split, merge, gathers = keys.get("split", ""), keys.get("merge", ""), in_parts and via in GATHERING
        if (via == "split") != bool(split):
            raise UsageError('via = "split" and split = "FILE.py:NAME" go together; give both')
        if merge and not gathers:
            raise UsageError('merge needs an input that is in parts, and via = "merge" or "order"')
        for function in filter(None, (split, merge)):
            make_stage(function, {}, self.folder)
        if most > 1 and via in ("", "order"):
            what = "runs in one worker" if via else "shares the workers of the stage before it"
            raise UsageError(f'it {what}; for a parallelism of its own, give it an adapter such as via = "round-robin"')
        in_order = via == "order" or self._in_order.issuperset(inputs)
        if sticky and not in_order:
            raise UsageError('it is sticky, but its frames may overtake each other; give it via = "order"')

        if in_order and (sticky or most == 1 or via == "duplicate"):
            self._in_order.add(name)
        if via in _SPLITTING or (in_parts and via not in GATHERING):
            self._in_parts.add(name)
        host = name if via else self.stages[inputs[0]].host
        tiles, overlap = tuple(keys.get("tiles", Stage.tiles)), keys.get("overlap", Stage.overlap)
        self.stages[name] = Stage(
            name, run, inputs, via, (least, most), tiles, overlap, options, sticky, gathers, host, split, merge
        )
