"""How far a reader of Kafka is behind, in messages and in seconds."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kafka import TopicPartition

from mediastorm.errors import ServiceError
from mediastorm.io.kafka.log import Log

_LEAST_AGE, _MOST_AGE = 0.01, 3e8  # seconds
_HALVINGS = 12  # leave an error under 1%
_SETTLED_AGE = 8  # seconds. A job that keeps up has committed all that is older


@dataclass(frozen=True)
class Backlog:
    """arrived = done + lag, in messages since the topic was made. What Kafka has expired counts as done."""

    arrived: int
    done: int
    lag: int
    freshness: float  # the age in seconds of the oldest message that is not done; 0 if there is none


class Offsets:
    """The first and the next offset of every partition of mediastorm's topics, read at one moment."""

    def __init__(self, log: Log, others: Collection[str] = ()) -> None:
        self._log, self._topics, self._others = log, log.topics, others
        try:
            self._read()
        except ServiceError:  # a topic may have been dropped between two of the calls
            self._read()

    def _read(self) -> None:
        partitions = self._topics.partitions(self._others)
        self._first, self._next = self._topics.first_offsets(partitions), self._topics.next_offsets(partitions)

    def messages(self, topic: str) -> int:
        return sum(end for place, end in self._next.items() if place.topic == topic)

    def backlog(self, topics: list[str], positions: Mapping[TopicPartition, int]) -> Backlog:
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
        return Backlog(arrived, finished, arrived - finished, age if waiting else 0.0)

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
