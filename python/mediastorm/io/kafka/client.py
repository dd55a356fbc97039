"""Kafka for clients: a collection's topics, a sender that waits for every answer, and offsets."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, OffsetSpec, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import (
    AuthorizationError,
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
)

from mediastorm.errors import WHEN_DOWN, ServiceError
from mediastorm.io.kafka.security import python_options
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.records.watermarks import Witnesses, thinned
from mediastorm.settings import Settings

FRAMING_BYTES = 128  # at most, around the key and value of a batch's only message

_SMALLEST_LIMIT = 16 * 2**10
_TIMEOUT_MS = 8000
_BYTES_IN_FLIGHT = 16 * 2**20
_MESSAGES_IN_FLIGHT = 20_000
_SILENT_SECONDS = 10
_SLOWEST_LINK = 100_000  # bytes a second
# The broker's clock orders writes, never a producer's.
_TOPIC_CONFIG = {"message.timestamp.type": "LogAppendTime", "max.message.bytes": str(MAX_MESSAGE_BYTES)}

logging.getLogger("kafka").addHandler(logging.NullHandler())


def topic_name(name: str, kind: str) -> str:
    return f"mediastorm.{name}.{kind}"


@contextlib.contextmanager
def explained(settings: Settings) -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise ServiceError(f"Kafka at {settings.kafka} failed ({error}); {_advice(settings, error)}") from error


def _advice(settings: Settings, error: KafkaError) -> str:
    if isinstance(error, AuthorizationError):
        return "this user needs all rights on the topics and groups that begin with `mediastorm.`"
    if isinstance(error, MessageSizeTooLargeError):
        return "raise the topic's max.message.bytes, or send smaller messages"
    if settings.kafka_protocol != "PLAINTEXT":  # to kafka-python, a refused login looks like a broker that is down
        given = ["the user, password and mechanism"] * settings.kafka_uses_sasl
        given += ["the certificates"] * settings.kafka_uses_tls
        return f"check that it is up and speaks {settings.kafka_protocol}, and {' and '.join(given)} of {settings.path}"
    return WHEN_DOWN


def _client_config(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": [address.strip() for address in settings.kafka.split(",")],
        "bootstrap_timeout_ms": _TIMEOUT_MS // 2,
        "request_timeout_ms": _TIMEOUT_MS,
        "reconnect_backoff_max_ms": 1000,
        **python_options(settings),
    }


def consumer(settings: Settings, **config: Any) -> KafkaConsumer:
    """A consumer in no group: assign it partitions."""
    defaults = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "isolation_level": "read_committed"}
    with explained(settings):
        return KafkaConsumer(**_client_config(settings) | defaults | config)


class Topics(contextlib.AbstractContextManager):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        with explained(settings):
            self._admin = KafkaAdminClient(**_client_config(settings))

    def __exit__(self, *_: object) -> None:
        self._admin.close()

    def ensure(self, partitions: Mapping[str, int]) -> None:
        """Create those of these topics that are missing."""
        with explained(self._settings):
            for topic in set(partitions) - set(self._admin.list_topics()):
                with contextlib.suppress(TopicAlreadyExistsError):
                    options = {"num_partitions": partitions[topic], "configs": _TOPIC_CONFIG}
                    self._admin.create_topics({topic: options})
            self._admin.wait_for_topics(list(partitions))

    def use_broker_time(self, topic: str) -> None:
        """For a topic that someone else made."""
        with explained(self._settings):
            self._admin.alter_configs([ConfigResource("TOPIC", topic, {"message.timestamp.type": "LogAppendTime"})])

    def delete_all(self, name: str, kept: Collection[str] = ()) -> None:
        """Delete every topic of this name but those of the `kept` kinds, and wait until they are gone."""
        deadline = time.monotonic() + _TIMEOUT_MS / 1000
        with explained(self._settings):
            while topics := [
                topic
                for topic in self._admin.list_topics()
                if topic.startswith(topic_name(name, "")) and topic.rpartition(".")[2] not in kept
            ]:
                if time.monotonic() > deadline:
                    raise ServiceError(
                        f"Kafka keeps the topic {topics[0]}; stop its producers and consumers, and retry"
                    )
                with contextlib.suppress(UnknownTopicOrPartitionError):
                    self._admin.delete_topics(topics)

    def describe(self, topic: str) -> tuple[str, int]:
        """The topic's id, which changes when it is recreated, and its number of partitions, or 0 if it is gone."""
        with explained(self._settings):
            (found,) = self._admin.describe_topics([topic])
        return str(found["topic_id"]), len(found["partitions"])

    def max_message_bytes(self, topic: str) -> int:
        """The topic's limit on a batch, or ours if that is lower."""
        wanted = ConfigResource("TOPIC", topic, {"max.message.bytes": None})
        with explained(self._settings):
            found = self._admin.describe_configs([wanted], config_filter="all")["topic"][topic]
        if not found:  # kafka-python drops the error
            raise ServiceError(f"Kafka does not describe {topic}: it was deleted, or this user lacks DescribeConfigs")
        if (limit := int(found["max.message.bytes"]["value"])) < _SMALLEST_LIMIT:
            raise ServiceError(f"max.message.bytes of {topic} is {limit}; raise it to {_SMALLEST_LIMIT} or more")
        return min(limit, MAX_MESSAGE_BYTES)

    def offsets(self, topic: str, *, earliest: bool) -> dict[int, int]:
        """For each partition, the first offset that Kafka still holds, or the one that it will give next."""
        partitions = [TopicPartition(topic, number) for number in range(self.describe(topic)[1])]
        found = self.first_offsets(partitions) if earliest else self.next_offsets(partitions)
        return {place.partition: offset for place, offset in found.items()}

    def brokers(self) -> int:
        with explained(self._settings):
            return len(self._admin.describe_cluster()["brokers"])

    def partitions(self, others: Collection[str] = ()) -> list[TopicPartition]:
        """Those of all mediastorm's topics, and of these others."""
        with explained(self._settings):
            every = self._admin.describe_topics()
        ours = [topic for topic in every if topic["name"].startswith("mediastorm.") or topic["name"] in others]
        return [TopicPartition(topic["name"], n) for topic in ours for n in range(len(topic["partitions"]))]

    def first_offsets(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        return self._look_up(partitions, OffsetSpec.EARLIEST)

    def next_offsets(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        return self._look_up(partitions, OffsetSpec.LATEST)

    def offsets_since(self, partitions: Sequence[TopicPartition], when: float) -> dict[TopicPartition, int]:
        """The first offset of each that is stamped at this time or later, or -1."""
        return self._look_up(partitions, int(when * 1000))

    def committed(self, group: str) -> dict[TopicPartition, int]:
        """The offsets that a job's last checkpoint would go on from."""
        with explained(self._settings):
            return {place: found.offset for place, found in self._admin.list_group_offsets(group)[group].items()}

    def commit(self, group: str, place: TopicPartition, offset: int) -> None:
        with explained(self._settings):
            self._admin.alter_group_offsets(group, {place: OffsetAndMetadata(offset, "", -1)})

    def _look_up(self, partitions: Sequence[TopicPartition], spec: int) -> dict[TopicPartition, int]:
        with explained(self._settings):
            found = self._admin.list_partition_offsets(dict.fromkeys(partitions, spec)) if partitions else {}
        return {place: one.offset for place, one in found.items()}


class Sender(contextlib.AbstractContextManager):
    """Sends in order, in bounded memory. A message counts as sent only once the broker has said so.

    Over a slow link an answer can take minutes, so a second connection tells a slow broker from a dead one.
    """

    def __init__(self, settings: Settings, **config: Any) -> None:
        self._settings = settings
        longest_ms = (_BYTES_IN_FLIGHT + MAX_MESSAGE_BYTES) // _SLOWEST_LINK * 1000
        limits = {"max_request_size": MAX_MESSAGE_BYTES, "max_block_ms": _TIMEOUT_MS, "metrics_enabled": False}
        limits |= {"request_timeout_ms": longest_ms, "delivery_timeout_ms": 2 * longest_ms}
        with explained(settings):
            self._producer = KafkaProducer(**_client_config(settings) | limits | config)
        self._unanswered: deque[tuple[Any, str, int]] = deque()
        self._bytes, self._known = 0, set[str]()
        self.sent: dict[tuple[str, int], list[int]] = {}  # (topic, partition): [first offset, last offset]
        self.witnesses: dict[tuple[str, int], Witnesses] = {}  # by which a lost tail is noticed

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(KafkaError):
            self._producer.close(timeout=0 if self._unanswered else 2)

    def send(self, topic: str, value: bytes, partition: int | None = None, key: bytes | None = None) -> None:
        if topic not in self._known:
            self.flush()  # or the request for its metadata would queue behind all that is in flight
            self._known.add(topic)
        with explained(self._settings):
            self._unanswered.append((self._producer.send(topic, value, key, partition=partition), topic, len(value)))
        self._bytes += len(value)
        while self._bytes > _BYTES_IN_FLIGHT or len(self._unanswered) > _MESSAGES_IN_FLIGHT:
            self._await_oldest()

    def send_all(self, topic: str, values: Sequence[bytes]) -> None:
        for value in values:
            self.send(topic, value)

    def flush(self) -> None:
        while self._unanswered:
            self._await_oldest()

    def _await_oldest(self) -> None:
        future, topic, size = self._unanswered[0]
        with explained(self._settings):
            if not future.is_done and not _answered(future):
                self._await_while_alive(future, topic)
            answer = future.get()
        self._unanswered.popleft()
        self._bytes -= size
        self.sent.setdefault((answer.topic, answer.partition), [answer.offset, 0])[1] = answer.offset
        witnesses = self.witnesses.setdefault((answer.topic, answer.partition), [])
        witnesses[-1:] = thinned([*witnesses[-1:], [answer.offset, answer.timestamp]])

    def _await_while_alive(self, future: Any, topic: str) -> None:
        began = heard = time.monotonic()
        patience, over = 2 * _SILENT_SECONDS + self._bytes // _SLOWEST_LINK, threading.Event()

        def listen() -> None:
            nonlocal heard
            while not over.wait(0.5):
                with contextlib.suppress(ServiceError), Topics(self._settings) as topics:
                    while not over.is_set():
                        topics.offsets(topic, earliest=False)  # asks the leader of each partition
                        heard = time.monotonic()
                        over.wait(1)

        threading.Thread(target=listen, daemon=True).start()
        try:
            while not _answered(future):
                if time.monotonic() - heard > _SILENT_SECONDS:
                    raise KafkaTimeoutError(f"no answer for {_SILENT_SECONDS} s")
                if time.monotonic() - began > patience:
                    raise ServiceError(
                        f"Kafka at {self._settings.kafka} is up, but took no message for {topic} in {patience} s; "
                        "check the topic's min.insync.replicas, and that the link carries 1 Mbit/s"
                    )
        finally:
            over.set()


def _answered(future: Any) -> bool:
    with contextlib.suppress(KafkaTimeoutError):
        future.get(timeout=0.5)
    return future.is_done
