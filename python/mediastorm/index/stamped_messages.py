"""A batch of messages that have their place in the order of all writes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mediastorm.index.storage.refusals import message_place
from mediastorm.records.messages import Messages
from mediastorm.records.stamps import Stamp
from mediastorm.records.watermarks import PAUSE_MS, Spans, Witnesses, joined


@dataclass(frozen=True)
class StampedMessages(Messages):
    """With the times and the partitions of their stamps."""

    epochs: np.ndarray
    firsts: np.ndarray  # the offsets from here to a message's own hold no other message: Kafka's have gaps

    @staticmethod
    def as_they_are(messages: Messages, epoch: int) -> "StampedMessages":
        return StampedMessages(**vars(messages), epochs=np.full(len(messages), epoch), firsts=messages.offsets.copy())

    def stamps(self, rows: np.ndarray) -> Stamp:
        return Stamp(self.epochs[rows], self.times[rows], self.partitions[rows], self.offsets[rows])

    def stored_place(self, row: int) -> str:
        return message_place(int(self.epochs[row]), int(self.partitions[row]), int(self.offsets[row]))

    def coverage(self) -> tuple[dict[str, Spans], dict[str, Witnesses]]:
        """The offsets that they account for, and their witnesses, by stream. A negative offset stands for none."""
        spans, witnesses = {}, {}
        for partition, rows in self.by_partition():
            firsts, offsets, times = self.firsts[rows], self.offsets[rows], self.times[rows]
            if offsets[0] >= 0:
                stream, ends = f"{self.epochs[0]}:{partition}", np.r_[firsts[1:] != offsets[:-1] + 1, True]
                spans[stream] = joined(np.column_stack([firsts[np.roll(ends, 1)], offsets[ends]]).tolist())
                doubted = np.r_[(np.diff(times) >= PAUSE_MS) | (np.diff(offsets) <= 0), True]
                witnesses[stream] = np.column_stack([offsets, times])[doubted].tolist()
        return spans, witnesses


Unpack = Callable[[list[bytes]], StampedMessages]
