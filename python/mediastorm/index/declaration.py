"""The `index` job, and what all jobs of a collection share."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from mediastorm.features.models.needs import model_needs
from mediastorm.runtime.contract import COLLECTION, Binding, Job
from mediastorm.settings import Settings

if TYPE_CHECKING:
    from mediastorm.index.storage.collection import StoredCollection
    from mediastorm.records.spec import Spec


class CollectionJob(Job):
    """A job whose NAME is a collection's, or an alias of one. It is dropped with the collection."""

    kind = COLLECTION
    follows_epoch = True  # its saved offsets are void once `records` or `images` is created again

    def own_topics(self, spec: "Spec") -> Iterable[str]:
        """The kinds to create for it, if the collection lacks them."""
        return self.topic_kinds

    def bind(self, settings: Settings, name: str) -> Binding:
        from mediastorm.index.offsets.topics import bind_topics
        from mediastorm.io.kafka.client import Topics, topic_name

        with open_collection(settings, name) as stored, Topics(settings) as admin:
            epoch = bind_topics(settings, stored, admin)
            if own := self.own_topics(stored.spec):
                admin.ensure({topic_name(name, kind): 1 for kind in own})
        topics = {kind: topic_name(name, kind) for kind in self.topic_kinds}
        identity = f"{stored.uid}.{epoch}" if self.follows_epoch else stored.uid
        return Binding(identity, self.group(stored.uid), topics, epoch)

    def counter(self, settings: Settings, name: str) -> Callable[[bytes | None], int] | None:
        from mediastorm.index.derived import parse_derived
        from mediastorm.records.parsing.messages import count_records

        if "records" not in self.inputs:
            return None
        with open_collection(settings, name) as stored:
            spec = stored.spec

        def count(payload: bytes | None) -> int:
            derived = parse_derived(payload, spec, "") if spec.of_photos else None
            return len(derived.records) + len(derived.refused) if derived else count_records(payload, spec)

        return count

    def drop(self, settings: Settings, name: str) -> None:
        """What it keeps is in the collection."""


@contextlib.contextmanager
def open_collection(settings: Settings, name: str) -> Iterator["StoredCollection"]:
    from mediastorm.index.storage.catalog import Catalog
    from mediastorm.io.stores import open_store

    with contextlib.closing(open_store(settings)) as store:
        yield Catalog(store).open(name)


def feature_models(settings: Settings, name: str, only_texts: bool = False) -> list[tuple[str, str]]:
    """The files of a job that extracts the collection's features."""
    with open_collection(settings, name) as stored:
        spec = stored.spec
    if not spec.features or (only_texts and not spec.of_texts):
        return []
    return model_needs(spec.features["name"], spec.features["model"], spec.features.get("preprocessing", ""))


class IndexJob(CollectionJob):
    name = "index"
    inputs = ("records",)
    outputs = ("receipts", "refused")
    written = ("indexed",)
    lowers = False  # each change of its shards rewrites a large collection
    ingests = True

    def files(self, settings: Settings, name: str) -> list[tuple[str, str]]:
        return feature_models(settings, name, only_texts=True)


JOB = IndexJob()
