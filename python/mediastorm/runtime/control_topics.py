"""The topics of a job that is steered through `control` and publishes its own state: `filter` and `shed`."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from kafka import TopicPartition

from mediastorm.errors import ServiceError, UsageError
from mediastorm.io.kafka.client import Sender, Topics, consumer, explained, topic_name
from mediastorm.settings import Settings

_POLL_MS = 8000


def prepare(settings: Settings, partitions: Mapping[str, int], inputs: Sequence[str]) -> list[str]:
    """Create the topics that are missing. Returns the ids of the `inputs`, to which a job's saved offsets belong."""
    if settings.embedded:
        raise UsageError(f"this needs Kafka, and {settings.path} names no cluster; run `mediastorm up` first")
    with Topics(settings) as topics:
        topics.ensure(partitions)
        for topic in inputs:
            topics.use_broker_time(topic)
        return [topics.describe(topic)[0] for topic in inputs]


def send_control(settings: Settings, name: str, message: dict[str, Any]) -> None:
    with Sender(settings) as sender:
        sender.send(topic_name(name, "control"), orjson.dumps(message))
        sender.flush()


def latest(settings: Settings, name: str, *kinds: str) -> dict[str, dict[str, Any]]:
    """The last message of each of these topics that has one."""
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
