"""Give each message of an input topic its time, and the offsets that it accounts for.

Times never fall along a partition, so there the later offset wins. The broker's timestamp is used where there is one.
A producer's cannot be trusted, so such messages take the time of a tick: a reading of our own clock, which the manifest
ties to an offset so that every reader and every replay gives the same time.
"""

import functools
import time
from bisect import bisect_right
from dataclasses import dataclass, replace

import numpy as np
from kafka import TopicPartition

from mediastorm.index.offsets.inputs import InputTopic
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.io.kafka.log import Log
from mediastorm.records.messages import Messages
from mediastorm.records.watermarks import Watermark

_TICK_MS = 250  # less than a write takes to become searchable, so whatever follows it on another partition wins


@dataclass
class _Position:
    watermark: Watermark  # as it was last read
    offset: int
    time: int = 0


class Stamper:
    def __init__(self, stored: StoredCollection, epoch: int, read: InputTopic, log: Log) -> None:
        self._stored, self._epoch, self._read, self._log = stored, epoch, read, log
        self._positions: dict[int, _Position] = {}

    def stamp(self, messages: Messages) -> StampedMessages:
        own = replace(messages, partitions=messages.partitions.copy(), times=messages.times.copy())
        stamped = StampedMessages.as_they_are(own, self._epoch)
        for number, rows in messages.by_partition():
            own.partitions[rows] = partition = self._read.stamp_partition(number)
            own.times[rows], stamped.firsts[rows] = self._stamp_partition(partition, messages.take(rows))
        return stamped

    def _stamp_partition(self, partition: int, messages: Messages) -> tuple[np.ndarray, np.ndarray]:
        """The times and the first offsets. Only the first message of each steady run needs a look of its own."""
        offsets, stamps, by_broker = messages.offsets, messages.times, messages.by_broker
        times, firsts, start = np.empty_like(stamps), offsets.copy(), 0
        unsteady = (np.diff(offsets) != 1) | np.diff(by_broker) | (by_broker[1:] & (stamps[1:] < stamps[:-1]))
        place = TopicPartition(self._read.topic, int(messages.partitions[0]))
        oldest = functools.cache(lambda: self._log.topics.first_offsets([place])[place])
        for end in [*(np.flatnonzero(unsteady) + 1).tolist(), len(offsets)]:
            while start < end:
                at, offset = self._positions.get(partition), int(offsets[start])
                if at is None or offset <= at.offset:
                    at = _Position(self._watermark(self._stored.manifest(), partition), offset)
                elif offset > at.offset + 1 and oldest() <= at.offset + 1:
                    firsts[start] = at.offset + 1  # markers of transactions, and what they aborted
                least = self._least(at, partition, offset, int(stamps[start]) if by_broker[start] else None)
                edges = [at.watermark.through + 1, at.watermark.highest + 1, *(tick[0] for tick in at.watermark.ticks)]
                stop = min([end, *(start + edge - offset for edge in edges if edge > offset)])
                times[start:stop] = np.maximum(least, stamps[start:stop]) if by_broker[start] else least
                self._positions[partition] = _Position(at.watermark, int(offsets[stop - 1]), int(times[stop - 1]))
                start = stop
        return times, firsts

    def _least(self, at: _Position, partition: int, offset: int, brokers: int | None) -> int:
        """The least time of this offset, after a new tick if the broker's time is missing or has gone back."""
        least = _least_time(at.watermark, offset)
        wanted = max(at.time, int(time.time() * 1000) if brokers is None else brokers)
        if wanted > (least + _TICK_MS if brokers is None else max(least, brokers)) and _is_open(at.watermark, offset):
            at.watermark = self._tick(partition, offset, wanted)
        return _least_time(at.watermark, offset)

    def _watermark(self, manifest: Manifest, partition: int) -> Watermark:
        return manifest.watermarks.get(f"{self._epoch}:{partition}") or Watermark()

    def _tick(self, partition: int, offset: int, milliseconds: int) -> Watermark:
        def tick(manifest: Manifest) -> None:
            watermark = manifest.watermarks.setdefault(f"{self._epoch}:{partition}", Watermark())
            if _is_open(watermark, offset):
                later = max(milliseconds, _least_time(watermark, offset))
                watermark.ticks = [*(earlier for earlier in watermark.ticks if earlier[0] < offset), [offset, later]]

        return self._watermark(self._stored.commit(tick), partition)


def _is_open(watermark: Watermark, offset: int) -> bool:
    """Whether no later offset is known to have its time yet."""
    if not watermark.ticks:
        return offset > watermark.through
    return offset > watermark.highest and offset >= watermark.ticks[-1][0]


def _least_time(watermark: Watermark, offset: int) -> int:
    """0 before the ticks that are kept. Those offsets are published, so a copy with a lower time changes nothing."""
    passed = bisect_right(watermark.ticks, offset, key=lambda tick: tick[0])
    return watermark.ticks[passed - 1][1] if passed else 0
