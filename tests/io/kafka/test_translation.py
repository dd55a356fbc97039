"""Users' own messages become records, as their mappings say. Confluent's serializers write them."""

import dataclasses
import datetime
import json

import numpy as np
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

import mediastorm
from mediastorm import ServiceError, UsageError
from mediastorm.index import phases
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.index.updates.applying import Updater
from mediastorm.io.kafka.translation import Translator
from mediastorm.records.messages import Message, Messages
from mediastorm.settings import Settings
from support.registry import avro_record, avro_writer

_COMMON = """name: "common.proto" package: "site" syntax: "proto3"
message_type { name: "Owner" field { name: "id" number: 1 type: TYPE_INT64 } }"""
_UPLOAD = """name: "upload.proto" package: "site" syntax: "proto3"
dependency: "common.proto" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Other" }
message_type {
  name: "Upload"
  field { name: "photo_id" number: 1 type: TYPE_STRING }
  field { name: "embedding" number: 2 type: TYPE_FLOAT label: LABEL_REPEATED }
  field { name: "owner" number: 3 type: TYPE_MESSAGE type_name: ".site.Owner" }
  field { name: "taken" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "state" number: 5 type: TYPE_ENUM type_name: ".site.Upload.State" }
  enum_type { name: "State" value { name: "OPEN" number: 0 } }
}"""


@pytest.fixture
def read(tmp_path, registry):
    """Indexes (key, value, headers) under a mapping. Returns the records, and the reasons of refusals."""

    def indexed(mapping, *messages, versioned=False):
        (tmp_path / "mediastorm.toml").write_text(
            f'schema_registry = "{registry.url}"\n[topics.t]\ncollection = "c"\n{mapping}'
        )
        with mediastorm.open(tmp_path) as home:
            stored = (rows := home.create("c", 2, versioned=versioned)).handle.current().stored
            stored_mapping = json.loads(json.dumps(dataclasses.asdict(home.settings.topics[0])))
            batch = [
                Message(json.dumps(value).encode() if type(value) is dict else value, 0, at, 1000, key, False, *headers)
                for at, (key, value, *headers) in enumerate(messages)
            ]
            translate = Translator(home.settings, rows.spec, "records", stored_mapping)
            phases.write_messages(stored, "t", translate(StampedMessages.as_they_are(Messages.of(batch), 0)))
            Updater(stored).apply_all()
            found = {one.id: (one.vector.tolist(), one.tags) for one in rows.get(dict(rows.records()))}
            return found, [one.reason for one in rows.refused()]

    return indexed


def test_json_with_the_id_in_the_key_and_a_tag_in_a_header(read):
    value, owner = {"data": {"emb": [1, 2], "labels": ["cat"]}, "secret": 1}, {"x-user": b"ann"}
    found, refused = read(
        'vector = "data.emb"\ntags = {labels = "data.labels", owner = "header.x-user", state = "state"}',
        (b"a", value, owner),
        (b"b", value, owner),
        (b"b", None),
        (b"a", {"state": "blocked"}),
        (b"c", b"{broken"),
        (None, value),
        ((5).to_bytes(8), value),
    )
    assert found == {"a": ([1, 2], {"labels": ["cat"], "owner": "ann", "state": "blocked"})}
    causes = ["its value is not valid JSON", "it has no id in 'key'", "its key is not text; check key_format"]
    assert [reason[: len(cause)] for reason, cause in zip(refused, causes, strict=True)] == causes


def test_raw_vectors_under_integer_keys(read):
    mapping = 'format = "bytes"\nkey_format = "integer"\nvector = "value"'
    found, refused = read(mapping, ((7).to_bytes(8), np.float32([1, 2]).tobytes()), ((8).to_bytes(4), b"short"))
    assert (found, "has 5 bytes" in refused[0]) == ({"7": ([1, 2], {})}, True)


def test_avro_whose_schema_evolves(read, registry):
    fields = {"photo": "long", "embedding": {"type": "array", "items": "float"}}
    first = avro_writer(registry, fields)({"photo": 1, "embedding": [1, 2]})
    later = avro_writer(registry, fields | {"taken": {"type": "long", "logicalType": "timestamp-millis"}})
    second = later({"photo": 2, "embedding": [3, 4], "taken": datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)})
    mapping = 'format = "avro"\nid = "photo"\nvector = "embedding"\ntags = ["taken"]'
    bad = [b'{"photo": 3}', b"\0\0\0\0\x63" + first[5:], second[:-4]]
    found, refused = read(mapping, *((None, value) for value in (first, second, *bad)))
    assert found == {"1": ([1, 2], {}), "2": ([3, 4], {"taken": "2024-01-02 00:00:00+00:00"})}
    causes = ["does not begin with Schema Registry's", "names the schema 99", "does not fit its schema"]
    assert [cause in reason for reason, cause in zip(refused, causes, strict=True)] == [True] * 3


