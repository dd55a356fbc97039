"""The topics that a collection reads, and the numbers that their partitions have in stamps.

Partition p of `records` is p, and of `images` -1 - p. Each attached topic lies a further 65,536 out from one of those.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from kafka import TopicPartition

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.io.kafka.client import topic_name
from mediastorm.limits import MAX_PARTITIONS


@dataclass(frozen=True)
class InputTopic:
    topic: str
    kind: str  # records or images: what its messages are, or are turned into, and so which job reads it
    number: int = 0  # above 0 if it is attached
    mapping: dict[str, Any] | None = field(default=None, hash=False)  # a `TopicMapping`, or what it inherits

    @classmethod
    def own(cls, name: str, kind: str) -> "InputTopic":
        return cls(topic_name(name, kind), kind)

    @property
    def key(self) -> str:
        return f"attached-{self.number}" if self.number else self.kind

    def stamp_partition(self, partition: int) -> int:
        far = self.number * MAX_PARTITIONS + partition
        return -1 - far if self.kind == "images" else far

    def partition_of(self, stamp_partition: int) -> int | None:
        """None if it is another topic's."""
        partition = (-1 - stamp_partition if self.kind == "images" else stamp_partition) - self.number * MAX_PARTITIONS
        return partition if 0 <= partition < MAX_PARTITIONS else None


def own_topics(stored: StoredCollection) -> list[InputTopic]:
    return [InputTopic.own(stored.name, kind) for kind in ("records", "images")[: 1 + stored.spec.of_photos]]


def input_topics(stored: StoredCollection, manifest: Manifest | None = None) -> list[InputTopic]:
    return [*own_topics(stored), *(InputTopic(**one) for one in (manifest or stored.manifest()).attached)]


def place_of(topics: Iterable[InputTopic], stamp_partition: int) -> TopicPartition | None:
    """The topic and the partition behind a stamp's partition. None if that topic is not read any more."""
    for read in topics:
        if (partition := read.partition_of(stamp_partition)) is not None:
            return TopicPartition(read.topic, partition)
    return None
