"""Decode the keys and values of users' own topics: JSON, and Avro or Protobuf as Schema Registry frames them."""

import base64
import functools
from collections.abc import Callable
from typing import Any

from mediastorm.errors import InputError, ServiceError
from mediastorm.records.parsing.json_text import parse_json
from mediastorm.settings import Settings

_FRAME_BYTES = 5  # a zero, and the schema's id


class Formats:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._message_class = functools.lru_cache(256)(self._find_message_class)

    def decode(self, format: str, data: bytes) -> Any:
        """Raises InputError, or ServiceError while the registry cannot say."""
        if format in ("avro", "protobuf"):
            if len(data) <= _FRAME_BYTES or data[0]:
                raise InputError(f"does not begin with Schema Registry's zero byte and id, as {format} does there")
            return self._with_registry(self._avro if format == "avro" else self._protobuf, data, format)
        if format == "json":
            return _json(data)
        if format == "integer" and len(data) not in (4, 8):
            raise InputError(f"has {len(data)} bytes, and Kafka's integers have 4 or 8")
        if format == "text" and (b"\0" in data or data.decode(errors="replace").encode() != data):
            raise InputError("is not text")
        return int.from_bytes(data, signed=True) if format == "integer" else data.decode() if format == "text" else data

    def _with_registry(self, decode: Callable[[bytes], Any], data: bytes, format: str) -> Any:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        id = int.from_bytes(data[1:_FRAME_BYTES])
        try:
            schema = self._registry.get_schema(id, fmt="serialized" if format == "protobuf" else None)
        except Exception as error:  # its HTTP library's too
            if isinstance(error, SchemaRegistryError) and error.error_code == 40403:
                raise InputError(f"names the schema {id}, which the registry does not have") from None
            raise self._outage(error) from None
        if (schema.schema_type or "AVRO").lower() != format:
            raise InputError(f"has the schema {id}, which is {schema.schema_type or 'AVRO'}")
        try:
            return decode(data)
        except Exception as error:
            if isinstance(error, SchemaRegistryError) or type(error).__module__.startswith("http"):
                raise self._outage(error) from None  # for a schema that this one refers to
            raise InputError(f"does not fit its schema, {id} ({type(error).__name__}: {str(error)[:120]!a})") from None

    def _outage(self, error: Exception) -> ServiceError:
        settings = self._settings
        return ServiceError(
            f"the Schema Registry at {settings.schema_registry} failed ({str(error)[:200]}); "
            f"check that it is up, and its address and password in {settings.path}"
        )

    @functools.cached_property
    def _registry(self) -> Any:
        from confluent_kafka.schema_registry import SchemaRegistryClient

        settings, config = self._settings, {"url": self._settings.schema_registry, "timeout": 10}
        if settings.schema_registry_username:
            config["basic.auth.user.info"] = f"{settings.schema_registry_username}:{settings.schema_registry_password}"
        return SchemaRegistryClient(config)

    @functools.cached_property
    def _avro(self) -> Callable[[bytes], Any]:
        from confluent_kafka.schema_registry.avro import AvroDeserializer

        return AvroDeserializer(self._registry)

    def _protobuf(self, data: bytes) -> Any:
        """The vendor's deserializer wants a compiled class, so the registry's descriptors make one."""
        from confluent_kafka.schema_registry import prefix_schema_id_deserializer
        from confluent_kafka.schema_registry.serde import SchemaId

        id = SchemaId("PROTOBUF")
        payload = prefix_schema_id_deserializer(data, None, id).read()
        return _plain(self._message_class(id.id, tuple(id.message_indexes or [0])).FromString(payload))

    def _find_message_class(self, id: int, indexes: tuple[int, ...]) -> Any:
        import confluent_kafka.schema_registry.protobuf  # noqa: F401 (it loads the types that need no reference)
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

        pool, added = descriptor_pool.DescriptorPool(), set[str]()

        def add(name: str, schema: Any) -> Any:
            own = schema and base64.b64decode(schema.schema_str)
            file = descriptor_pb2.FileDescriptorProto.FromString(
                own or descriptor_pool.Default().FindFileByName(name).serialized_pb
            )
            file.name, references = name, {one.name: one for one in (schema and schema.references) or ()}
            added.add(name)
            for other in (other for other in file.dependency if other not in added):
                to = references.get(other)
                add(other, to and self._registry.get_version(to.subject, to.version, True, "serialized").schema)
            pool.Add(file)
            return file

        file = add("message.proto", self._registry.get_schema(id, fmt="serialized"))
        names, inside = [file.package] * bool(file.package), file.message_type
        for index in indexes:
            names.append(inside[index].name)
            inside = inside[index].nested_type
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(names)))


def _json(data: bytes) -> Any:
    """Without the registry's frame, or Kafka Connect's wrapper."""
    value = parse_json(data[_FRAME_BYTES:] if data[:1] == b"\0" else data)
    if isinstance(value, InputError):
        raise InputError(str(value).removeprefix("it "))
    return value["payload"] if isinstance(value, dict) and value.keys() == {"schema", "payload"} else value


def _plain(message: Any) -> Any:
    """Protobuf's own JSON would make text of 64-bit numbers."""
    from google.protobuf import json_format

    kind = message.DESCRIPTOR
    if kind.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if kind.full_name.startswith("google.protobuf."):
        return json_format.MessageToDict(message)

    def one(field: Any, value: Any) -> Any:
        if field.enum_type and value in field.enum_type.values_by_number:
            return field.enum_type.values_by_number[value].name
        return _plain(value) if field.message_type else value

    def whole(field: Any, value: Any) -> Any:
        if field.message_type and field.message_type.GetOptions().map_entry:
            return {key: one(field.message_type.fields_by_name["value"], inner) for key, inner in value.items()}
        if field.label == field.LABEL_REPEATED:
            return [one(field, inner) for inner in value] if field.message_type or field.enum_type else list(value)
        return None if field.has_presence and not message.HasField(field.name) else one(field, value)

    return {field.name: whole(field, getattr(message, field.name)) for field in kind.fields}
