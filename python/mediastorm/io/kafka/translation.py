"""Turn the messages of an attached topic into those of the `records` or the `images` topic."""

import dataclasses
from typing import Any, TypeVar

import numpy as np
import orjson

from mediastorm.errors import InputError
from mediastorm.io.kafka.formats import Formats
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.records.messages import NOTHING, UNTRANSLATED, Message, Messages, check_size
from mediastorm.records.parsing import fields
from mediastorm.records.parsing.images import ImageMessage, frame_image_message, image_bytes
from mediastorm.records.parsing.json_text import parse_json
from mediastorm.records.parsing.messages import is_derived, parse_message
from mediastorm.records.spec import Spec
from mediastorm.records.updates import Change, delete_in_turn
from mediastorm.settings import Settings
from mediastorm.topic_mapping import TopicMapping

Batch = TypeVar("Batch", bound=Messages)

INHERITED = "inherited"  # the only key of the mapping for another collection's own topic: that one's `Spec`

_UNCHANGED = ("__debezium_unavailable_value", b"__debezium_unavailable_value")  # for a large value that stayed
_ABSENT = object()


def kind_of(mapping: TopicMapping, spec: Spec) -> str:
    return "images" if spec.of_photos and (mapping.image or mapping.path or mapping.envelope == "s3") else "records"


