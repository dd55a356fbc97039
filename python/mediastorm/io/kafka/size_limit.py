"""A topic's max.message.bytes, and cutting messages to fit it."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from mediastorm.errors import InputError
from mediastorm.io.kafka.client import FRAMING_BYTES, Topics
from mediastorm.io.kafka.poison import SMALL_MESSAGE_BYTES, blaming_the_message, encode_refusal
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.records.answers import Refusal
from mediastorm.settings import Settings


class SizeLimit:
    """Asks Kafka when a message may be too large, so a raised limit holds at once.

    A lowered one fails a job's sink, and holds once the job has restarted, if this is made or first used on a worker.
    """

    def __init__(self, settings: Settings, topic: str, trusted_seconds: float = 2) -> None:
        self._settings, self.topic, self._trusted = settings, topic, trusted_seconds
        self._room = MAX_MESSAGE_BYTES - FRAMING_BYTES if settings.embedded else SMALL_MESSAGE_BYTES
        self._ask_at = math.inf if settings.embedded else -math.inf

    def room(self, wanted: int = MAX_MESSAGE_BYTES) -> int:
        """The most bytes that a message's key and value may have, or at least `wanted` if they may have those."""
        if wanted > self._room and time.monotonic() > self._ask_at:
            with Topics(self._settings) as topics:
                self._room = topics.max_message_bytes(self.topic) - FRAMING_BYTES
            self._ask_at = time.monotonic() + self._trusted
        return self._room

    def admits(self, size: int) -> bool:
        return size <= self.room(size)

    def too_large(self, size: int, what: str = "its message") -> InputError:
        limit = self._room + FRAMING_BYTES
        advice = "make it smaller" if limit == MAX_MESSAGE_BYTES else "raise that, or make it smaller"
        return InputError(
            f"{what} has {size:,} bytes, too many for {self.topic}, where max.message.bytes allows {limit:,}; {advice}"
        )

    def or_refusal(self, kind: str, message: bytes) -> tuple[str, bytes]:
        """For a job's own message that cannot be cut: it with its kind of topic, or one for `refused` in its place."""
        if self.admits(len(message)):
            return kind, message
        return "refused", encode_refusal(
            Refusal(f"a message for {self.topic}", str(self.too_large(len(message), "it")))
        )

    def cut(
        self, rows: np.ndarray, encode: Callable[[np.ndarray], bytes]
    ) -> Iterator[tuple[np.ndarray, bytes | InputError]]:
        """Stretches of `rows` in order, each with its message. One that can have none comes alone, with the reason."""
        try:
            with blaming_the_message:
                message: bytes | InputError = encode(rows)
        except InputError as error:
            message = error
        parts = 2
        if isinstance(message, bytes) and not self.admits(size := len(message)):
            message, parts = self.too_large(size), int(1.05 * size / self._room) + 1
        if isinstance(message, bytes) or len(rows) == 1:
            yield rows, message
        else:
            for part in np.array_split(rows, min(len(rows), parts)):
                yield from self.cut(part, encode)
