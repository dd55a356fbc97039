"""What must travel with a job to TaskManagers that do not share this Python. Importing this loads no PyFlink."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from mediastorm.adapters.stack.local import LocalStack
from mediastorm.adapters.stores import open_store
from mediastorm.index.catalog import Catalog
from mediastorm.settings import Settings


@dataclass(frozen=True)
class Cargo:
    models: tuple[str, ...] = ()  # files, by their paths on this machine
    extras: tuple[str, ...] = ()  # of pyproject.toml, whose libraries the TaskManagers must have


def is_shipped(settings: Settings) -> bool:
    """Only the stack of `up`, left to run this very Python, is sure to have the package and the models."""
    return bool(settings.python) or not LocalStack(settings).exists


def cargo_of(settings: Settings, job: str, name: str) -> Cargo:
    models = list(_FINDERS[job](settings, name)) if job in _FINDERS else []
    files = tuple(model for kind, model in models if kind != "timm")
    return Cargo(files, tuple(sorted({kind for kind, _ in models} & {"onnx", "timm"})))


def _collection_models(settings: Settings, name: str) -> Iterator[tuple[str, str]]:
    with contextlib.closing(open_store(settings)) as store:
        features = Catalog(store).open(name).spec.features
    if features and features["model"]:
        yield features["name"], features["model"]


def _filter_models(settings: Settings, name: str) -> Iterator[tuple[str, str]]:
    from mediastorm.adapters.chains.model import Own
    from mediastorm.adapters.chains.model_file import FILES, read_chain

    for stage in read_chain(FILES.path(settings, name)).stages:
        if not isinstance(stage.features, str) and stage.features.model:
            yield stage.features.name, stage.features.model
        if isinstance(own := stage.scorer, Own) and own.checksum:  # a function in a module has none
            yield ("onnx", own.onnx) if own.onnx else ("python", own.function.rpartition(":")[0])


def _pipeline_files(settings: Settings, name: str) -> Iterator[tuple[str, str]]:
    from mediastorm.pipeline.setups import load_setup

    template = load_setup(settings, name).template
    for stage in template.stages.values():
        if (place := stage.run.rpartition(":")[0]).endswith(".py"):
            yield "python", str(template.folder / place)
        if stage.run == "match_gestures":
            yield from (("gesture", str(template.folder / file)) for file in stage.options["files"])


# Each gives (kind, model).
_FINDERS = {
    "extract": _collection_models,
    "search": _collection_models,
    "filter": _filter_models,
    "recognize": _pipeline_files,
}
