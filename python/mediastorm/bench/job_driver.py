"""A benchmark's own `filter`, `shed` or `recognize` job."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kafka import TopicPartition

from mediastorm.api.home import Home
from mediastorm.bench.harness import PATIENCE_SECONDS
from mediastorm.errors import ServiceError
from mediastorm.io.kafka.client import Sender, consumer, topic_name


class JobDriver(contextlib.AbstractContextManager):
    """Submits the job of a model, and reads its `outputs`. The model, job and topics are dropped afterwards."""

    def __init__(self, home: Home, job: str, name: str, outputs: Sequence[str], **sender_config: Any) -> None:
        self.settings, self.name = home.settings, name
        with contextlib.ExitStack() as stack:
            stack.callback(home.drop, name)
            home.submit(job, name)
            self.sender = stack.enter_context(Sender(home.settings, **sender_config))
            self._reader = stack.enter_context(contextlib.closing(consumer(home.settings)))
            self._reader.assign([TopicPartition(topic_name(name, kind), 0) for kind in outputs])
            self._close = stack.pop_all().close

    def __exit__(self, *_: object) -> None:
        self._close()

    def answers(self, missing: Callable[[], int], pause: float = 0) -> Iterator[Any]:
        """Kafka's messages, until none is missing. It rests for `pause` seconds before each read."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while count := missing():
            if time.monotonic() > deadline:
                raise ServiceError(f"the job owes {count} answers after {PATIENCE_SECONDS} s; see {self.settings.logs}")
            time.sleep(pause)
            yield from itertools.chain.from_iterable(self._reader.poll(100, max_records=10_000).values())