def test_a_registry_that_is_down_refuses_nothing(read, registry):
    value, registry.is_down = avro_writer(registry, {"v": "string"})({"v": "[1, 2]"}), True
    with pytest.raises(ServiceError, match="Schema Registry"):
        read('format = "avro"\nvector = "v"', (b"a", value))


def test_protobuf_with_references_and_no_compiled_class(read, registry):
    (pool := descriptor_pool.DescriptorPool()).AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (_COMMON, _UPLOAD):
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    upload = message_factory.GetMessageClass(pool.FindMessageTypeByName("site.Upload"))
    serializer = ProtobufSerializer(upload, SchemaRegistryClient({"url": registry.url}))
    message = upload(photo_id="a", embedding=[1, 2], owner={"id": 2**60}, taken={"seconds": 86400})
    mapping = 'format = "protobuf"\nid = "photo_id"\nvector = "embedding"\ntags = ["owner.id", "taken", "state"]'
    found = read(mapping, (None, serializer(message, SerializationContext("t", "value"))))
    assert found == ({"a": ([1, 2], {"id": 2**60, "taken": "1970-01-02T00:00:00Z", "state": "OPEN"})}, [])


@pytest.mark.parametrize("format", ["json", "avro"])
def test_debezium(read, registry, format):
    row = avro_record("Value", {"id": "int", "embedding": "string", "note": ["null", "string"]})
    fields = {"op": "string", "before": ["null", row], "after": ["null", "Value"]}
    key, value = avro_writer(registry, {"id": "int"}, "Key"), avro_writer(registry, fields, "Envelope")
    if format == "json":
        key = value = lambda payload: json.dumps({"schema": {}, "payload": payload}).encode()

    def change(op, id, embedding="[1,2]", note="n"):
        own = {"id": id, "embedding": embedding, "note": note}
        return key({"id": id}), value(
            {"op": op, "before": own if op == "d" else None, "after": None if op == "d" else own}
        )

    changes = [
        change("r", 1),
        change("c", 2),
        change("c", 3),
        change("u", 1, "[3,4]"),
        change("d", 2),
        (key({"id": 2}), None),
    ]
    changes += [change("u", 3, "__debezium_unavailable_value", None), change("t", 0)]
    found, refused = read(
        f'format = "{format}"\nenvelope = "debezium"\nvector = "embedding"\ntags = ["note"]', *changes
    )
    assert (found, len(refused)) == ({"1": ([3, 4], {"note": "n"}), "3": ([1, 2], {})}, 1)


def test_a_null_value_deletes_whichever_version_there_is(read):
    messages = [(key, {"v": [1, 2], "n": 5}) for key in (b"it's", b"b")]
    assert read('vector = "v"\nversion = "n"', *messages, (b"it's", None), versioned=True) == ({"b": ([1, 2], {})}, [])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[topics.t]\nvector = "v"', "say which collection"),
        ('[topics.shop.photos]\ncollection = "c"', r'in quotes, as in \[topics."shop.photos"\]'),
        ('[topics.t]\ncollection = "c"\nvectr = "v"', "did you mean 'vector'"),
        ('[topics.t]\ncollection = "c"\nvector = "v"\ns3_prefixes = []', "move it above the first heading"),
        ('[topics.t]\ncollection = "c"\nvector = "v"\npath = "p"', "both vector and path"),
        ('[topics.t]\ncollection = "c"\nvector = "v"\nformat = "avro"', "needs schema_registry"),
        ('[topics.t]\ncollection = "c"\ntags = ["a.id", "b.id"]', "end in the same name"),
        ('[topics.t]\ncollection = "c"\nenvelope = "s3"\nid = "x"', "id does nothing with S3's events"),
        ('s3_prefixes = ["bucket/uploads"]', "s3://bucket/uploads/"),
        ('s3_key_id = "a"', "both s3_key_id and s3_secret"),
    ],
)
def test_a_wrong_mapping_says_what_to_mend(tmp_path, text, said):
    (tmp_path / "mediastorm.toml").write_text(text)
    with pytest.raises(UsageError, match=said):
        Settings.load(tmp_path)
