"""How far a reader of Kafka is behind, in messages, in records and in seconds."""

import contextlib
import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from kafka import TopicPartition

from mediastorm.errors import MediastormError, ServiceError
from mediastorm.io.kafka.log import Log

_LEAST_AGE, _MOST_AGE = 0.01, 3e8  # seconds
_HALVINGS = 12  # leave an error under 1%
_SETTLED_AGE = 8  # seconds. A job that keeps up has committed all that is older
_SAMPLED_PARTITIONS, _SAMPLED_MESSAGES, _SAMPLE_SECONDS = 4, 8, 10

Counter = Callable[[], Callable[[bytes | None], int] | None]  # gives what counts a message's records, unless it has one
MessageSizes = dict[str, tuple[float, float]]  # by topic: until when a sample holds, and its records a message


@dataclass(frozen=True)
class Backlog:
    """arrived = done + lag, in messages since the topic was made. What Kafka has expired counts as done."""

    arrived: int
    done: int
    lag: int
    freshness: float  # the age in seconds of the oldest message that is not done; 0 if there is none
    lag_records: int  # estimated from some of the messages that wait


class Offsets:
    """The first and the next offset of every partition of mediastorm's topics, read at one moment."""

    def __init__(self, log: Log, others: Collection[str], sizes: MessageSizes) -> None:
        """`sizes` is kept from one moment to the next."""
        self._log, self._topics, self._others, self._sizes = log, log.topics, others, sizes
        try:
            self._read()
        except ServiceError:  # a topic may have been dropped between two of the calls
            self._read()

    def _read(self) -> None:
        partitions = self._topics.partitions(self._others)
        self._first, self._next = self._topics.first_offsets(partitions), self._topics.next_offsets(partitions)

    def backlog(self, topics: list[str], positions: Mapping[TopicPartition, int], counter: Counter) -> Backlog:
        """`positions` has the first offset that is not done, for each partition where any is."""
        ends = {place: end for place, end in self._next.items() if place.topic in topics}
        done = {place: min(max(positions.get(place, 0), self._first[place]), end) for place, end in ends.items()}
        waiting = {place: offset for place, offset in done.items() if offset < ends[place]}
        if waiting and (age := self._oldest_age(waiting)) > _SETTLED_AGE:
            # A reader's position stops before the markers that end transactions, and before what they aborted.
            moved = {place: self._next_message(place, range(offset, ends[place])) for place, offset in waiting.items()}
            if moved != waiting:
                done, waiting = done | moved, {place: at for place, at in moved.items() if at < ends[place]}
                age = self._oldest_age(waiting) if waiting else 0.0
        arrived, finished = sum(ends.values()), sum(done.values())
        sizes = {topic: self._message_size(topic, waiting, counter) for topic in {place.topic for place in waiting}}
        records = sum((ends[place] - offset) * sizes[place.topic] for place, offset in waiting.items())
        return Backlog(arrived, finished, arrived - finished, age if waiting else 0.0, round(records))

    def _message_size(self, topic: str, waiting: dict[TopicPartition, int], counter: Counter) -> float:
        """The mean records in the first messages that wait on its partitions. An attached topic has one in each."""
        if (known := self._sizes.get(topic)) and time.monotonic() < known[0]:
            return known[1]
        counts, stretches = list[int](), [place for place in waiting if place.topic == topic]
        with contextlib.suppress(MediastormError):  # such as a model that this home lacks
            count = counter() if topic.startswith("mediastorm.") and not topic.endswith(".images") else None
            for place in stretches[:_SAMPLED_PARTITIONS] if count else ():
                stop = min(waiting[place] + _SAMPLED_MESSAGES, self._next[place], self._log.stable_end(place))
                with contextlib.closing(self._log.read(place, range(waiting[place], stop))) as fetches:  # type: ignore[type-var]
                    counts += [count(entry.value) for entry in next(fetches, ()) if count]
        self._sizes[topic] = time.monotonic() + _SAMPLE_SECONDS, sum(counts) / len(counts) if counts else 1.0
        return self._sizes[topic][1]

    def _next_message(self, place: TopicPartition, offsets: range) -> int:
        stable = range(offsets.start, max(offsets.start, min(offsets.stop, self._log.stable_end(place))))
        entry = self._log.first_message(place, stable)
        return entry.offset if entry else stable.stop

    def _oldest_age(self, waiting: dict[TopicPartition, int]) -> float:
        """Found by bisection on Kafka's time index, because the message itself may be tens of megabytes."""
        now, young, old = time.time(), _LEAST_AGE, _MOST_AGE
        for _ in range(_HALVINGS):
            age = math.sqrt(young * old)
            since = self._topics.offsets_since(list(waiting), now - age)
            if all(0 <= since[place] <= offset for place, offset in waiting.items()):
                old = age
            else:
                young = age
        return round(old, 3)
