"""Read and write the messages of the `images` topic."""

import base64
import binascii
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import orjson

from mediastorm.errors import InputError
from mediastorm.records.messages import NOTHING, check_size
from mediastorm.records.origins import UPLOADED, Origin
from mediastorm.records.parsing.events import ObjectEvent, object_events
from mediastorm.records.parsing.fields import check_delete, check_id, check_tags, shown
from mediastorm.records.parsing.json_text import parse_json
from mediastorm.records.parsing.updates import is_update

_ORIGIN, _SOURCE = "mediastorm.origin", "mediastorm.source"
_FIELDS = ("id", "tags", "version", "delete", "image", "path", _ORIGIN, _SOURCE)
PHOTO_COLUMNS = ("image", "path", "file_name", "image_path", "img")
_FRAMED = b"mediastorm.image.1\n"  # then a line of JSON, then the file: base64 would cost a third more


@dataclass(frozen=True)
class ImageMessage:
    id: str
    image: bytes | None = None
    path: str | None = None  # as given: whoever reads it must check that it is allowed
    tags: str | None = None  # a JSON object
    version: object = None  # as given: only a collection knows whether it takes one
    delete: bool = False  # with a path, only if that object is gone
    origin: Origin = UPLOADED
    source: str | None = None  # the path or the URL that `image` was read from
    etag: str | None = None
    update: dict[str, Any] | None = None  # the whole message, if it is an update


def photo_column(names: Iterable[object]) -> str | None:
    """Which of a table's columns has the photos, or their paths."""
    loose = {name.strip().lower(): name for name in names if isinstance(name, str)}
    return next((loose[name] for name in PHOTO_COLUMNS if name in loose), None)


def parse_image_message(payload: bytes | None, key: bytes | None) -> ImageMessage | None:
    """An image's bytes with its id as the key, or a JSON object. None if it changes nothing. Raises InputError."""
    if payload == NOTHING:
        return None
    if not payload:
        raise InputError('the message is empty; to delete an image, send {"id": "a", "delete": true}')
    check_size(payload, "send a smaller copy, or its `path`")
    image = None
    if payload.startswith(_FRAMED):
        payload, _, image = payload.removeprefix(_FRAMED).partition(b"\n")
    elif not payload[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        if not key:
            raise InputError("it has no key; send an image's bytes with its id as the message key, or send JSON")
        return ImageMessage(check_id(key).decode(), payload)
    fields = parse_json(payload)
    if not isinstance(fields, dict):
        raise InputError("it is not one JSON object; send one image a message")
    if image is None and "image" not in fields and "path" not in fields:
        if (events := object_events(fields)) is not None:
            return _of_events(events)
        if is_update(update := fields if "where" in fields else {"id": key} | fields, None):
            return ImageMessage(check_id(update["id"]).decode() if update.get("id") else "", update=update)
    id, version = check_id(fields.get("id", key)).decode(), fields.get("version")
    if check_delete(fields.get("delete")):
        return ImageMessage(id, version=version, delete=True)
    tags = check_tags(fields.get("tags"), ((name, value) for name, value in fields.items() if name not in _FIELDS))
    image, path = fields.get("image", image), fields.get("path")
    if (image is None) == (path is None):
        raise InputError("it needs either image (in base64) or path, and not both")
    if path is not None and (not isinstance(path, str) or "\0" in path):
        raise InputError(f"its path is {shown(path)}; give a file's path as text")
    origin = fields.get(_ORIGIN, list(UPLOADED))
    if not isinstance(origin, list) or [type(part) is int and abs(part) < 2**63 for part in origin] != [True] * 3:
        raise InputError(f"its {_ORIGIN} is {shown(origin)}; leave it out")
    image = None if image is None else image_bytes(image)
    source = source if isinstance(source := fields.get(_SOURCE), str) else None
    return ImageMessage(id, image, path, tags.decode() if tags else None, version, False, Origin(*origin), source)


def _of_events(events: list[ObjectEvent]) -> ImageMessage | None:
    if len(events) > 1:
        raise InputError(f"it holds {len(events)} events; send each in a message of its own, as S3 does")
    return next((ImageMessage(check_id(url).decode(), path=url, delete=removed) for url, removed in events), None)


def image_bytes(value: object) -> bytes:
    """An `image` field: base64, with or without line breaks or a data: prefix, or bytes in Arrow."""
    if isinstance(value, bytes):
        return value
    try:
        text = value.split(",", 1)[-1] if isinstance(value, str) and value.startswith("data:") else value
        return base64.b64decode("".join(text.split()), validate=True)  # type: ignore[attr-defined]
    except (AttributeError, ValueError, binascii.Error):
        raise InputError(
            f"its image is {shown(value)}; give the file's bytes in base64, or an s3:// URL as its path"
        ) from None


def encode_image_message(message: ImageMessage) -> bytes:
    """The JSON form, which needs no key."""
    if message.update is not None:
        return orjson.dumps(message.update)
    fields = {
        "id": message.id,
        "image": None if message.image is None else base64.b64encode(message.image).decode(),
        "path": message.path,
        "tags": orjson.Fragment(message.tags) if message.tags else None,
        "version": message.version,
        "delete": message.delete or None,
        _ORIGIN: None if message.origin == UPLOADED else list(message.origin),
        _SOURCE: message.source,
    }
    return orjson.dumps({name: value for name, value in fields.items() if value is not None})


def frame_image_message(message: ImageMessage) -> bytes:
    """The form in which `add` sends a file."""
    if message.image is None:
        return encode_image_message(message)
    return b"".join([_FRAMED, encode_image_message(replace(message, image=None)), b"\n", message.image])
