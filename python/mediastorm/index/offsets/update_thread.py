"""A thread beside REDUCE that applies each update once all that Kafka took before it is searchable."""

import time
from collections.abc import Callable

from kafka import TopicPartition

from mediastorm.index.offsets.inputs import input_topics, place_of
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.updates.applying import Updater, next_turn
from mediastorm.index.updates.waiting import merge_small
from mediastorm.io.background import Background
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.io.kafka.poison import encode_refusal
from mediastorm.records.updates import Position, Update
from mediastorm.settings import Settings

_IDLE_SECONDS, _WAITING_SECONDS, _ROUND_SECONDS = 2, 0.05, 10


class UpdateThread:
    def __init__(
        self, settings: Settings, stored: StoredCollection, epoch: int, committed: Callable[[Manifest], None]
    ) -> None:
        self._settings, self._stored, self._epoch, self._committed = settings, stored, epoch, committed
        self._log, self._topics = Log(settings), input_topics(stored)
        self._updater = Updater(stored, self._place, self._precedes)
        self._firsts_after: dict[tuple[TopicPartition, int], int] = {}  # of this round
        self._reached: dict[int, int] = {}
        self._round: tuple[list[int], dict[int, int]] | None = None  # its turn, and the offsets that it waits for
        self._thread = Background(f"the updates of {stored.name}", self._step, _IDLE_SECONDS)
        self.wake = self._thread.wake

    def stop(self) -> None:
        self._thread.stop()
        self._log.__exit__()

    def _step(self) -> bool:
        manifest = self._stored.manifest()
        if not manifest.updates or manifest.topic_epoch != self._epoch:
            self._round = None
            return False
        self._round = self._round or (turn := next_turn(manifest), self._ends(manifest, turn, {}))
        (turn, ends), through = self._round, self._stored.manifest().through(self._epoch)
        if any(through.get(partition, -1) + 1 < end for partition, end in ends.items()):
            merge_small(self._stored, manifest)
            if time.monotonic() - self._begun > _ROUND_SECONDS:  # Kafka may have lost those offsets
                self._round = turn, self._ends(manifest, turn, ends)
            time.sleep(_WAITING_SECONDS)
            return True
        self._round, self._firsts_after, self._reached = None, {}, ends
        refusals = self._updater.apply(turn)
        self._committed(after := self._stored.manifest())
        if refusals:
            with Sender(self._settings) as sender:
                sender.send_all(topic_name(self._stored.name, "refused"), list(map(encode_refusal, refusals)))
                sender.flush()
        time.sleep(_WAITING_SECONDS * (after.update_commits == manifest.update_commits))
        return True

    def _ends(self, manifest: Manifest, turn: list[int], before: dict[int, int]) -> dict[int, int]:
        """For each partition, the first offset that comes after the turn. Producers' timestamps cannot tell."""
        (epoch, milliseconds), topics, ends = turn, self._log.topics, dict[int, int]()
        for read in input_topics(self._stored, manifest) if epoch == self._epoch else ():
            following = topics.offsets(read.topic, earliest=False)
            places = [TopicPartition(read.topic, number) for number in following]
            later = topics.offsets_since(places, (milliseconds + 1.5) / 1000)
            for place in places:
                watermark = manifest.watermarks.get(f"{epoch}:{read.stamp_partition(place.partition)}")
                is_exact = later[place] >= 0 and watermark and not watermark.ticks
                ends[read.stamp_partition(place.partition)] = later[place] if is_exact else following[place.partition]
        self._begun = time.monotonic()
        return {partition: min(end, before.get(partition, end)) for partition, end in ends.items()}

    def _precedes(self, write: Position, update: Update) -> bool:
        """A message with only its producer's time is stamped when it is read, which can be long after it was sent."""
        (epoch, _, partition, offset, _), (_, milliseconds, own_partition, *_) = write, update.position
        place = place_of([read for read in self._topics if read.number], partition)
        if not place or epoch != self._epoch or partition == own_partition or offset >= self._reached.get(partition, 0):
            return False
        if (key := (place, milliseconds)) not in self._firsts_after:
            self._firsts_after[key] = self._log.topics.offsets_since([place], (milliseconds + 1.5) / 1000)[place]
        return not 0 <= self._firsts_after[key] <= offset

    def _place(self, update: Update) -> str:
        _, _, partition, offset, _ = update.position
        place = place_of(self._topics, partition)
        return f"{place.topic} partition {place.partition} offset {offset}" if place else "an update"
