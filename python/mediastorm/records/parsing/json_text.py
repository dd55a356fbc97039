"""Parse JSON so that a bad value spoils only its own record."""

import json

import orjson

from mediastorm.errors import InputError
from mediastorm.limits import MAX_MESSAGE_RECORDS
from mediastorm.records.parsing.ipc import too_many_records


def parse_json(text: bytes) -> object:
    """The value, or an InputError (returned, not raised) that says why there is none."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        value = _parse_leniently(text)
    if type(value) is dict:
        if type(value.get("id")) is float:
            _restore_ids([value], [_parse_leniently(text, keep_digits=True)])
    elif type(value) is list and any(type(item) is dict and type(item.get("id")) is float for item in value):
        _restore_ids(value, _parse_leniently(text, keep_digits=True))
    return value


def _parse_leniently(text: bytes, keep_digits: bool = False) -> object:
    """Python's parser takes NaN, Infinity and broken UTF-8, which the checks of a record then name."""
    try:
        return json.loads(text.decode("utf-8-sig", "surrogateescape"), parse_float=str if keep_digits else None)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        return InputError(f"it is not valid JSON ({error.msg.removesuffix(' at')} at {line}column {error.colno})")
    except RecursionError:
        return InputError("its JSON is nested too deeply; flatten its tags")
    except ValueError:
        return InputError("its JSON has a number of thousands of digits")


def _restore_ids(records: list, exact: object) -> None:
    """A float has lost the digits of 1.10, or of an integer past 64 bits."""
    for record, twin in zip(records, exact if isinstance(exact, list) else (), strict=False):
        if type(record) is dict and type(twin) is dict and type(number := record.get("id")) is float:
            record["id"] = number if number.is_integer() and abs(number) < 2**53 else twin["id"]


def parse_values(payload: bytes) -> list[object]:
    """The values of a message that is one JSON value, an array of them or JSON Lines. Raises InputError."""
    # Counted before parsing, because a message of nothing but {} takes thirty times its size as Python objects.
    if len(payload) > MAX_MESSAGE_RECORDS and (payload.count(b"{") + payload.count(b"[") > 4 * MAX_MESSAGE_RECORDS):
        raise InputError(f"it holds over {4 * MAX_MESSAGE_RECORDS} JSON objects and lists; send smaller messages")
    whole = parse_json(payload)
    if not isinstance(whole, InputError):
        values = whole if isinstance(whole, list) else [whole]
        if len(values) > MAX_MESSAGE_RECORDS:
            raise too_many_records(len(values))
        if values and not any(isinstance(value, dict) for value in values):
            raise InputError('it holds no JSON object; send objects such as {"id": "a", "vector": [1, 2]}')
        return values
    if payload.count(b"\n") > MAX_MESSAGE_RECORDS:
        raise InputError(f"it has over {MAX_MESSAGE_RECORDS} lines; send smaller messages")
    values = [parse_json(line) for line in payload.split(b"\n") if line.strip()]
    if not any(isinstance(value, dict) for value in values):
        raise InputError(f"{whole}; send one JSON object, JSON Lines or an Arrow IPC stream")
    return values
