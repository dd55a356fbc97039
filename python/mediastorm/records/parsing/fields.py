"""The rules for one value of each field. Faster checks of whole columns leave every doubtful value to these."""

import datetime
import functools
import math
import re
import reprlib
import uuid
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import orjson

from mediastorm.errors import InputError
from mediastorm.limits import MAX_ID_BYTES, MAX_TAG_NAME_BYTES, MAX_TAG_NESTING, MAX_TAGS, MAX_TAGS_BYTES
from mediastorm.records.spec import Spec

FIELDS = ("id", "vector", "vectors", "points", "tags", "version", "delete")
NO_ID = "it has no id; give each record an id"
NO_VECTOR = "it has no vector; give vector (or embedding), vectors, update, or delete: true"
NO_TEXT = "it has no text; give text, vector, or delete: true"
NO_TEXT_SIDE = (
    "the collection's features take no text; that needs a collection whose model does, such as "
    "google/siglip-base-patch16-224 for photos or sentence-transformers/all-MiniLM-L6-v2 for texts"
)
BOTH_VECTORS = "it has both vector and vectors; give one of them"
LONE_POINTS = "it has points but no vectors; give its vectors as a list under vectors"

_EXACT_FLOATS = 2**53
_WHOLE_NUMBER = re.compile(r"\s*([+-]?[0-9]{1,30})(\.0*)?\s*")
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False, "": False}


def shown(value: object) -> str:
    """A user's value, short and safe to put in a message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # an integer of thousands of digits
        return "a very long number"


@functools.lru_cache(maxsize=64)
def find_fields(names: tuple) -> dict[str, str]:
    """Which of these column names holds each field. An exact name wins over one in another case."""
    loose = {name.strip().lower(): name for name in reversed(names) if isinstance(name, str)}
    loose |= {name: name for name in names}
    found = {field: loose[field] for field in FIELDS if field in loose}
    if "vector" not in found and "embedding" in loose:
        found["vector"] = loose["embedding"]
    if "vectors" not in found:
        found.pop("points", None)  # without vectors it is some other column, such as a score
    return found


def check_id(value: object) -> bytes:
    """The id as UTF-8."""
    if type(value) is not str:
        value = _id_text(_plain(value))
    try:
        encoded = value.encode()
    except UnicodeEncodeError:
        raise InputError("its id is not valid UTF-8; save the input as UTF-8") from None
    if not encoded:
        raise InputError("its id is empty; give each record an id")
    if len(encoded) > MAX_ID_BYTES:
        raise InputError(f"its id has {len(encoded)} bytes; the limit is {MAX_ID_BYTES}")
    return encoded


def _id_text(value: object) -> str:
    if value is None:
        raise InputError(NO_ID)
    if isinstance(value, str):
        return value
    if type(value) is int and value.bit_length() < 8 * MAX_ID_BYTES:
        return str(value)
    if isinstance(value, float):
        if abs(value) >= _EXACT_FLOATS:
            raise InputError(f"its id {value!r} is a float too large to have kept its digits; give ids as text")
        return str(int(value)) if value.is_integer() else repr(value)
    raise InputError(f"its id is {shown(value)}; an id is text or a number, of at most {MAX_ID_BYTES} bytes")


def is_version(value: object) -> bool:
    """Text such as v1.2 cannot order writes. In a collection without versions, it is a tag."""
    return value is not None and not (isinstance(value, str) and value and not _WHOLE_NUMBER.fullmatch(value))


def check_version(value: object, spec: Spec) -> int:
    value = _plain(value)
    if value is None or (isinstance(value, str) and not value):
        if spec.versioned:
            raise InputError("it has no version, which this collection needs; give each record a whole number")
        return 0
    if not spec.versioned:
        raise InputError("it has a version, but the collection has none; leave it out, or create one with --versioned")
    if isinstance(value, str) and (digits := _WHOLE_NUMBER.fullmatch(value)):
        value = int(digits[1])
    elif isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOATS:
        value = int(value)
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise InputError(f"its version is {shown(value)}; a version is a whole number that fits 64 bits with a sign")
    return value


def check_delete(value: object) -> bool:
    value = _plain(value)
    if value is None or (isinstance(value, int | float) and value in (0, 1)):
        return bool(value)
    if isinstance(value, str) and value.strip().lower() in _TRUTHS:
        return _TRUTHS[value.strip().lower()]
    raise InputError(f"its delete is {shown(value)}; give true or false")


def check_tags(given: object, others: Iterable[tuple[object, object]] = ()) -> bytes | None:
    """The `tags` field and a record's other fields as one JSON object. A null or NaN is a missing tag."""
    tags = _tag_object((*_tag_pairs(given), *others), "", 0)
    if len(tags) > MAX_TAGS:
        raise InputError(f"it has {len(tags)} tags; the limit is {MAX_TAGS}")
    try:
        encoded = orjson.dumps(tags)
    except TypeError:
        raise InputError("its tags are not valid UTF-8; save the input as UTF-8") from None
    if len(encoded) > MAX_TAGS_BYTES:
        raise InputError(f"its tags take {len(encoded)} bytes as JSON; the limit is {MAX_TAGS_BYTES}")
    return encoded if tags else None


