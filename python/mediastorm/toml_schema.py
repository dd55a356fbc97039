"""Read a TOML file that a person wrote, and check it with msgspec.

A schema is a class whose `Annotated` fields are the keys. Each ends with a `Meta` that describes the value it takes.
"""

import difflib
import sys
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from mediastorm.errors import InputError, UsageError
from mediastorm.limits import MAX_TEXT_FILE_BYTES

_LARGEST = sys.float_info.max  # as a bound, it keeps out inf and nan


def whole(low: int, high: int) -> Meta:
    return Meta(ge=low, le=high, description=f"a whole number from {low} to {high}")


def at_least(low: float, what: str = "a number of seconds") -> Meta:
    return Meta(ge=low, le=_LARGEST, description=f"{what}, {low} or more")


def one_of(*choices: str) -> Meta:
    return Meta(pattern=rf"^({'|'.join(choices)})\Z", description="one of " + ", ".join(f'"{c}"' for c in choices))


Text = Annotated[str, Meta(description="text in quotes")]
Switch = Annotated[bool, Meta(description="true or false")]
Finite = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
Positive = Annotated[float, Meta(gt=0, le=_LARGEST, description="a number above 0")]


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > MAX_TEXT_FILE_BYTES:
        raise InputError(f"{path} holds more than {MAX_TEXT_FILE_BYTES // 2**20} MiB; check the path")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := read_text(path))
    except tomllib.TOMLDecodeError as error:
        pasted = "; type its curly quotes and no-break spaces as plain ones" if set(text) & set("\u00a0“”") else ""
        raise UsageError(f"{path} is not valid TOML: {error}{pasted}") from None


def pop_tables(path: Path, document: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    """Take out what stands under the headings [KEY.NAME]."""
    try:
        return msgspec.convert(document.pop(key, {}), dict[str, dict])
    except msgspec.ValidationError:
        raise UsageError(f"{path}: give each of the {key} a heading of its own, [{key}.NAME]") from None


def keys_of(schema: object) -> dict[str, Any]:
    return {key: hint for key, hint in schema.__annotations__.items() if hasattr(hint, "__metadata__")}


def check_keys(where: object, values: Mapping[str, Any], schema: object, **headings: object) -> dict[str, Any]:
    """The values, in the schema's types. `headings` has the schemas of the file's other parts, its `top` among them."""
    hints, checked = keys_of(schema), {}
    for key, value in values.items():
        if key not in hints:
            advice = advise(key, [*hints, *(heading for heading in headings if heading != "top")])
            if place := next((heading for heading, other in headings.items() if key in keys_of(other)), None):
                advice = "move it " + ("above the first heading" if place == "top" else f"under [{place}.NAME]")
            raise UsageError(f"{where}: there is no key {key!r} here; {advice}")
        try:  # msgspec takes no NumPy float, which a caller in Python may give
            checked[key] = msgspec.convert(float(value) if isinstance(value, float) else value, hints[key])
        except msgspec.ValidationError:
            secret = (
                "password" in key or "secret" in key or "@" in str(value) or "{" in str(value)
            )  # a URL or a table may hold one too
            quoted = isinstance(value, str) and value.replace(".", "", 1).isdigit()
            advice = hints[key].__metadata__[-1].description + (", without quotes" if quoted else "")
            raise UsageError(
                f"{where}: {key} is {'wrong' if secret else repr(value):.200}; it must be {advice}"
            ) from None
    return checked


def advise(word: str, known: Iterable[str]) -> str:
    names = list(known)
    if near := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {near[0]!r}?"
    return f"choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"
