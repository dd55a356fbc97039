"""Collections, aliases and models share one namespace, because topics, checkpoints and `drop` go by the name alone."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from mediastorm.errors import UsageError
from mediastorm.index.storage.catalog import Catalog, NameTakenError
from mediastorm.io.stores import open_store
from mediastorm.runtime.contract import COLLECTION
from mediastorm.runtime.model_files import ModelFiles
from mediastorm.runtime.registry import JOBS
from mediastorm.settings import Settings


def topic_kinds(kinds: Collection[str]) -> set[str]:
    """The last words of the topics that things of these kinds have."""
    return {topic for job in JOBS.values() if job.kind in kinds for topic in job.topic_kinds}


def kinds_named(settings: Settings, catalog: Catalog, name: str) -> list[str]:
    """What has this name: "collection", "alias", or the job of a model. Only older homes have two in conflict."""
    stored = [COLLECTION] if catalog.is_taken(name) else ["alias"] if catalog.alias_target(name) else []
    return stored + _models_named(settings, name)


def conflicts(settings: Settings, name: str, kinds: Collection[str], kind: str) -> list[str]:
    """Those of `kinds` that may not share a name with `kind`."""

    def joins(one: str) -> bool:
        return one not in JOBS or JOBS[one].joins_collection(settings, name)

    return [other for other in kinds if other != kind and not (joins(kind) and joins(other))]


def check_no_model(settings: Settings, name: str) -> None:
    """Before a collection or an alias takes the name."""
    if others := conflicts(settings, name, _models_named(settings, name), COLLECTION):
        raise NameTakenError(_taken(name, others[0]))


def free_path(settings: Settings, files: ModelFiles, name: str) -> Path:
    """Where to keep a model. It may replace one of its own kind, and take nothing else's name."""
    if not (path := files.path(settings, name)).exists():
        check_free(settings, files.job, name)
    return path


def check_free(settings: Settings, job: str, name: str, joins_collection: bool = False) -> None:
    with contextlib.closing(open_store(settings)) as store:
        kinds = set(kinds_named(settings, Catalog(store), name)) - {job}
    if kinds := kinds - {COLLECTION, "alias"} if joins_collection else kinds:
        raise UsageError(_taken(name, min(kinds)))


def check_feedable(settings: Settings, name: str) -> None:
    """Before a job writes to the `records` or `images` topic of this name, which need not exist yet."""
    with contextlib.closing(open_store(settings)) as store:
        kinds = kinds_named(settings, Catalog(store), name)
    if kinds and "records" not in topic_kinds(kinds):
        raise UsageError(f"into = {name!r} names {describe(kinds[0])}, which reads no such topic; name a collection")


def describe(kind: str) -> str:
    return {"collection": "a collection", "alias": "an alias"}.get(kind, f"a {kind} model")


def _taken(name: str, kind: str) -> str:
    removal = f"alias {name} --remove" if kind == "alias" else f"drop {name}"
    return f"{name} is the name of {describe(kind)}; choose another, or remove that with `mediastorm {removal}`"


def _models_named(settings: Settings, name: str) -> list[str]:
    jobs = [job for job in JOBS.values() if job.kind != COLLECTION]
    found = {job.name for job in jobs if ModelFiles(job.name).path(settings, name).exists()}
    if not settings.embedded:
        from mediastorm.io.kafka.client import Topics, topic_name

        with Topics(settings) as topics:
            existing = {partition.topic for partition in topics.partitions()}
        found |= {job.name for job in jobs if topic_name(name, job.telling_topic) in existing}
    return sorted(found)
