"""The writers of `bench faults`. Each keeps to ids of its own, and keeps a plain dictionary of what it wrote."""

import contextlib
import itertools
import random
import threading
import time
from typing import Any

import confluent_kafka
import kafka
import orjson

from mediastorm.api.home import Home
from mediastorm.errors import MediastormError
from mediastorm.io.kafka.client import topic_name
from mediastorm.settings import Settings

DIM = 8

Write = dict[str, Any]

_REWRITTEN_IDS = 200
_PATIENCE_MS = 600_000
_FAILURES = (confluent_kafka.KafkaException, kafka.errors.KafkaError, MediastormError)


class FaultClient:
    """A careful writer: it repeats a write until it succeeds, before it makes the next."""

    partition: int | None = None

    def __init__(self, settings: Settings, name: str, versioned: bool, seed: int) -> None:
        self.settings, self.name, self.topic = settings, name, topic_name(name, "records")
        self.expected: dict[str, Write] = {}
        self.bad: set[str] = set()
        self.writes = self.unfindable = 0
        self.newest = ""  # an id that was written once
        self.turn = threading.Lock()
        self._random, self._numbers, self._versioned = random.Random(seed), itertools.count(), versioned
        self._prefix, self._sent = f"{type(self).__name__}{seed}", list[tuple[int, list[Write]]]()
        self._connection: Any = None

    def write(self) -> None:
        """Updates and deletes, and a record that is written only once, so that no skipped message can hide."""
        with self.turn:
            self._deliver([*(self._rewrite() for _ in range(self._random.choice([0, 5, 40]))), self._new()])

    def make_up_for_loss(self, end: int) -> None:
        """Kafka's log now ends at `end`. Other messages take the lost offsets, and then the lost are sent again."""
        kept = list(itertools.takewhile(lambda sent: sent[0] < end, self._sent))
        lost, self._sent = self._sent[len(kept) :], kept
        self.disconnect()
        for _ in range(len(lost) + self._random.randint(-2, 2)):
            self._deliver([self._new()])
        for _, writes in lost:
            self._deliver(writes)

    def disconnect(self) -> None:
        self._connection = None

    def _deliver(self, writes: list[Write]) -> None:
        while True:
            try:
                self._connection = self._connection or self._connect()
                self._sent.append((self._send(writes), writes))
                break
            except _FAILURES:
                self.disconnect()
                time.sleep(0.5)
        self.newest, self.writes = writes[-1]["id"], self.writes + len(writes)
        for write in writes:
            if len(write.get("vector", range(DIM))) != DIM:
                self.bad.add(write["id"])
            elif write.get("version", 0) >= self.expected.get(write["id"], {}).get("version", 0):
                self.expected[write["id"]] = write

    def _record(self, id: str) -> Write:
        number = next(self._numbers)
        # Versions arrive out of order, and none is used twice.
        version = {"version": (number + self._random.randrange(500)) * 10**7 + number} if self._versioned else {}
        return {"id": id, **version, "vector": list(self._random.randbytes(DIM)), "tags": {"number": number}}

    def _new(self) -> Write:
        return self._record(f"{self._prefix}-once-{next(self._numbers)}")

    def _rewrite(self) -> Write:
        write, chance = self._record(f"{self._prefix}-{self._random.randrange(_REWRITTEN_IDS)}"), self._random.random()
        if chance < 0.25:
            return {key: write[key] for key in ("id", "version") if key in write} | {"delete": True}
        return self._new() | {"vector": [1]} if chance < 0.26 and self.partition is not None else write

    def _connect(self) -> Any:
        raise NotImplementedError

    def _send(self, writes: list[Write]) -> int:
        """Returns the offset."""
        raise NotImplementedError


class KafkaPython(FaultClient):
    partition = 0

    def disconnect(self) -> None:
        if self._connection:
            with contextlib.suppress(*_FAILURES):
                self._connection.close(timeout=0)
        super().disconnect()

    def _connect(self) -> Any:
        options = {"compression_type": "lz4", "delivery_timeout_ms": _PATIENCE_MS, "reconnect_backoff_max_ms": 500}
        return kafka.KafkaProducer(bootstrap_servers=self.settings.kafka, **options)

    def _send(self, writes: list[Write]) -> int:
        return self._connection.send(self.topic, _lines(writes), partition=self.partition).get().offset


class Confluent(FaultClient):
    partition = 1

    def _connect(self, **more: Any) -> Any:
        options = {"compression.type": "zstd", "enable.idempotence": True, "reconnect.backoff.max.ms": 500}
        return confluent_kafka.Producer({"bootstrap.servers": self.settings.kafka, "log_level": 0} | options | more)

    def _send(self, writes: list[Write]) -> int:
        answers: list[Any] = []
        self._connection.produce(
            self.topic, _lines(writes), partition=self.partition, on_delivery=lambda *answer: answers.extend(answer)
        )
        self._connection.flush()
        if answers[0]:
            raise confluent_kafka.KafkaException(answers[0])
        return answers[1].offset()


class Transactional(Confluent):
    """It also aborts a transaction now and then, whose records must never be seen."""

    partition = 3

    def _connect(self, **more: Any) -> Any:
        producer = super()._connect(**{"transactional.id": f"{self.name}-{self._prefix}"})
        producer.init_transactions(30)
        return producer

    def _send(self, writes: list[Write]) -> int:
        self._connection.begin_transaction()
        offset = super()._send(writes)
        self._connection.commit_transaction(30)
        if self._random.random() < 0.2:
            self._connection.begin_transaction()
            super()._send([self._new(), self._rewrite()])
            self._connection.abort_transaction(30)
        return offset


class Library(FaultClient):
    """Our own `add`. What it reports as done must be found at once."""

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        super().disconnect()

    def _connect(self) -> Any:
        return Home(self.settings)

    def _send(self, writes: list[Write]) -> int:
        collection = self._connection.collection(self.name)
        collection.add(writes)
        self.unfindable += collection.get([writes[-1]["id"]]) == [None]
        return 0


def _lines(writes: list[Write]) -> bytes:
    return b"\n".join(map(orjson.dumps, writes))
