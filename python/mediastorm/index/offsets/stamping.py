"""Give each message of an input topic its time, and the offsets that it accounts for.

Times never fall along a partition, so there the later offset wins. The broker's timestamp is used where there is one.
A producer's cannot be trusted, so such messages take the time of a tick: a reading of our own clock, which the manifest
ties to an offset so that every reader and every replay gives the same time.
"""

import time
from bisect import bisect_right
from dataclasses import dataclass

from kafka import TopicPartition

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.refusals import input_partition
from mediastorm.io.kafka.log import Log
from mediastorm.records.watermarks import Watermark

_TICK_MS = 250  # less than a write takes to become searchable, so whatever follows it on another partition wins


@dataclass
class _Position:
    watermark: Watermark  # as it was last read
    offset: int
    time: int = 0


class Stamper:
    def __init__(self, stored: StoredCollection, epoch: int, log: Log) -> None:
        self._stored, self._epoch, self._log = stored, epoch, log
        self._positions: dict[int, _Position] = {}

    def stamp(self, partition: int, offset: int, timestamp: int, by_broker: bool) -> tuple[int, int]:
        """The message's time, and its first offset: those from there to its own hold no other message."""
        at, first = self._positions.get(partition), offset
        if at is None or offset <= at.offset:
            at = self._positions[partition] = _Position(self._watermark(self._stored.manifest(), partition), offset)
        elif offset > at.offset + 1 and self._still_holds(partition, at.offset + 1):
            first = at.offset + 1  # markers of transactions, and what they aborted
        least = _least_time(at.watermark, offset)
        wanted = max(at.time, timestamp if by_broker else int(time.time() * 1000))
        if wanted > (max(least, timestamp) if by_broker else least + _TICK_MS) and _is_open(at.watermark, offset):
            at.watermark = self._tick(partition, offset, wanted)
            least = _least_time(at.watermark, offset)
        at.offset, at.time = offset, max(least, timestamp) if by_broker else least
        return at.time, first

    def _watermark(self, manifest: Manifest, partition: int) -> Watermark:
        return manifest.watermarks.get(f"{self._epoch}:{partition}") or Watermark()

    def _tick(self, partition: int, offset: int, milliseconds: int) -> Watermark:
        def tick(manifest: Manifest) -> None:
            watermark = manifest.watermarks.setdefault(f"{self._epoch}:{partition}", Watermark())
            if _is_open(watermark, offset):
                later = max(milliseconds, _least_time(watermark, offset))
                watermark.ticks = [*(earlier for earlier in watermark.ticks if earlier[0] < offset), [offset, later]]

        return self._watermark(self._stored.commit(tick), partition)

    def _still_holds(self, partition: int, offset: int) -> bool:
        place = TopicPartition(*input_partition(self._stored.name, partition))
        return self._log.topics.first_offsets([place])[place] <= offset


def _is_open(watermark: Watermark, offset: int) -> bool:
    """Whether no later offset is known to have its time yet."""
    if not watermark.ticks:
        return offset > watermark.through
    return offset > watermark.highest and offset >= watermark.ticks[-1][0]


def _least_time(watermark: Watermark, offset: int) -> int:
    """0 before the ticks that are kept. Those offsets are published, so a copy with a lower time changes nothing."""
    passed = bisect_right(watermark.ticks, offset, key=lambda tick: tick[0])
    return watermark.ticks[passed - 1][1] if passed else 0
