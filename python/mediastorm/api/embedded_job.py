"""The embedded `add`: the cluster's graphs on a local Flink, from a folder of messages into the embedded store."""

import sys
from dataclasses import dataclass
from pathlib import Path

from pyflink.common import Types

from mediastorm.index.job import Map1, wire_after_map1
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.index.workers import Target
from mediastorm.records.messages import Message, Messages
from mediastorm.runtime.flink.batching import BatchLimits, in_batches
from mediastorm.runtime.flink.environment import environment
from mediastorm.runtime.flink.kafka_source import bytes_type
from mediastorm.settings import Settings

_FILES = BatchLimits(ms=50, rows=2)  # each is megabytes of work


@dataclass(frozen=True)
class Spool:
    """A file of the folder is named by its offset. For `records` it is a message; for `images`, a message a line."""

    folder: str
    epoch: int
    time: int

    def records(self, names: list[bytes]) -> StampedMessages:
        return self._stamped([Message(self._read(name), 0, int(name), self.time) for name in names])

    def images(self, names: list[bytes]) -> StampedMessages:
        lines = (line for name in names for line in enumerate(self._read(name).splitlines(), int(name)))
        return self._stamped([Message(line, -1, offset, self.time) for offset, line in lines])

    def extracted(self, blocks: list[bytes]) -> StampedMessages:
        return self._stamped([Message(block, 0, -1, self.time) for block in blocks])

    def _read(self, name: bytes) -> bytes:
        return Path(self.folder, name.decode()).read_bytes()

    def _stamped(self, messages: list[Message]) -> StampedMessages:
        return StampedMessages.as_they_are(Messages.of(messages), self.epoch)


def main() -> None:
    home, name, kind, folder, epoch, time = sys.argv[1:]
    settings, spool = Settings.load(home), Spool(folder, int(epoch), int(time))
    target = Target.named(settings, name)
    env = environment(settings, settings.parallelism, 50, {"restart-strategy.type": "none"})
    names = [(bytearray(b"%d" % offset),) for offset in sorted(int(path.name) for path in Path(folder).iterdir())]
    stream = env.from_collection(names, Types.ROW([bytes_type()])).rebalance()
    if kind == "images":
        from mediastorm.extract.job import Extract  # with the image libraries, which vectors do not need

        stream = in_batches(stream, Extract(target, spool.epoch, spool.images), "EXTRACT", _FILES)
    map1 = Map1(target, spool.epoch, spool.extracted if kind == "images" else spool.records)
    wire_after_map1(in_batches(stream, map1, "MAP 1", _FILES, routed=True), target, spool.epoch)
    env.execute(f"mediastorm.{name}.index")
