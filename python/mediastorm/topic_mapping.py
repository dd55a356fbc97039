"""A `[topics.NAME]` table of the settings: how the messages of a user's own topic become a collection's records."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from mediastorm.errors import UsageError
from mediastorm.toml_schema import Text, check_keys, one_of

_TOPIC = r"[A-Za-z0-9._-]{1,249}"
_Field = Annotated[str, Meta(description='a field such as "photo.id", "key", "key.id" or "header.owner"')]
_Tags = Annotated[
    tuple[str, ...] | dict[str, str],
    Meta(description='a list of fields such as ["owner"], or names with fields: {owner = "header.user"}'),
]
_CONTENTS = ("vector", "image", "path", "text")


@dataclass(frozen=True)
class TopicMapping:
    """docs/guides/your-topics.md describes the keys."""

    topic: Text
    collection: Text = ""
    format: Annotated[str, one_of("json", "avro", "protobuf", "bytes")] = "json"
    key_format: Annotated[str, one_of("text", "integer", "json", "avro", "protobuf")] = ""
    envelope: Annotated[str, one_of("debezium", "s3")] = ""
    start: Annotated[str, one_of("earliest", "latest")] = "earliest"
    id: _Field = "key"
    vector: _Field = ""
    image: _Field = ""
    path: _Field = ""
    path_prefix: Text = ""
    text: _Field = ""
    version: _Field = ""
    delete: _Field = ""
    tags: _Tags = ()

    @property
    def content(self) -> str | None:
        """The key that names a record's content. With none, messages only change tags."""
        return next((name for name in _CONTENTS if getattr(self, name)), None)

    @property
    def tag_fields(self) -> dict[str, str]:
        if isinstance(self.tags, dict):
            return self.tags
        return {field.rpartition(".")[2]: field for field in self.tags}

    @property
    def fields(self) -> list[str]:
        named = (getattr(self, name) for name in ("id", *_CONTENTS, "version", "delete"))
        return [*filter(None, named), *self.tag_fields.values()]

    @property
    def headers(self) -> list[str]:
        return sorted({field.removeprefix("header.") for field in self.fields if field.startswith("header.")})

    @property
    def keys_are(self) -> str:
        is_record = self.envelope == "debezium" or any(field.startswith("key.") for field in self.fields)
        return self.key_format or ("text" if not is_record else "json" if self.format == "bytes" else self.format)

    @classmethod
    def read(cls, path: Path, label: str, values: dict[str, Any], top: object) -> "TopicMapping":
        where = f"{path} [topics.{label}]"
        if nested := next((key for key, value in values.items() if isinstance(value, dict) and key != "tags"), None):
            raise UsageError(f'{where}: put a name that has dots in quotes, as in [topics."{label}.{nested}"]')
        mapping = cls(**check_keys(where, {"topic": label} | values, cls, top=top))
        if fault := mapping._fault(values):
            raise UsageError(f"{where}: {fault}")
        return mapping

    def _fault(self, given: dict[str, Any]) -> str | None:
        if not self.collection:
            return 'say which collection reads it, as in collection = "photos"'
        if not re.fullmatch(_TOPIC, self.topic):
            return f'{self.topic!r} cannot name a topic; give topic = "NAME", in letters, digits, . _ and -'
        if self.envelope == "s3":
            idle = given.keys() - {"topic", "collection", "envelope", "start"}
            return f"{min(idle)} does nothing with S3's events, which name their object; leave it out" if idle else None
        if len(contents := [name for name in _CONTENTS if getattr(self, name)]) > 1:
            return f"it has both {contents[0]} and {contents[1]}; keep one"
        if not (contents or self.tags or self.delete):
            return "name the field that has the vector, image, path or text, or else some tags to update"
        if self.path_prefix and not self.path:
            return "path_prefix does nothing without path; name that field too"
        if len(self.tag_fields) < len(self.tags):
            return 'two of its tags end in the same name; name each, as in tags = {a = "x.id", b = "y.id"}'
        return None if self.id else 'id is empty; name a field, or "key"'
