"""The TOML file that names a chain's stages."""

import math
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mediastorm import limits
from mediastorm.adapters.shedding.task_file import advise, is_number
from mediastorm.adapters.shedding.text import read_text
from mediastorm.errors import UsageError
from mediastorm.methods.chains.classifier import CLASSIFIERS
from mediastorm.methods.chains.learners import LEARNERS

VECTOR, PIXELS = "vector", "pixels"
NAME = re.compile(r"[a-z0-9_-]{1,64}")

_STAGE_NAME = re.compile(r"[\w-]{1,64}")
_Rule = tuple[Callable[[Any], bool], str]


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


def _one_of(*choices: str) -> _Rule:
    return lambda value: value in choices, "one of " + ", ".join(f'"{choice}"' for choice in choices)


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


_TEXT: _Rule = (lambda value: isinstance(value, str), "text in quotes")
_SECONDS: _Rule = (lambda value: is_number(value) and value >= 0.1, "a number of seconds, 0.1 or more")
_LABELS: _Rule = (
    lambda value: value != [] and all(isinstance(label, str | int | float) for label in _listed(value)),
    'a label or a list of them, such as ["apple", "pear"]',
)
_OPTIONS: dict[str, _Rule] = {
    "features": _TEXT,
    "file": _TEXT,
    "split": _TEXT,
    "seed": (lambda value: type(value) is int and 0 <= value < 2**32, "a whole number, 0 or more"),
    "false_alarm_cost": (lambda value: is_number(value) and value >= 0, "a number, 0 or more"),
    "deadline": _SECONDS,
    "interval": _SECONDS,
    "learner": _one_of(*LEARNERS),
    "into": (lambda value: value == "" or (isinstance(value, str) and bool(NAME.fullmatch(value))), "a collection"),
    "versioned": (lambda value: isinstance(value, bool), "true or false"),
    "objective": _one_of("sum", "product"),
    "streams": (_is_streams, f"1 to {limits.MAX_CHAIN_STREAMS} weights above 0, such as {{ shop = 2, web = 1 }}"),
}
_STAGE: dict[str, _Rule] = {
    "column": _TEXT,
    "keep": _LABELS,
    "drop": _LABELS,
    "features": _TEXT,
    "classifier": _one_of(*CLASSIFIERS),
    "onnx": _TEXT,
    "function": (lambda value: isinstance(value, str) and ":" in value, '"FILE.py:NAME" or "MODULE:NAME"'),
    "capacity": (_is_capacity, f"items a second, above 0, or a list of them for up to {limits.MAX_CHAIN_REPLICAS}"),
    "start": (is_point, "a false-alarm rate from 0 to 1"),
}


def read_stage_file(path: Path) -> tuple[Options, list[StageSpec]]:
    try:
        document = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    tables = document.pop("stages", None)
    options = checked_options(str(path), document)
    if not tables or not isinstance(tables, dict) or not all(isinstance(keys, dict) for keys in tables.values()):
        raise UsageError(f'{path}: give each stage a heading, [stages.NAME], with column = "..." and keep = [...]')
    if len(tables) > limits.MAX_CHAIN_STAGES:
        raise UsageError(f"{path} has {len(tables)} stages; the limit is {limits.MAX_CHAIN_STAGES}")
    stages = [_stage(path, name, keys, options) for name, keys in tables.items()]
    if len({stage.features == VECTOR for stage in stages}) > 1:
        raise UsageError(f'{path} mixes stages on vectors and on photos; put features = "vector" above the headings')
    return options, stages


def checked_options(where: str, values: dict[str, Any]) -> Options:
    _check(where, values, _OPTIONS)
    return Options(**values)


def _stage(path: Path, name: str, keys: dict[str, Any], options: Options) -> StageSpec:
    where = f"{path}, stage {name}"
    if not _STAGE_NAME.fullmatch(name):
        raise UsageError(f"{where:.200}: name it with 1 to 64 letters, digits, _ and -")
    _check(where, keys, _STAGE)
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


def _check(where: str, values: dict[str, Any], rules: dict[str, _Rule]) -> None:
    for key in values:
        if key in _OPTIONS and key not in rules:
            raise UsageError(f"{where}: {key} is for the whole chain; move it above the first heading")
        if key not in rules:
            known = [*rules, "stages"] if rules is _OPTIONS else list(rules)
            advice = "move it under a [stages.NAME] heading" if key in _STAGE else advise(key, known)
            raise UsageError(f"{where}: there is no key {key!r} here; {advice}")
        if not rules[key][0](values[key]):
            raise UsageError(f"{where}: {key} is {values[key]!r:.200}; it must be {rules[key][1]}")
