"""What a Flink worker needs to reach a collection, and a meter of its work on it."""

from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from mediastorm.index.declaration import open_collection
from mediastorm.index.offsets.inputs import InputTopic, input_topics
from mediastorm.index.offsets.topics import resume_offsets
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.loads import Meter
from mediastorm.io.kafka.client import Topics
from mediastorm.io.kafka.translation import Translator
from mediastorm.io.stores import open_store
from mediastorm.records.spec import Spec
from mediastorm.runtime.flink.workers import Operator
from mediastorm.settings import Settings

_STORE_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Target:
    """A collection, in a form that can be shipped to a worker."""

    settings: Settings
    name: str
    uid: str
    spec: Spec

    @classmethod
    def named(cls, settings: Settings, name: str) -> "Target":
        with open_collection(settings, name) as stored:
            return cls(settings, name, stored.uid, stored.spec)

    def open(self, timeout: float = _STORE_TIMEOUT_SECONDS) -> StoredCollection:
        return StoredCollection(open_store(self.settings, timeout), self.name, self.uid, self.spec)

    def inputs(self, epoch: int, kind: str) -> dict[InputTopic, dict[int, int]]:
        """The topics of this kind, its own first, each with the offsets to resume from."""
        with open_collection(self.settings, self.name) as stored, Topics(self.settings) as topics:
            wanted = (read for read in input_topics(stored) if read.kind == kind)
            found = {read: resume_offsets(stored, topics, epoch, read) for read in wanted}
        return {read: start for read, start in found.items() if start}  # an attached topic may have been deleted

    def translator(self, read: InputTopic) -> Translator:
        return Translator(self.settings, self.spec, read.kind, read.mapping)

    def source(self, read: InputTopic) -> dict[str, Any]:
        """For `Submission.read_batches`."""
        return {"topic": read.topic, "uid": read.key, "headers": self.translator(read).headers}


class CollectionOperator(Operator):
    store_timeout = _STORE_TIMEOUT_SECONDS

    def __init__(self, target: Target) -> None:
        self._target = target

    def open(self, context: Any) -> None:
        threadpool_limits(1)  # a subtask has one core's worth of the machine
        self._stored = self._target.open(self.store_timeout)
        self.opened.callback(self._stored.store.close)


class Metered(CollectionOperator):
    """An operator of the `pivots` job, which meters its work."""

    stage = ""

    def open(self, context: Any) -> None:
        super().open(context)
        self._worker = context.get_index_of_this_subtask(), context.get_number_of_parallel_subtasks()
        self._meter = Meter(self._stored, self.stage, *self._worker)
