"""Collections, aliases and models share one namespace, because topics, checkpoints and `drop` go by the name alone."""

import contextlib
from collections.abc import Collection
from pathlib import Path

import orjson

from mediastorm.errors import UsageError
from mediastorm.index.storage.catalog import Catalog, NameTakenError
from mediastorm.io.stores import open_store
from mediastorm.runtime.model_files import MODEL_JOBS, ModelFiles, model_file
from mediastorm.settings import Settings

# What `drop` can remove, and the last word of each of its topics.
TOPICS = {
    "collection": {"records", "images", "queries", "results", "receipts", "refused", "duplicates"},
    "filter": {"records", "images", "control", "accepted", "decisions", "refused", "status"},
    "shed": {"readings", "control", "decisions", "plan", "steps", "refused"},
    "recognize": {"frames", "acks", "events", "outcomes", "refused"},
}
# A model is a file of one home. Other homes on its cluster know it by a topic that only its kind has.
_TELLING_TOPICS = {"filter": "status", "shed": "readings"}


def kinds_named(settings: Settings, catalog: Catalog, name: str) -> list[str]:
    """What has this name: "collection", "alias", or the job of a model. Only older homes have two in conflict."""
    stored = ["collection"] if catalog.is_taken(name) else ["alias"] if catalog.alias_target(name) else []
    return stored + _models_named(settings, name)


def conflicts(settings: Settings, name: str, kinds: Collection[str], kind: str) -> list[str]:
    """Those of `kinds` that may not share a name with `kind`."""
    allowed = {"collection", "alias", "recognize"} if _searches_own_name(_template(settings, name), name) else set()
    return [other for other in kinds if other != kind and not {kind, other} <= allowed]


def check_no_model(settings: Settings, name: str) -> None:
    """Before a collection or an alias takes the name."""
    if others := conflicts(settings, name, _models_named(settings, name), "collection"):
        raise NameTakenError(_taken(name, others[0]))


def free_path(settings: Settings, files: ModelFiles, name: str, template: dict | None = None) -> Path:
    """Where to keep a model. It may replace one of its own kind, and take nothing else's name."""
    path = files.path(settings, name)
    # The controller of `recognize` saves the same template again, with other workers.
    if path.exists() and template in (None, _template(settings, name)):
        return path
    with contextlib.closing(open_store(settings)) as store:
        kinds = set(kinds_named(settings, Catalog(store), name)) - {files.job}
    if template and _searches_own_name(template, name):
        kinds -= {"collection", "alias"}
    if kinds:
        raise UsageError(_taken(name, min(kinds)))
    return path


def check_feedable(settings: Settings, name: str) -> None:
    """Before a job writes to the `records` or `images` topic of this name, which need not exist yet."""
    with contextlib.closing(open_store(settings)) as store:
        kinds = kinds_named(settings, Catalog(store), name)
    if kinds and not any("records" in TOPICS.get(kind, ()) for kind in kinds):
        raise UsageError(f"into = {name!r} names {describe(kinds[0])}, which reads no such topic; name a collection")


def describe(kind: str) -> str:
    return {"collection": "a collection", "alias": "an alias"}.get(kind, f"a {kind} model")


def _taken(name: str, kind: str) -> str:
    removal = f"alias {name} --remove" if kind == "alias" else f"drop {name}"
    return f"{name} is the name of {describe(kind)}; choose another, or remove that with `mediastorm {removal}`"


def _models_named(settings: Settings, name: str) -> list[str]:
    found = {job for job in MODEL_JOBS if model_file(settings, job, name).exists()}
    if not settings.embedded:
        from mediastorm.io.kafka.client import Topics, topic_name

        with Topics(settings) as topics:
            existing = {partition.topic for partition in topics.partitions()}
        found |= {job for job, kind in _TELLING_TOPICS.items() if topic_name(name, kind) in existing}
    return sorted(found)


def _template(settings: Settings, name: str) -> dict:
    try:
        return orjson.loads(model_file(settings, "recognize", name).read_bytes())["template"]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return {}


def _searches_own_name(template: dict, name: str) -> bool:
    """`submit recognize COLLECTION` makes such a template. Its job is one of that collection's, as `search` is."""
    return any(stage.get("options", {}).get("gallery") == name for stage in template.get("stages", {}).values())
