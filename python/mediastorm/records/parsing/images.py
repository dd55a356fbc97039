"""Read and write the messages of the `images` topic."""

import base64
import binascii
from dataclasses import dataclass, replace

import orjson

from mediastorm.errors import InputError
from mediastorm.records.messages import check_size
from mediastorm.records.origins import UPLOADED, Origin
from mediastorm.records.parsing.fields import check_delete, check_id, check_tags, shown
from mediastorm.records.parsing.json_text import parse_json

_ORIGIN = "mediastorm.origin"
_FIELDS = ("id", "tags", "version", "delete", "image", "path", _ORIGIN)
_FRAMED = b"mediastorm.image.1\n"  # then a line of JSON, then the file: base64 would cost a third more


@dataclass(frozen=True)
class ImageMessage:
    id: str
    image: bytes | None = None
    path: str | None = None  # as given: whoever reads it must check that it is allowed
    tags: str | None = None  # a JSON object
    version: object = None  # as given: only a collection knows whether it takes one
    delete: bool = False
    origin: Origin = UPLOADED


def parse_image_message(payload: bytes | None, key: bytes | None) -> ImageMessage:
    """An image's bytes with its id as the key, or a JSON object. Raises InputError."""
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
    return ImageMessage(id, image, path, tags.decode() if tags else None, version, origin=Origin(*origin))


def image_bytes(value: object) -> bytes:
    """An `image` field: base64, with or without line breaks or a data: prefix, or bytes in Arrow."""
    if isinstance(value, bytes):
        return value
    try:
        text = value.split(",", 1)[-1] if isinstance(value, str) and value.startswith("data:") else value
        return base64.b64decode("".join(text.split()), validate=True)  # type: ignore[attr-defined]
    except (AttributeError, ValueError, binascii.Error):
        raise InputError(f"its image is {shown(value)}; give the file's bytes in base64. No URL is fetched") from None


def encode_image_message(message: ImageMessage) -> bytes:
    """The JSON form, which needs no key."""
    fields = {
        "id": message.id,
        "image": None if message.image is None else base64.b64encode(message.image).decode(),
        "path": message.path,
        "tags": orjson.Fragment(message.tags) if message.tags else None,
        "version": message.version,
        "delete": message.delete or None,
        _ORIGIN: None if message.origin == UPLOADED else list(message.origin),
    }
    return orjson.dumps({name: value for name, value in fields.items() if value is not None})


def frame_image_message(message: ImageMessage) -> bytes:
    """The form in which `add` sends a file."""
    return b"".join([_FRAMED, encode_image_message(replace(message, image=None)), b"\n", message.image or b""])
