"""The messages that benchmarks send, and a confluent-kafka producer that sends them as a user's would."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import orjson

from mediastorm.bench.datasets import Dataset
from mediastorm.errors import MediastormError, UsageError
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.settings import Settings

_TICK_SECONDS = 0.005
_STEP = 4096


@dataclass(frozen=True)
class Feed:
    """`part(start, stop)` gives the value and the key of each of those messages."""

    count: int
    part: Callable[[int, int], Iterable[tuple[bytes, bytes | None]]]

    @staticmethod
    def of(values: Sequence[bytes]) -> "Feed":
        return Feed(len(values), lambda start, stop: zip(values[start:stop], itertools.repeat(None)))


def blocks(data: Dataset, start: int = 0, stop: int | None = None) -> Feed:
    return Feed.of(data.messages(start, stop))


def json_records(data: Dataset, start: int = 0, stop: int | None = None, field: str = "id") -> Feed:
    """One a message. Rows past the end of the data are its vectors again, under new ids."""
    ids = range(start, len(data.base) if stop is None else stop)
    rows = zip(ids, data.base.take(ids, axis=0, mode="wrap"), strict=True)
    dumped = (
        orjson.dumps({field: str(id), "vector": np.asarray(row)}, option=orjson.OPT_SERIALIZE_NUMPY) for id, row in rows
    )
    return Feed.of([bytes(memoryview(text)) for text in dumped])  # orjson leaves kilobytes of room in each


def binary_records(data: Dataset, start: int = 0, stop: int | None = None) -> Feed:
    def part(first: int, last: int) -> Iterable[tuple[bytes, bytes]]:
        ids = np.arange(start + first, start + last)
        values = np.asarray(data.base.take(ids, axis=0, mode="wrap")).view(f"V{data.base[0].nbytes}")
        return zip(values.ravel().tolist(), map(b"%d".__mod__, ids.tolist()), strict=True)

    return Feed((len(data.base) if stop is None else stop) - start, part)


class Sent(NamedTuple):
    """For each message: when it was due, and its place."""

    due: np.ndarray
    partitions: np.ndarray
    offsets: np.ndarray


class Feeder:
    """Sends to each partition of a new topic in turn. Nobody else writes there, so it knows the offsets."""

    def __init__(self, settings: Settings, topic: str, partitions: int) -> None:
        try:
            from confluent_kafka import Producer
        except ImportError:
            raise UsageError("the benchmarks write with confluent-kafka; run `pip install confluent-kafka`") from None
        if settings.kafka_protocol != "PLAINTEXT":
            raise UsageError("the benchmarks need a Kafka without TLS or SASL; give them a new --home")
        self._topic, self._partitions, self.count, self._errors = topic, partitions, 0, list[object]()
        options = {"bootstrap.servers": settings.kafka, "message.max.bytes": MAX_MESSAGE_BYTES}
        options |= {"enable.idempotence": True, "queue.buffering.max.kbytes": 2**16, "delivery.report.only.error": True}
        options["linger.ms"] = 20  # at 5, it spins on half a core whenever five requests are waiting for the broker
        self._producer = Producer(options | {"on_delivery": lambda error, _: self._errors.append(error)})
        self._producer.list_topics(topic, 30)  # or it would look for the topic only after a second

    def send(self, feed: Feed, start: int = 0, stop: int | None = None) -> None:
        produce, topic, partitions = self._producer.produce, self._topic, self._partitions
        stop = feed.count if stop is None else stop
        for first in range(start, stop, _STEP):
            for number, (value, key) in enumerate(feed.part(first, min(stop, first + _STEP)), self.count):
                while True:
                    try:
                        produce(topic, value, key, number % partitions)
                        break
                    except BufferError:
                        self._producer.poll(_TICK_SECONDS)
            self.count += min(stop - first, _STEP)

    def send_at(self, feed: Feed, seconds: np.ndarray) -> Sent:
        """Send each message that many seconds from now."""
        due, numbers, done = time.monotonic() + seconds, self.count + np.arange(feed.count), 0
        while done < feed.count:
            time.sleep(max(_TICK_SECONDS, due[done] - time.monotonic()))
            self.send(feed, done, done := int(due.searchsorted(time.monotonic(), "right")))
        return Sent(due, numbers % self._partitions, numbers // self._partitions)

    def flush(self) -> dict[int, int]:
        """Returns each partition's last offset."""
        self._producer.flush()
        if self._errors:
            raise MediastormError(f"Kafka refused a benchmark's message: {self._errors[0]}")
        return {
            number % self._partitions: number // self._partitions for number in range(self.count)[-self._partitions :]
        }
