"""The few routes of Schema Registry that Confluent's clients call. Its server is in no repository of open packages."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest


class Routes(BaseHTTPRequestHandler):
    def do_POST(self):
        schema, path = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.parts()
        if schema not in self.server.schemas:
            self.server.schemas.append(schema)
        found = {"id": self.server.schemas.index(schema) + 1, "subject": path[1], "version": 1, **schema}
        self.server.subjects[path[1]] = found
        self.answer(200, found)

    def do_GET(self):
        path = self.parts()
        if self.server.is_down:
            self.answer(500, {"error_code": 50001, "message": "Error in the backend data store"})
        elif path[0] == "subjects" and path[1] in self.server.subjects:
            self.answer(200, self.server.subjects[path[1]])
        elif path[0] == "schemas" and 0 < int(path[2]) <= len(self.server.schemas):
            self.answer(200, self.server.schemas[int(path[2]) - 1])
        else:
            self.answer(404, {"error_code": 40403 if path[0] == "schemas" else 404, "message": "Not found"})

    def parts(self):
        return list(map(unquote, urlsplit(self.path).path.strip("/").split("/")))

    def answer(self, status, value):
        self.send_response(status)
        self.send_header("Content-Length", len(body := json.dumps(value).encode()))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Routes) as server:
        server.schemas, server.subjects, server.is_down = [], {}, False
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def avro_writer(registry, fields, name="Row"):
    """Confluent's serializer, for a record with these types by field."""
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroSerializer
    from confluent_kafka.serialization import SerializationContext

    serializer = AvroSerializer(SchemaRegistryClient({"url": registry.url}), json.dumps(avro_record(name, fields)))
    return lambda value: serializer(value, SerializationContext(name, "value"))


def avro_record(name, fields):
    return {"type": "record", "name": name, "fields": [{"name": field, "type": kind} for field, kind in fields.items()]}
