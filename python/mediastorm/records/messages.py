"""A batch of Kafka messages, in columns: what a job's Python code is handed."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mediastorm.errors import InputError
from mediastorm.limits import MAX_MESSAGE_BYTES, MAX_PARTITIONS

# What a job's source puts in place of a value that is over the limit. A topic's own limit counts compressed bytes, and
# what unpacks to much more would break the channel to Python at every replay.
OVERSIZED = b"\0mediastorm left out a value over its limit\0"
# What stands, before the reason, in place of a message of an attached topic that could not be translated.
UNTRANSLATED = b"\0mediastorm could not translate this\0"
NOTHING = b"[]"  # a message with no record

Headers = dict[str, bytes | None]


def check_size(payload: bytes | None, advice: str = "send smaller ones") -> None:
    if payload and payload.startswith(UNTRANSLATED):
        raise InputError(payload[len(UNTRANSLATED) :][:2000].decode(errors="replace"))
    if payload == OVERSIZED or len(payload or b"") > MAX_MESSAGE_BYTES:
        raise InputError(f"the message has more than {MAX_MESSAGE_BYTES} bytes, which is the limit; {advice}")


class Message(NamedTuple):
    payload: bytes | None
    partition: int
    offset: int
    time: int  # milliseconds
    key: bytes | None = None
    by_broker: bool = True  # whether the time is the broker's, and not the producer's
    headers: Headers | None = None  # those that its reader has asked for


_TYPES = (object, np.int64, np.int64, np.int64, object, bool, object)


@dataclass(frozen=True)
class Messages:
    """An array for each field of `Message`. Those of one partition are in the order of their offsets."""

    payloads: np.ndarray
    partitions: np.ndarray
    offsets: np.ndarray
    times: np.ndarray
    keys: np.ndarray
    by_broker: np.ndarray
    headers: np.ndarray

    @staticmethod
    def of(messages: Sequence[Message]) -> "Messages":
        return Messages(*(np.array([one[at] for one in messages], kind) for at, kind in enumerate(_TYPES)))

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Message]:
        columns = (self.payloads, self.partitions, self.offsets, self.times, self.keys, self.by_broker, self.headers)
        return map(Message._make, zip(*(column.tolist() for column in columns), strict=True))

    def take(self, rows: np.ndarray | slice) -> Self:
        return dataclasses.replace(self, **{name: column[rows] for name, column in vars(self).items()})

    def by_partition(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each partition, and the rows of its messages."""
        for partition in np.unique(self.partitions).tolist():
            yield partition, np.flatnonzero(self.partitions == partition)

    def place(self, topic: str, row: int) -> str:
        """Also once the partitions are those of stamps."""
        partition = int(self.partitions[row])
        return f"{topic} partition {max(partition, -1 - partition) % MAX_PARTITIONS} offset {self.offsets[row]}"
