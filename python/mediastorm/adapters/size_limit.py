"""A topic's max.message.bytes, and cutting messages to fit it."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from mediastorm.adapters.kafka import FRAMING_BYTES, Topics
from mediastorm.adapters.poison import SMALL_MESSAGE_BYTES
from mediastorm.errors import InputError
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.settings import Settings

_TRUSTED_SECONDS = 2


class SizeLimit:
    """Asks Kafka when a message may be too large, so a raised limit holds at once.

    A lowered one fails a job's sink, and holds once the job has restarted, if this is made or first used on a worker.
    """

    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings, self.topic = settings, topic
        self._room = MAX_MESSAGE_BYTES - FRAMING_BYTES if settings.embedded else SMALL_MESSAGE_BYTES
        self._asked = -math.inf

    def room(self, wanted: int = MAX_MESSAGE_BYTES) -> int:
        """The most bytes that a message's key and value may have, or at least `wanted` if they may have those."""
        if wanted > self._room and not self._settings.embedded and time.monotonic() - self._asked > _TRUSTED_SECONDS:
            with Topics(self._settings) as topics:
                self._room = topics.max_message_bytes(self.topic) - FRAMING_BYTES
            self._asked = time.monotonic()
        return self._room

    def admits(self, size: int) -> bool:
        return size <= self.room(size)

    def too_large(self, size: int, what: str = "its message") -> InputError:
        limit = self._room + FRAMING_BYTES
        advice = "make it smaller" if limit == MAX_MESSAGE_BYTES else "raise that, or make it smaller"
        return InputError(
            f"{what} has {size:,} bytes, too many for {self.topic}, where max.message.bytes allows {limit:,}; {advice}"
        )

    def check(self, size: int, what: str = "its message") -> None:
        if not self.admits(size):
            raise self.too_large(size, what)

    def cut(
        self, rows: np.ndarray, encode: Callable[[np.ndarray], bytes]
    ) -> Iterator[tuple[np.ndarray, bytes | InputError]]:
        """Stretches of `rows` in order, each with its message. A row that is too large comes alone, with the reason."""
        size = len(message := encode(rows))
        if self.admits(size):
            yield rows, message
        elif len(rows) == 1:
            yield rows, self.too_large(size)
        else:
            del message
            for part in np.array_split(rows, min(len(rows), int(1.05 * size / self._room) + 1)):
                yield from self.cut(part, encode)
