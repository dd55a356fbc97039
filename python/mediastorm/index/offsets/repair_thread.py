"""A thread beside a job that accounts for the offsets which its source passes over. repair.py does the work."""

import contextlib
from collections.abc import Callable, Iterable

from mediastorm.index.offsets.inputs import InputTopic
from mediastorm.index.offsets.repair import Repairer
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.io.background import Background
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.settings import Settings

Outputs = Iterable[tuple[str, bytes]]  # messages, each with the kind of its topic

_LOOK_SECONDS = 2


class RepairThread:
    """`write` does for messages what the job would have."""

    def __init__(
        self,
        settings: Settings,
        stored: StoredCollection,
        epoch: int,
        read: InputTopic,
        write: Callable[[StampedMessages], Outputs],
    ) -> None:
        self._settings, self._stored, self._log = settings, stored, Log(settings)
        repairer = Repairer(stored, epoch, read, self._log, lambda messages: self._send(write(messages)))
        self._thread = Background(f"the repairer of {read.topic}", repairer.step, _LOOK_SECONDS)

    def stop(self) -> None:
        self._thread.stop()
        self._log.__exit__()

    def _send(self, outputs: Outputs) -> None:
        with contextlib.ExitStack() as opened:
            sender = None
            for kind, value in outputs:
                sender = sender or opened.enter_context(Sender(self._settings))
                sender.send(topic_name(self._stored.name, kind), value)
                sender.flush()
