"""The embedded `add`: the index graph on a local Flink, from a folder of messages into the embedded store."""

import sys
from pathlib import Path

from pyflink.common import Types

from mediastorm.adapters.stores import open_store
from mediastorm.dataflows.environment import environment
from mediastorm.dataflows.index import wire_indexing
from mediastorm.dataflows.workers import Target
from mediastorm.index.catalog import Catalog
from mediastorm.settings import Settings


def main() -> None:
    home, name, folder, epoch, stamp_time = sys.argv[1:]
    settings = Settings.load(home)
    target = Target.of(settings, Catalog(open_store(settings)).open(name))

    def read(offset: int) -> tuple[bytes, int, int, int]:
        return Path(folder, str(offset)).read_bytes(), 0, offset, int(stamp_time)

    # A bundle counts elements, and each of these is a file of megabytes.
    config = {"python.fn-execution.bundle.size": "4", "restart-strategy.type": "none"}
    env = environment(settings, settings.parallelism, 50, config)
    offsets = env.from_collection(sorted(int(path.name) for path in Path(folder).iterdir()), Types.LONG())
    wire_indexing(offsets, read, target, int(epoch), settings.parallelism)
    env.execute(f"mediastorm.{name}.index")
