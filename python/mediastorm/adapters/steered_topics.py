"""The topics of a job that is steered through `control` and publishes its own state: `filter` and `shed`."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from kafka import TopicPartition

from mediastorm.adapters.kafka import Sender, Topics, consumer, explained, topic_name
from mediastorm.errors import ServiceError, UsageError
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
    """The last message of each of these topics that has one. It creates nothing."""
    found: dict[str, dict[str, Any]] = {}
    if settings.embedded:
        return found
    options = {"allow_auto_create_topics": False, "fetch_max_wait_ms": 10}
    with explained(settings), contextlib.closing(consumer(settings, **options)) as reader:
        existing = reader.topics()
        for kind in kinds:
            place = TopicPartition(topic_name(name, kind), 0)
            if place.topic not in existing:
                continue
            if (end := reader.end_offsets([place])[place]) > reader.beginning_offsets([place])[place]:
                reader.assign([place])
                reader.seek(place, end - 1)
                if not (messages := reader.poll(_POLL_MS).get(place)):
                    raise ServiceError(f"Kafka did not give the last message of {place.topic}; try again")
                found[kind] = orjson.loads(messages[-1].value)
    return found
