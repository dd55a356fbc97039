"""The TOML file that names a chain's stages."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from mediastorm.errors import UsageError
from mediastorm.features.user_models import located
from mediastorm.filter.algorithm.classifier import CLASSIFIERS
from mediastorm.filter.algorithm.learners import LEARNERS
from mediastorm.filter.algorithm.planner import PLANNED
from mediastorm.filter.algorithm.trellis import Links
from mediastorm.limits import MAX_CHAIN_REPLICAS, MAX_CHAIN_STAGES, MAX_CHAIN_STREAMS, NAME
from mediastorm.toml_schema import Positive, Switch, Text, at_least, check_keys, one_of, pop_tables, read_toml, whole

VECTOR, PIXELS = "vector", "pixels"

_STAGE_NAME = re.compile(r"[\w-]{1,64}")
_Labels = Annotated[tuple[str | int | float | bool, ...], Meta(min_length=1, description='labels, such as ["pear"]')]
_Rates = tuple[Annotated[float, Meta(gt=0)], ...]
_RATES = f"items a second, above 0, or a list of them for up to {MAX_CHAIN_REPLICAS}"
_Point = Annotated[float, Meta(ge=0, le=1)]
_LINKS = "a list of this stage's replicas for each one of the stage before, such as [[0], [0, 1]]"
_Weights = Annotated[dict[str, Positive], Meta(min_length=1, max_length=MAX_CHAIN_STREAMS)]
_WEIGHTS = f"1 to {MAX_CHAIN_STREAMS} weights above 0, such as {{ shop = 2, web = 1 }}"


@dataclass(frozen=True)
class ChainOptions:
    """The keys above the first heading. docs/jobs/filter.md describes them."""

    features: Text = "mpeg7"
    file: Text = ""
    split: Text = ""
    seed: Annotated[int, whole(0, 2**32)] = 0
    false_alarm_cost: Annotated[float, at_least(0, "a number")] = 1.0
    deadline: Annotated[float, at_least(0.1)] = 10.0
    interval: Annotated[float, at_least(0.1)] = 1.0
    learner: Annotated[str, one_of(PLANNED, *LEARNERS)] = PLANNED
    overflow: Switch = True
    into: Annotated[str, Meta(pattern=rf"^({NAME.pattern})?\Z", description="a collection")] = ""
    versioned: Switch = False
    objective: Annotated[str, one_of("sum", "product")] = "sum"
    streams: Annotated[_Weights, Meta(description=_WEIGHTS)] = field(default_factory=lambda: {"all": 1.0})


@dataclass(frozen=True)
class Label:
    """Which items should pass a stage. With neither `keep` nor `drop`, its column is of true and false."""

    column: str
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()


@dataclass(frozen=True)
class StageSpec:
    name: str
    column: Text
    features: Text
    keep: _Labels = ()
    drop: _Labels = ()
    capacity: Annotated[_Rates, Meta(min_length=1, max_length=MAX_CHAIN_REPLICAS, description=_RATES)] = (math.inf,)
    classifier: Annotated[str, one_of(*CLASSIFIERS)] = "kernel"
    onnx: Text = ""
    function: Annotated[str, Meta(pattern=":", description='"FILE.py:NAME" or "MODULE:NAME"')] = ""
    start: Annotated[_Point | None, Meta(description="a rate from 0 to 1")] = None
    bounds: Annotated[tuple[_Point, _Point], Meta(description="two rates from 0 to 1, as in [0.01, 0.2]")] = (0.0, 1.0)
    links: Annotated[Links, Meta(description=_LINKS)] = ()

    @property
    def label(self) -> Label:
        return Label(self.column, tuple(map(str, self.keep)), tuple(map(str, self.drop)))


def is_point(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1


def read_stage_file(path: Path) -> tuple[ChainOptions, list[StageSpec]]:
    document = read_toml(path)
    tables = pop_tables(path, document, "stages")
    options = checked_options(str(path), document)
    if not tables:
        raise UsageError(f'{path} has no stages; add [stages.NAME] with column = "..." and keep = [...]')
    if len(tables) > MAX_CHAIN_STAGES:
        raise UsageError(f"{path} has {len(tables)} stages; the limit is {MAX_CHAIN_STAGES}")
    stages = [_stage(path, name, {"column": name, "features": options.features} | tables[name]) for name in tables]
    if len({stage.features == VECTOR for stage in stages}) > 1:
        raise UsageError(f'{path} mixes stages on vectors and on photos; put features = "vector" above the headings')
    for senders, stage in zip((1, *(len(one.capacity) for one in stages)), stages, strict=False):
        named, replicas = {replica for own in stage.links for replica in own}, range(len(stage.capacity))
        if stage.links and (len(stage.links) != senders or not all(stage.links) or named != set(replicas)):
            raise UsageError(
                f"{path}, stage {stage.name}: links needs {senders} lists, one for each replica before it, none "
                f"empty, and together they must name its replicas {', '.join(map(str, replicas))}"
            )
    return options, stages


def checked_options(where: str, values: dict[str, Any]) -> ChainOptions:
    return ChainOptions(**check_keys(where, values, ChainOptions, stages=StageSpec))


def _stage(path: Path, name: str, keys: dict[str, Any]) -> StageSpec:
    where = f"{path}, stage {name}"
    if not _STAGE_NAME.fullmatch(name):
        raise UsageError(f"{where:.200}: name it with 1 to 64 letters, digits, _ and -")
    keys |= {key: [keys[key]] for key in ("keep", "drop", "capacity") if not isinstance(keys.get(key, []), list)}
    keys = check_keys(where, keys, StageSpec, top=ChainOptions)
    for rivals in (("keep", "drop"), ("classifier", "onnx", "function")):
        if len(given := [key for key in rivals if key in keys]) > 1:
            raise UsageError(f"{where} has both {given[0]} and {given[1]}; take one out")
    if keys["features"] == PIXELS and not (keys.get("onnx") or keys.get("function")):
        raise UsageError(f'{where}: "pixels" are for your own onnx or function; to fit a classifier, use "mpeg7"')
    files = ["onnx", "function"] + ["features"] * keys["features"].lower().endswith(".onnx")
    keys |= {key: located(keys[key], path.parent) for key in files if key in keys}
    low, high = keys.get("bounds", (0, 1))
    if not low <= keys.get("start", low) <= high:
        raise UsageError(f"{where}: give the lower of its bounds first, and a start that lies between them")
    return StageSpec(name, **keys)