def check_patch(patch: Mapping[Any, Any]) -> dict[str, Any]:
    """Tags in which a null stays, since it removes one."""

    def with_nulls(given: Mapping[Any, Any], checked: dict[str, Any]) -> dict[str, Any]:
        for name, value in given.items():
            if isinstance(value, Mapping) and name in checked:
                with_nulls(value, checked[name])
            elif isinstance(name, str) and name not in checked:
                check_tags({name: True})
                checked[name] = None
        return checked

    if len(patch) > 2 * MAX_TAGS:
        raise InputError(f"its update names {len(patch)} tags; a record has at most {MAX_TAGS}")
    return with_nulls(patch, orjson.loads(check_tags(dict(patch)) or "{}"))


def is_missing(value: object) -> bool:
    """As an empty cell of any table is."""
    return value is None or (isinstance(value, str) and not value) or (isinstance(value, float) and math.isnan(value))


def is_one_tag(given: object) -> bool:
    """Whether a record's field named tags holds a value, such as a list of labels, and not all its tags."""
    if isinstance(given, str):
        return given.strip() not in ("", "null") and not given.lstrip().startswith("{")
    return isinstance(given, list | tuple | np.ndarray) and len(given) > 0 and type(given[0]) is not tuple


def record_tags(given: object, others: Iterable[tuple[object, object]]) -> bytes | None:
    return check_tags(None, [("tags", given), *others]) if is_one_tag(given) else check_tags(given, others)


def text_name(names: Iterable[str]) -> str | None:
    """Which of these tags or columns holds a record's text."""
    return max((name for name in names if name.strip().lower() == "text"), key="text".__eq__, default=None)


def text_in(tags: str | None) -> str:
    found = orjson.loads(tags or "{}")
    if not (name := text_name(found)):
        raise InputError(NO_TEXT)
    return check_text(found[name])


def check_text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"its text is {shown(value)}; give some words")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise InputError("its text is not valid UTF-8; save the input as UTF-8") from None
    if size > MAX_TAGS_BYTES:
        raise InputError(f"its text has {size} bytes; the limit is {MAX_TAGS_BYTES}")
    return value


def _tag_pairs(given: object) -> Iterable[tuple[object, object]]:
    if type(given) is dict:
        return given.items()
    tags = _plain(given)
    if isinstance(tags, str):
        try:
            tags = orjson.loads(tags.strip() or "null")
        except orjson.JSONDecodeError:
            tags = given
    if tags is None:
        return ()
    if isinstance(tags, Mapping):
        return tags.items()
    if isinstance(tags, list) and all(type(pair) is tuple and len(pair) == 2 for pair in tags):
        return tags  # an Arrow map
    raise InputError(f'its tags are {shown(given)}; give an object such as {{"site": "a"}}')


def _tag_object(pairs: Iterable[tuple[object, object]], path: str, depth: int) -> dict[str, object]:
    tags: dict[str, object] = {}
    for name, value in pairs:
        if type(value) is not str and (value := _tag_value(f"{path}{name}" if path else name, value, depth)) is None:
            continue
        if type(name) is not str:
            name = _plain(name)
            name = str(name) if path and type(name) is int else name
        if not isinstance(name, str) or not 0 < len(name.encode(errors="replace")) <= MAX_TAG_NAME_BYTES:
            raise InputError(f"a tag is named {shown(name)}; a name is text of 1 to {MAX_TAG_NAME_BYTES} bytes")
        if tags.setdefault(name, value) != value:
            raise InputError(f"its tag {shown(path + name)} is given twice, with different values; keep one")
    return tags


def _nested_value(name: object, value: Any, depth: int) -> object:
    if depth == MAX_TAG_NESTING:
        raise InputError(f"its tag {shown(name)} nests lists and objects more than {MAX_TAG_NESTING} deep; flatten it")
    if len(value) > MAX_TAGS_BYTES // 2:
        raise InputError(f"its tag {shown(name)} has {len(value)} values; all tags must fit {MAX_TAGS_BYTES} bytes")
    if isinstance(value, Mapping):
        return _tag_object(value.items(), f"{name}.", depth + 1)
    return [kept for one in value if (kept := _tag_value(name, one, depth + 1)) is not None]


def _tag_value(name: object, value: object, depth: int) -> object:
    if isinstance(value, list | tuple | Mapping) or (isinstance(value, np.ndarray) and value.ndim):
        return _nested_value(name, value, depth)
    value = _plain(value)
    if isinstance(value, datetime.date | datetime.time):
        return str(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise InputError(f"its tag {shown(name)} is a whole number of more than 64 bits; give it as text")
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise InputError(
        f"its tag {shown(name)} is {shown(value)}; a tag is text, a finite number, a boolean, a list or an object"
    )


def _plain(value: object) -> object:
    """The nearest value that JSON has. NaN is how pandas marks a missing one."""
    if value is None or type(value) is int or type(value) is bool:
        return value
    if isinstance(value, np.floating | np.datetime64):
        # Through its digits, a float32 of 0.1 stays 0.1.
        value = float(str(value)) if isinstance(value, np.floating) else str(value)
    elif isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, Decimal) and value.is_finite():
        value = int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, uuid.UUID):
        return str(value)
    return None if isinstance(value, float) and math.isnan(value) else value
