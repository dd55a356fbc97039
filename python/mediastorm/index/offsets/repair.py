"""Account for the offsets that Flink's source never delivers, by reading them from Kafka beside the stream.

It passes over the markers that end transactions, over what Kafka expired, and over messages that took the offsets of a
lost tail. Each would hold a partition's watermark back for ever. Reading too much is harmless: repeats change nothing.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kafka import TopicPartition

from mediastorm.index import phases
from mediastorm.index.offsets.audit import audit
from mediastorm.index.offsets.inputs import InputTopic
from mediastorm.index.offsets.stamping import Stamper
from mediastorm.index.slices import Slice
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.refusals import Refused, lost_offsets
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.records.messages import Message, Messages
from mediastorm.records.watermarks import WHOLE, Watermark

_PATIENCE_SECONDS = {"records": 4, "images": 20}  # well above what a bundle of either takes


@dataclass(frozen=True)
class _Stall:
    through: int
    since: float
    upstream: dict[int, int]  # the ends of `records` then. What `extract` had made of an image lies before them


class Repairer:
    """`write` indexes messages of the topic, as the job would have."""

    def __init__(
        self,
        stored: StoredCollection,
        epoch: int,
        read: InputTopic,
        log: Log,
        write: Callable[[StampedMessages], object],
    ) -> None:
        self._stored, self._epoch, self._read, self._log = stored, epoch, read, log
        self._write, self._patience, self._topic = write, _PATIENCE_SECONDS[read.kind], read.topic
        self._stalls: dict[int, _Stall] = {}
        self._through: dict[int, int] = {}
        self._advanced = time.monotonic()
        self._work: Iterator[bool] = iter(())

    def step(self) -> bool:
        """Repair one fetch of messages, if any is due. True if there may be more."""
        if next(self._work, False):
            return True
        self._work = self._look()
        return next(self._work, False)

    def _look(self) -> Iterator[bool]:
        manifest, now = audit(self._stored, self._log), time.monotonic()
        if manifest.topic_epoch != self._epoch:
            return
        if (through := manifest.through(self._epoch)) != self._through:
            self._through, self._advanced = through, now
        for number, end in self._log.topics.offsets(self._topic, earliest=False).items():
            watermark = manifest.watermarks.get(f"{self._epoch}:{self._read.stamp_partition(number)}") or Watermark()
            if watermark.through + 1 >= end:
                self._stalls.pop(number, None)
            elif self._has_stalled(number, watermark, now):
                del self._stalls[number]
                began = time.monotonic()
                for _ in self._fill(number, watermark.through + 1, watermark.highest + 1 if watermark.pending else end):
                    yield True
                    if not watermark.pending and time.monotonic() - began > self._patience:
                        break  # the source may only have been slow to start
                yield True

    def _has_stalled(self, number: int, watermark: Watermark, now: float) -> bool:
        stall = self._stalls.get(number)
        if not stall or stall.through != watermark.through:
            records = topic_name(self._stored.name, "records")
            upstream = self._log.topics.offsets(records, earliest=False) if self._read.kind == "images" else {}
            self._stalls[number] = _Stall(watermark.through, now, upstream)
            return False
        if any(self._through.get(partition, -1) + 1 < end for partition, end in stall.upstream.items()):
            if now - stall.since >= self._patience:
                del self._stalls[number]
            return False
        # Under a backlog a partition may wait its turn. It is stuck once the source has passed it, or has gone idle.
        return now - max(stall.since, 0 if watermark.pending else self._advanced) >= self._patience

    def _fill(self, number: int, start: int, stop: int) -> Iterator[None]:
        place, partition = TopicPartition(self._topic, number), self._read.stamp_partition(number)
        if expired := range(start, self._log.topics.first_offsets([place])[place]):
            self._account(partition, expired, [lost_offsets(place, self._epoch, partition, expired)])
            start = expired.stop
        stop, stamper = (
            min(stop, self._log.stable_end(place)),
            Stamper(self._stored, self._epoch, self._read, self._log),
        )
        for entries in self._log.read(place, range(start, stop)):
            if self._log.topics.first_offsets([place])[place] > start:
                return  # it expired meanwhile, which the next look reports
            read = [
                Message(one.value, number, one.offset, one.timestamp, one.key, one.by_broker, one.headers)
                for one in entries
            ]
            messages = stamper.stamp(Messages.of(read))
            messages.firsts[:] = [start, *(messages.offsets[:-1] + 1)]
            self._write(messages)
            start = entries[-1].offset + 1
            yield
        if start < stop:
            self._account(partition, range(start, stop), [])

    def _account(self, partition: int, offsets: range, refused: list[Refused]) -> None:
        stream = f"{self._epoch}:{partition}"
        known = self._stored.manifest().watermarks.get(stream, Watermark()).witnesses  # the broker's clock may be ahead
        witness = [offsets[-1], max([int(time.time() * 1000), *(milliseconds for _, milliseconds in known)])]
        account = Slice(WHOLE, {stream: [[offsets[0], offsets[-1]]]}, refused, witnesses={stream: [witness]})
        phases.write_slices(self._stored, [account])
