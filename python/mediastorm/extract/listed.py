"""Photos that are not a folder's files: the rows of a table or a manifest, and the objects under a prefix."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mediastorm.errors import InputError
from mediastorm.io.files.source import ListedRow
from mediastorm.io.images.folders import photo_id
from mediastorm.io.images.formats import is_image
from mediastorm.io.objects import is_url
from mediastorm.records.answers import Refusal
from mediastorm.records.parsing import fields
from mediastorm.records.parsing.images import ImageMessage, image_bytes, photo_column
from mediastorm.records.parsing.updates import check_update, is_update
from mediastorm.records.spec import Spec


def photo_of_row(row: ListedRow, folder: str, spec: Spec) -> ImageMessage | Refusal:
    """A relative path starts at `folder`."""
    id = None
    try:
        if not isinstance(values := row.values, Mapping):
            raise values if isinstance(values, InputError) else InputError(f"it is {fields.shown(values)}, not a row")
        found, column = fields.find_fields(tuple(values)), photo_column(values)
        given, tags, version, delete = (values.get(found.get(name)) for name in ("id", "tags", "version", "delete"))
        id = (
            None
            if "id" not in found or (fields.is_missing(given) and "where" in values)
            else fields.check_id(given).decode()
        )
        content = None if column is None or fields.is_missing(values[column]) else values[column]
        if content is None and is_update(values, spec):
            where, patch, version = check_update(values, spec)[1]
            whole = {"id": id, "where": where, "update": patch, "delete": patch is None, "version": version}
            return ImageMessage(id or "", update=whole)
        others = [(name, value) for name, value in values.items() if name != column and name not in found.values()]
        if version is not None and not spec.versioned and not fields.is_version(version):
            others, version = [*others, ("version", version)], None
        version = fields.check_version(version, spec) if spec.versioned or not fields.is_missing(version) else None
        if fields.check_delete(delete):
            return ImageMessage(fields.check_id(id).decode(), version=version, delete=True)
        image, path = _content(content, folder)
        if image is not None and isinstance(content, Mapping) and "path" not in values:
            others.append(("path", content.get("path")))
        id = id or fields.check_id(path if is_url(path) else photo_id(Path(path)) if path else row.invent_id()).decode()
        checked = fields.record_tags(tags, others)
        return ImageMessage(id, image, path, checked.decode() if checked else None, version)
    except InputError as error:
        return Refusal(row.place, str(error), id)


def id_of_bytes(values: Any) -> str:
    """For a photo that was given in memory, with no id."""
    image, _ = _content(values[photo_column(values)], "")
    return f"image@{hashlib.blake2b(image or b'', digest_size=12).hexdigest()}"


def _content(value: object, folder: str) -> tuple[bytes | None, str | None]:
    """The bytes, or else the path or URL."""
    if isinstance(value, Mapping):  # as Hugging Face's datasets write it
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value), None
    if not isinstance(value, str | os.PathLike) or not (text := os.fspath(value)) or "\0" in text:
        fault = "it has no image" if value is None else f"its image is {fields.shown(value)}"
        raise InputError(f"{fault}; give the file's bytes, its path, or an s3:// URL")
    if text.startswith("data:") or _begins_an_image(text):
        return image_bytes(text), None
    if "://" in text and not is_url(text):
        raise InputError(f"its path is {fields.shown(text)}; only files and s3:// URLs are read")
    if is_url(text) or is_url(folder):
        return None, text if is_url(text) else f"{folder}/{text.removeprefix('./')}"
    return None, os.path.abspath(os.path.join(folder, os.path.expanduser(text)))


def _begins_an_image(text: str) -> bool:
    try:
        return len(text) >= 32 and is_image(image_bytes(text[:32]))
    except InputError:
        return False
