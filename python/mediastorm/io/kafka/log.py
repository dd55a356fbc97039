"""A partition's log, read by offset: what lies in a stretch of it, and whether it is still the log that we read."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from kafka import KafkaConsumer, TopicPartition

from mediastorm.errors import ServiceError
from mediastorm.io.kafka.client import Topics, consumer, explained
from mediastorm.records.messages import Headers
from mediastorm.records.watermarks import Witnesses
from mediastorm.settings import Settings

_LOG_APPEND_TIME = 1
_FETCH_SECONDS = 30


class Entry(NamedTuple):
    offset: int
    timestamp: int
    by_broker: bool  # whether the timestamp is the broker's, and not the producer's
    key: bytes | None
    value: bytes | None
    headers: Headers


class Log(contextlib.AbstractContextManager):
    """It connects when it is first asked, and serves one thread."""

    def __init__(self, settings: Settings, topics: Topics | None = None) -> None:
        self._settings, self._opened = settings, contextlib.ExitStack()
        if topics:
            self.topics = topics

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    @cached_property
    def topics(self) -> Topics:
        return self._opened.enter_context(Topics(self._settings))

    @cached_property
    def _consumer(self) -> KafkaConsumer:
        return self._opened.enter_context(contextlib.closing(consumer(self._settings)))

    def stable_end(self, place: TopicPartition) -> int:
        """The first offset that is unwritten, or in a transaction that is still open."""
        with explained(self._settings):
            return self._consumer.end_offsets([place])[place]

    def read(self, place: TopicPartition, offsets: range) -> Iterator[list[Entry]]:
        """The committed messages among these offsets, a fetch at a time. It ends only once it has passed them all."""
        with explained(self._settings):
            reader, position, moved = self._consumer, offsets.start, time.monotonic()
            reader.assign([place])
            reader.seek(place, position)
            try:
                while position < offsets.stop:
                    batch = reader.poll(100, max_records=10_000).get(place, [])
                    if (reached := reader.position(place, _FETCH_SECONDS * 1000)) is not None and reached > position:
                        position, moved = reached, time.monotonic()
                    elif batch or time.monotonic() - moved > _FETCH_SECONDS:
                        raise ServiceError(
                            f"Kafka did not give offset {position} of {place.topic} partition {place.partition}"
                        )
                    if entries := [
                        Entry(
                            one.offset,
                            one.timestamp,
                            one.timestamp_type == _LOG_APPEND_TIME,
                            one.key,
                            one.value,
                            dict(one.headers),
                        )
                        for one in batch
                        if one.offset in offsets
                    ]:
                        yield entries
            finally:
                reader.assign([])  # or it would go on fetching

    def first_message(self, place: TopicPartition, offsets: range) -> Entry | None:
        """None if these offsets hold only markers, aborted messages and those that an open transaction holds up."""
        stable = range(offsets.start, min(offsets.stop, self.stable_end(place)))
        with contextlib.closing(self.read(place, stable)) as batches:  # type: ignore[type-var]
            return next((batch[0] for batch in batches), None)

    def divergences(self, witnesses: Mapping[TopicPartition, Witnesses]) -> dict[TopicPartition, tuple[int, list[int]]]:
        """For each partition that lost its tail: the first offset that may differ, and the witness that shows it."""
        found = {}
        ends = self.topics.next_offsets(list(witnesses)) if witnesses else {}
        for place, held in witnesses.items():
            for offset, milliseconds in held:
                later = self.topics.offsets_since([place], (milliseconds + 1.5) / 1000)[place]
                if ends[place] <= offset or self._holds_later(place, range(later, offset + 1), milliseconds):
                    doubted = range(later if later >= 0 else ends[place], min(ends[place], offset + 1))
                    found[place] = min(self._first_new(place, doubted, milliseconds), offset), [offset, milliseconds]
                    break
        return found

    def _first_new(self, place: TopicPartition, offsets: range, milliseconds: int) -> int:
        """The start of these offsets, unless a producer's clock only made that message look new."""
        first = offsets.start
        for batch in self.read(place, range(first, min(offsets.stop, self.stable_end(place)))):
            for entry in (entry for entry in batch if entry.by_broker):
                if entry.timestamp > milliseconds:
                    return first
                first = entry.offset + 1
        return first

    def _holds_later(self, place: TopicPartition, offsets: range, milliseconds: int) -> bool:
        """A producer's clock can be ahead, so only a message that the broker stamped is proof."""
        if not offsets or offsets.start < 0:
            return False
        entry = self.first_message(place, offsets[-1:]) or self.first_message(place, offsets)
        return entry is not None and entry.by_broker and entry.timestamp > milliseconds
