"""What a Flink worker needs to reach a collection, and a meter of its work on it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.loads import Meter
from mediastorm.io.stores import open_store
from mediastorm.records.spec import Spec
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
    def of(cls, settings: Settings, stored: StoredCollection) -> "Target":
        return cls(settings, stored.name, stored.uid, stored.spec)

    def open(self, timeout: float = _STORE_TIMEOUT_SECONDS) -> StoredCollection:
        threadpool_limits(1)  # a subtask has one core's worth of the machine
        return StoredCollection(open_store(self.settings, timeout), self.name, self.uid, self.spec)


class Metered:
    """An operator of the `pivots` job: it opens its collection, and meters its work."""

    stage = ""

    def __init__(self, target: Target) -> None:
        self._target = target

    def open(self, context: Any) -> None:
        self._stored = self._target.open()
        self._worker = context.get_index_of_this_subtask(), context.get_number_of_parallel_subtasks()
        self._meter = Meter(self._stored, self.stage, *self._worker)

    def close(self) -> None:
        if hasattr(self, "_stored"):
            self._stored.store.close()


def collection_models(settings: Settings, name: str) -> Iterator[tuple[str, str]]:
    with contextlib.closing(open_store(settings)) as store:
        features = Catalog(store).open(name).spec.features
    if features and features["model"]:
        yield features["name"], features["model"]
