"""The topics of a job that is steered through `control` and publishes its own state."""

import contextlib
from collections.abc import Sequence
from typing import Any

import orjson
from kafka import TopicPartition

from mediastorm.errors import ServiceError
from mediastorm.io.kafka.client import Sender, consumer, explained, topic_name
from mediastorm.runtime.model_files import ModelFiles
from mediastorm.settings import Settings

_POLL_MS = 8000


def send_control(settings: Settings, name: str, message: dict[str, Any]) -> None:
    with Sender(settings) as sender:
        sender.send(topic_name(name, "control"), orjson.dumps(message))
        sender.flush()


def latest(settings: Settings, job: str, name: str, *kinds: str) -> dict[str, dict[str, Any]]:
    """The last message of each of these topics that has one. The home must have the job's model."""
    ModelFiles(job).require(ModelFiles(job).path(settings, name))
    return {kind: orjson.loads(last[-1]) for kind, last in last_messages(settings, name, kinds, 1).items()}


def last_messages(settings: Settings, name: str, kinds: Sequence[str], count: int) -> dict[str, list[bytes]]:
    """Of each of these topics that has any, oldest first. It creates nothing."""
    found: dict[str, list[bytes]] = {}
    if settings.embedded:
        return found
    options = {"allow_auto_create_topics": False, "fetch_max_wait_ms": 10}
    with explained(settings), contextlib.closing(consumer(settings, **options)) as reader:
        existing = reader.topics()
        for kind in (kind for kind in kinds if topic_name(name, kind) in existing):
            place = TopicPartition(topic_name(name, kind), 0)
            first, end = reader.beginning_offsets([place])[place], reader.end_offsets([place])[place]
            reader.assign([place])
            reader.seek(place, max(first, end - count))
            while reader.position(place) < end:
                if not (messages := reader.poll(_POLL_MS).get(place)):
                    raise ServiceError(f"Kafka did not give the last messages of {place.topic}; try again")
                found.setdefault(kind, []).extend(message.value or b"" for message in messages)
    return found
