"""The TOML file that names a chain's stages."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mediastorm import limits
from mediastorm.adapters.files.toml_keys import (
    SWITCH,
    TEXT,
    Rule,
    check_keys,
    is_number,
    one_of,
    pop_tables,
    read_toml,
    seconds,
    whole,
)
from mediastorm.errors import UsageError
from mediastorm.methods.chains.classifier import CLASSIFIERS
from mediastorm.methods.chains.learners import LEARNERS

VECTOR, PIXELS = "vector", "pixels"

_STAGE_NAME = re.compile(r"[\w-]{1,64}")


@dataclass(frozen=True)
class Options:
    """The keys above the first heading. docs/filter.md describes them."""

    features: str = "mpeg7"
    file: str = ""
    split: str = ""
    seed: int = 0
    false_alarm_cost: float = 1.0
    deadline: float = 10.0
    interval: float = 1.0
    learner: str = "probit"
    into: str = ""
    versioned: bool = False
    objective: str = "sum"
    streams: dict[str, float] = field(default_factory=lambda: {"all": 1.0})


@dataclass(frozen=True)
class StageSpec:
    name: str
    column: str
    labels: list[str]  # none for a column of true and false
    keep: bool  # whether those labels pass, or all others
    features: str
    capacity: list[float]  # items a second, for each replica
    classifier: str = "kernel"
    onnx: str = ""
    function: str = ""
    start: float | None = None


def is_point(value: object) -> bool:
    return is_number(value) and 0 <= value <= 1


def _listed(value: Any) -> list:
    return value if isinstance(value, list) else [value]


def _is_capacity(value: object) -> bool:
    rates = _listed(value)
    return 0 < len(rates) <= limits.MAX_CHAIN_REPLICAS and all(
        rate == math.inf or (is_number(rate) and rate > 0) for rate in rates
    )


def _is_streams(value: object) -> bool:
    return (
        isinstance(value, dict)
        and 0 < len(value) <= limits.MAX_CHAIN_STREAMS
        and all(is_number(weight) and weight > 0 for weight in value.values())
    )


_LABELS: Rule = (
    lambda value: value != [] and all(isinstance(label, str | int | float) for label in _listed(value)),
    'a label or a list of them, such as ["apple", "pear"]',
)
_OPTIONS: dict[str, Rule] = {
    "features": TEXT,
    "file": TEXT,
    "split": TEXT,
    "seed": whole(0, 2**32),
    "false_alarm_cost": (lambda value: is_number(value) and value >= 0, "a number, 0 or more"),
    "deadline": seconds(0.1),
    "interval": seconds(0.1),
    "learner": one_of(*LEARNERS),
    "into": (
        lambda value: value == "" or (isinstance(value, str) and bool(limits.NAME.fullmatch(value))),
        "a collection",
    ),
    "versioned": SWITCH,
    "objective": one_of("sum", "product"),
    "streams": (_is_streams, f"1 to {limits.MAX_CHAIN_STREAMS} weights above 0, such as {{ shop = 2, web = 1 }}"),
}
_STAGE: dict[str, Rule] = {
    "column": TEXT,
    "keep": _LABELS,
    "drop": _LABELS,
    "features": TEXT,
    "classifier": one_of(*CLASSIFIERS),
    "onnx": TEXT,
    "function": (lambda value: isinstance(value, str) and ":" in value, '"FILE.py:NAME" or "MODULE:NAME"'),
    "capacity": (_is_capacity, f"items a second, above 0, or a list of them for up to {limits.MAX_CHAIN_REPLICAS}"),
    "start": (is_point, "a false-alarm rate from 0 to 1"),
}
_PLACES = {"": _OPTIONS, "stages": _STAGE}


def read_stage_file(path: Path) -> tuple[Options, list[StageSpec]]:
    document = read_toml(path)
    tables = pop_tables(path, document, "stages")
    options = checked_options(str(path), document)
    if not tables:
        raise UsageError(f'{path} has no stages; add [stages.NAME] with column = "..." and keep = [...]')
    if len(tables) > limits.MAX_CHAIN_STAGES:
        raise UsageError(f"{path} has {len(tables)} stages; the limit is {limits.MAX_CHAIN_STAGES}")
    stages = [_stage(path, name, keys, options) for name, keys in tables.items()]
    if len({stage.features == VECTOR for stage in stages}) > 1:
        raise UsageError(f'{path} mixes stages on vectors and on photos; put features = "vector" above the headings')
    return options, stages


def checked_options(where: str, values: dict[str, Any]) -> Options:
    check_keys(where, values, _OPTIONS, _PLACES)
    return Options(**values)


def _stage(path: Path, name: str, keys: dict[str, Any], options: Options) -> StageSpec:
    where = f"{path}, stage {name}"
    if not _STAGE_NAME.fullmatch(name):
        raise UsageError(f"{where:.200}: name it with 1 to 64 letters, digits, _ and -")
    check_keys(where, keys, _STAGE, _PLACES)
    for rivals in (("keep", "drop"), ("classifier", "onnx", "function")):
        if len(given := [key for key in rivals if key in keys]) > 1:
            raise UsageError(f"{where} has both {given[0]} and {given[1]}; take one out")
    features = keys.get("features", options.features)
    if features == PIXELS and not (keys.get("onnx") or keys.get("function")):
        raise UsageError(f'{where}: "pixels" are for your own onnx or function; to fit a classifier, use "mpeg7"')

    def beside(file: str, suffix: str) -> str:
        return str((path.parent / Path(file).expanduser()).absolute()) if file.lower().endswith(suffix) else file

    module, colon, function = keys.get("function", "").rpartition(":")
    return StageSpec(
        name=name,
        column=keys.get("column", name),
        labels=[str(label) for label in _listed(keys.get("keep", keys.get("drop", [])))],
        keep="drop" not in keys,
        features=beside(features, ".onnx"),
        capacity=[float(rate) for rate in _listed(keys.get("capacity", math.inf))],
        classifier=keys.get("classifier", "kernel"),
        onnx=beside(keys["onnx"], "") if keys.get("onnx") else "",
        function=beside(module, ".py") + colon + function,
        start=keys.get("start"),
    )
