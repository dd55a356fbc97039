"""The Kafka topics of one `recognize` job."""

from mediastorm.io.kafka.client import topic_name
from mediastorm.records.parsing.json_text import parse_json
from mediastorm.runtime.control_topics import prepare
from mediastorm.settings import Settings

INPUTS = ("frames", "acks")
OUTPUTS = ("events", "outcomes", "refused", "acks")

# Flink starts a Python worker only at its first record, which takes seconds. On `acks`, this sends one to each.
WAKE = b'{"wake":true}'


def ensure_topics(settings: Settings, name: str) -> str:
    """Create those that are missing. Returns the ids of the inputs, to which the job's saved offsets belong."""
    # One partition keeps frames, and so events, in order.
    partitions = {topic_name(name, kind): 1 for kind in (*INPUTS, *OUTPUTS)}
    return " ".join(prepare(settings, partitions, [topic_name(name, kind) for kind in INPUTS]))


def done_in(ack: bytes | None) -> int | None:
    """The sequence number of the frame that has left the pipeline, if the message says so."""
    found = parse_json(ack or b"")
    return found["done"] if isinstance(found, dict) and type(found.get("done")) is int else None
