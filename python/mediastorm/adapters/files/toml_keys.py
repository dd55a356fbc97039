"""Read a TOML file that a person wrote, and check its keys against rules that can explain themselves."""

import contextlib
import difflib
import math
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeGuard

from mediastorm.adapters.files.text import read_text
from mediastorm.errors import UsageError

Rule = tuple[Callable[[Any], bool], str]  # a test of a value, and what it asks for

# What web pages and word processors put in place of spaces and quotes.
_PASTED = str.maketrans("\u00a0\u201c\u201d", ' ""')

TEXT: Rule = (lambda value: isinstance(value, str), "text in quotes")
SWITCH: Rule = (lambda value: isinstance(value, bool), "true or false")


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf


def whole(low: int, high: int) -> Rule:
    return lambda value: type(value) is int and low <= value <= high, f"a whole number from {low} to {high}"


def seconds(least: float) -> Rule:
    return lambda value: is_number(value) and value >= least, f"a number of seconds, {least} or more"


def one_of(*choices: str) -> Rule:
    return lambda value: value in choices, "one of " + ", ".join(f'"{choice}"' for choice in choices)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(text.translate(_PASTED))
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def pop_tables(path: Path, document: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    """Take out what stands under the headings [KEY.NAME]."""
    tables = document.pop(key, {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError(f"{path}: give each of the {key} a heading of its own, [{key}.NAME]")
    return tables


def check_keys(
    where: str, values: Mapping[str, Any], rules: Mapping[str, Rule], places: Mapping[str, Iterable[str]]
) -> None:
    """`places` has the file's headings, with "" for its top, and the keys that belong under each."""
    for key, value in values.items():
        if key not in rules:
            advice = advise(key, [*rules, *filter(None, places)])
            if (heading := next((heading for heading, keys in places.items() if key in keys), None)) is not None:
                advice = f"move it under a [{heading}.NAME] heading" if heading else "move it above the first heading"
            raise UsageError(f"{where}: there is no key {key!r} here; {advice}")
        accept, wanted = rules[key]
        if not accept(value):
            quoted = ", without quotes" if isinstance(value, str) and value[:1].isdigit() else ""
            raise UsageError(f"{where}: {key} is {value!r:.200}; it must be {wanted}{quoted}")


def advise(word: str, known: Iterable[str]) -> str:
    names = list(known)
    if near := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {near[0]!r}?"
    return f"choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"