class Translator:
    """Without a mapping, it changes nothing."""

    def __init__(self, settings: Settings, spec: Spec, kind: str, mapping: dict[str, Any] | None) -> None:
        self._spec, self._formats = spec, Formats(settings)
        self._older = Spec(**mapping[INHERITED]) if mapping and INHERITED in mapping else None
        self._mapping = TopicMapping(**mapping) if mapping and not self._older else TopicMapping("")
        self._is_idle = not mapping or self._mapping.envelope == "s3" or bool(self._older and kind == "images")
        self.headers = self._mapping.headers

    def __call__(self, messages: Batch) -> Batch:
        if self._is_idle:
            return messages
        payloads, keys = np.empty(len(messages), object), np.empty(len(messages), object)
        for row, message in enumerate(messages):
            try:
                with blaming_the_message:
                    check_size(message.payload)
                    payloads[row] = self._inherit(message, self._older) if self._older else self._translate(message)
            except InputError as error:
                payloads[row] = UNTRANSLATED + str(error).encode(errors="backslashreplace")
        return dataclasses.replace(messages, payloads=payloads, keys=keys)

    def absent_fields(self, message: Message) -> list[str]:
        """Those that the mapping names, and the message does not have at all. Raises InputError."""
        if self._is_idle or not (parts := self._parts(message))["value"]:
            return []
        return [field for field in self._mapping.fields if _find(parts, field) is _ABSENT]

    def _parts(self, message: Message) -> dict[str, Any]:
        """The key, the headers and the value, which is None for a delete."""
        mapping, value = self._mapping, None
        headers = {name: one.decode(errors="replace") for name, one in (message.headers or {}).items() if one}
        if message.payload is not None:
            value = self._decode("value", "format", mapping.format, message.payload)
        if value is not None and mapping.envelope == "debezium":
            if not isinstance(value, dict) or "op" not in value:
                raise InputError("it has no op, as Debezium's envelope does; leave envelope out if that was removed")
            if value["op"] not in ("c", "r", "u", "d"):
                raise InputError(f"its op is {fields.shown(value['op'])}, which is no change of one row")
            value = None if value["op"] == "d" else _parsed_if_text(value.get("after") or {})
        needs_key = value is None or any(field.partition(".")[0] == "key" for field in mapping.fields)
        has_key = needs_key and message.key is not None
        key = self._decode("key", "key_format", mapping.keys_are, message.key or b"") if has_key else None
        return {"key": key, "header": headers, "value": value}

    def _decode(self, part: str, setting: str, format: str, data: bytes) -> Any:
        try:
            return self._formats.decode(format, data)
        except InputError as error:
            raise InputError(f'its {part} {error}; check {setting} = "{format}" in the settings') from None

    def _translate(self, message: Message) -> bytes:
        mapping, parts = self._mapping, self._parts(message)

        def read(field: str) -> Any:
            found = _find(parts, field) if field else None
            return None if found is _ABSENT or (isinstance(found, str | bytes | list) and not found) else found

        id = fields.check_id(self._id(parts, read(mapping.id))).decode()
        version = read(mapping.version)
        if parts["value"] is None or fields.check_delete(read(mapping.delete)):
            if self._spec.versioned and version is None:  # it deletes whichever version there is
                return orjson.dumps(delete_in_turn(id))
            return orjson.dumps({"id": id, "delete": True, "version": version})
        found = {name: _find(parts, field) for name, field in mapping.tag_fields.items()}
        tags = {name: value for name, value in found.items() if value is not _ABSENT}
        content = read(getattr(mapping, mapping.content)) if mapping.content else None
        if content is None or content in _UNCHANGED:
            # A row of a table is whole. In an event, an optional field that is null says nothing.
            said = {name: one for name, one in tags.items() if mapping.envelope or one is not None}
            patch = {name: one for name, one in said.items() if one not in _UNCHANGED}
            if not patch and mapping.content:
                raise InputError(f"it has no {getattr(mapping, mapping.content)}, and none of the tags to update")
            return (
                orjson.dumps({"id": id, "update": fields.check_patch(patch), "version": version}) if patch else NOTHING
            )
        return self._record(id, content, tags, version)

    def _record(self, id: str, content: Any, tags: dict[str, Any], version: Any) -> bytes:
        mapping = self._mapping
        if unchanged := next((name for name, value in tags.items() if value in _UNCHANGED), None):
            raise InputError(f"Debezium left out its {unchanged}; set the table's REPLICA IDENTITY to FULL")
        checked = fields.check_tags(tags | {"text": content} if mapping.text else tags)
        if mapping.image:
            image = ImageMessage(id, image_bytes(content), tags=checked.decode() if checked else None, version=version)
            return frame_image_message(image)
        record = {"id": id, "tags": checked and orjson.Fragment(checked), "version": version}
        if mapping.path:
            record["path"] = mapping.path_prefix + content if isinstance(content, str) else content
        elif mapping.vector:
            record["vector"] = self._vector(content)
        return orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY)

    def _vector(self, content: Any) -> Any:
        if not isinstance(content, bytes):
            return _parsed_if_text(content)
        if len(content) != self._spec.vector_bytes:
            raise InputError(f"its vector has {len(content)} bytes; {self._spec} takes {self._spec.vector_bytes}")
        return np.frombuffer(content, self._spec.dtype).astype(np.float64)

    def _id(self, parts: dict[str, Any], found: Any) -> Any:
        """A null value has no field, so its key stands in."""
        if found is None and parts["value"] is None:
            found = parts["key"]
        if isinstance(found, dict):
            found = next(iter(found.values())) if len(found) == 1 else found.get(self._mapping.id.rpartition(".")[2])
        if found is None:
            has = ", ".join(map(fields.shown, [*parts["value"]][:12])) if isinstance(parts["value"], dict) else ""
            advice = f"check id in the settings. Its fields: {has or 'none'}"
            raise InputError(f"it has no id in {self._mapping.id!r}; {advice}")
        return found

    def _inherit(self, message: Message, older: Spec) -> bytes:
        """Without the other model's vectors. `extract` makes a photo's anew from the `images` topic."""
        if is_derived(message.payload):
            return NOTHING
        records, refusals = parse_message(message.payload, older, "", message.key)
        if refusals and not len(records):
            raise InputError(refusals[0].reason)
        lines = []
        for row in records.table.to_pylist():
            line = {"id": row["id"] or None, "version": row["version"] if older.versioned else None}
            if (row["tags"] or "").startswith("["):
                where, patch, line["version"] = Change.decode(row["tags"])
                lines.append(line | {"where": where, "update": patch, "delete": patch is None})
            else:
                lines.append(line | {"delete": row["deleted"], "tags": row["tags"]})
        return orjson.dumps(lines)


def _parsed_if_text(value: Any) -> Any:
    """Databases give a vector or a document as text."""
    parsed = parse_json(value.encode(errors="replace")) if isinstance(value, str) else value
    return value if isinstance(parsed, InputError) else parsed


def _find(parts: dict[str, Any], field: str) -> Any:
    head, _, rest = field.partition(".")
    value, path = (parts[head], rest) if head in parts and (rest or head != "header") else (parts["value"], field)
    while path:
        if value is None:
            return None
        if not isinstance(value, dict):
            return _ABSENT
        name, path = (path, "") if path in value else path.partition(".")[::2]
        value = value.get(name, _ABSENT)
    return value
