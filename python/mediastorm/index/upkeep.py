"""A job's compactor. Once its tasks grow long, it moves to a process of its own, which yields the processor to others.

A thread would not do: at a low priority it keeps Python's lock from the stream for as long as it waits for a core.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

from mediastorm.errors import ServiceError
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.paging_policy import is_large
from mediastorm.io.background import Background
from mediastorm.io.children import start_module
from mediastorm.io.stores import open_store
from mediastorm.settings import Settings

GRACE_SECONDS = 10

_LOOK_SECONDS = 1
_IN_PROCESS_BYTES = 16 * 2**20  # of a collection whose upkeep takes less than starting a process
_NICENESS = 10  # about a tenth of a busy core, so that it is never starved outright


class Upkeep:
    """Runs a `Compactor` with these arguments until it is stopped."""

    def __init__(
        self, settings: Settings, stored: StoredCollection, shard: int | None, shards: int, leads: bool
    ) -> None:
        self._settings, self._stored, self._role = settings, stored, (shard, shards, leads)
        self._compactor = Compactor(stored, *self._role)
        self._child: subprocess.Popen | None = None
        self._name = f"the compactor of {'' if leads else f'shard {shard} of '}{stored.name}"
        self._thread = Background(self._name, self._step, _LOOK_SECONDS)

    def stop(self) -> None:
        self._thread.stop()
        if self._child:
            self._child.kill()
            self._child.communicate()

    def _step(self) -> bool:
        stored = self._stored
        if self._child and (status := self._child.poll()) is not None:
            self._child = None
            problem = f"{self._name} ended with status {status}; see whether its machine ran out of memory"
            stored.commit(lambda manifest: manifest.failures.update({self._name: (stored.clock(), problem)}))
            raise ServiceError(problem)
        if self._child:
            return False
        manifest, leads = stored.manifest(), self._role[2]
        is_long = manifest.size > _IN_PROCESS_BYTES if leads else is_large(stored.spec, manifest)
        if self._settings.embedded or not is_long:
            return self._compactor.compact(GRACE_SECONDS)
        self._child = start_module(__name__, stdin=subprocess.PIPE, bufsize=0)
        assert self._child.stdin
        self._child.stdin.write(
            pickle.dumps((self._settings, stored.name, stored.uid, stored.spec, self._name, self._role))
        )
        return False


def main() -> None:
    settings, name, uid, spec, label, role = pickle.load(sys.stdin.buffer)
    compactor = Compactor(StoredCollection(open_store(settings, 60), name, uid, spec), *role)
    os.nice(_NICENESS)
    with contextlib.suppress(OSError):  # where Linux shares the processors among sessions first
        Path("/proc/self/autogroup").write_text(str(_NICENESS))
    Background(label, partial(compactor.compact, GRACE_SECONDS), _LOOK_SECONDS / 2)
    sys.stdin.buffer.read()  # until the parent ends, however it ends
    os._exit(0)  # a compaction may be cut off at any point


if __name__ == "__main__":
    main()
