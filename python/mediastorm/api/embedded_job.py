"""The embedded `add`: the cluster's graphs on a local Flink, from a folder of messages into the embedded store."""

import sys
from pathlib import Path

from pyflink.common import Types

from mediastorm.index.job import wire_indexing
from mediastorm.index.workers import Target
from mediastorm.runtime.flink.environment import environment
from mediastorm.settings import Settings


def main() -> None:
    """A file of the folder is named by its offset. For `records` it is a message; for `images`, a message a line."""
    home, name, kind, folder, epoch, stamp_time = sys.argv[1:]
    settings, time = Settings.load(home), int(stamp_time)
    target = Target.named(settings, name)

    def read_block(offset: int) -> tuple[bytes, int, int, int]:
        return Path(folder, str(offset)).read_bytes(), 0, offset, time

    def read_images(first: int) -> list[tuple[bytes, None, int, int, int]]:
        lines = Path(folder, str(first)).read_bytes().splitlines()
        return [(line, None, 0, offset, time) for offset, line in enumerate(lines, first)]

    # A bundle counts elements, and each of these is megabytes of work.
    config = {"python.fn-execution.bundle.size": "4" if kind == "records" else "64", "restart-strategy.type": "none"}
    env = environment(settings, settings.parallelism, 50, config)
    offsets = env.from_collection(sorted(int(path.name) for path in Path(folder).iterdir()), Types.LONG())
    if kind == "records":
        wire_indexing(offsets, read_block, target, int(epoch), settings.parallelism)
    else:
        from mediastorm.extract.job import wire_extraction

        blocks = wire_extraction(offsets, read_images, target, int(epoch), settings.parallelism)
        wire_indexing(blocks, lambda block: (block, 0, -1, time), target, int(epoch), settings.parallelism)
    env.execute(f"mediastorm.{name}.index")
