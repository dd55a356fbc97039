"""The JSON of the `readings` and `control` topics."""

import codecs
import math
import reprlib
from collections.abc import Iterator
from typing import Any

import msgspec
import orjson

from mediastorm.errors import InputError
from mediastorm.shed.algorithm.model import Budget
from mediastorm.shed.times import seconds_of_date, seconds_of_number


def documents(payload: bytes) -> Iterator[object]:
    """One JSON value, or several as an array or as JSON Lines. A line that is not JSON comes as an InputError."""
    payload = payload.removeprefix(codecs.BOM_UTF8)
    try:
        whole = orjson.loads(payload)
    except orjson.JSONDecodeError:
        pass
    else:
        yield from whole if isinstance(whole, list) else [whole]
        return
    # Bytes that are not lines of objects, such as a bare JPEG, make one refusal and not hundreds.
    lines = payload.splitlines()
    for line in filter(bytes.strip, lines) if any(line.startswith(b'{"') for line in lines) else [payload]:
        try:
            yield orjson.loads(line)
        except orjson.JSONDecodeError as error:
            yield InputError(f"it is not JSON ({error}); write a missing value as null, and a frame in base64")


def parse_readings(document: object, dates: str) -> tuple[float, dict[str, Any]]:
    """A time in seconds, and what each source sent."""
    fields = _fields(document)
    if isinstance(fields.get("values"), dict):
        values = fields["values"]
    elif isinstance(fields.get("source"), str | int) and ("value" in fields or "image" in fields):
        values = {str(fields["source"]): fields.get("image", fields.get("value"))}
    else:
        raise InputError('it needs "source" with "value" or "image", or "values": {SOURCE: VALUE, ...}')
    return _time(fields, "time", dates), values


def parse_control(document: object, dates: str) -> tuple[float | str, float | None]:
    """A budget, and the time from which it holds if that is not at once."""
    fields = _fields(document)
    try:
        budget = msgspec.convert(given := fields.get("budget"), Budget)
    except msgspec.ValidationError:
        raise InputError(f'"budget" is {reprlib.repr(given)}; it must be a share from 0 to 1, or "auto"') from None
    return budget, _time(fields, "from", dates) if "from" in fields else None


def number_in(value: object) -> float | None:
    """A number, true or false, or a number in quotes. Otherwise None."""
    try:
        number = float(value) if isinstance(value, int | float | str) else math.nan
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _fields(document: object) -> dict[str, Any]:
    if isinstance(document, InputError):
        raise document
    if not isinstance(document, dict):
        raise InputError(f"it is {reprlib.repr(document)}; send a JSON object")
    return document


def _time(fields: dict[str, Any], key: str, dates: str) -> float:
    number = None if isinstance(value := fields.get(key), bool) else number_in(value)
    if number is None and not (isinstance(value, str) and 0 < len(value) < 100):
        raise InputError(f'"{key}" is {reprlib.repr(value)}; give seconds since 1970, or 2024-01-31T14:05:00Z')
    return seconds_of_date(str(value), dates) if number is None else seconds_of_number(number)
