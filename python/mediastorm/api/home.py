"""The operations of a home: on its collections, its jobs and its stack."""

import contextlib
import dataclasses
import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mediastorm.api.aliases import Aliases
from mediastorm.api.collection import Collection
from mediastorm.api.inputs import paths_in
from mediastorm.api.services import service_status
from mediastorm.errors import DamagedError, InputError, MediastormError, NoSuchCollectionError, ServiceError, UsageError
from mediastorm.index import namespace
from mediastorm.index.ivf import training
from mediastorm.index.storage.catalog import Catalog, check_name
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.copy import copy_collection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.paged.disk_cache import forget_dropped, pages_folder
from mediastorm.io.files.source import open_source
from mediastorm.io.objects import Objects
from mediastorm.io.stores import embedded_store, open_store
from mediastorm.io.stores.sqlite import SqliteStore
from mediastorm.progress import Progress, no_progress
from mediastorm.records.parsing.queries import check_queries
from mediastorm.records.spec import Spec
from mediastorm.runtime.contract import COLLECTION
from mediastorm.runtime.registry import JOBS, KINDS, job_named
from mediastorm.settings import Settings
from mediastorm.stack.local import LocalStack

if TYPE_CHECKING:
    from mediastorm.runtime.jobs import Jobs

_SAMPLE_BYTES = 256 * 2**20
_RESUMED_AT_ONCE = 3  # each takes a JVM


class Home(contextlib.AbstractContextManager):
    """The same calls work on the embedded store and on a cluster: `mediastorm.toml` decides."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._catalog = Catalog(open_store(settings), lambda name: namespace.check_no_model(self.settings, name))
        self._collections: dict[str, Collection] = {}
        self.message_sizes: dict[str, tuple[float, float]] = {}  # for `monitoring.snapshot`
        self._aliases = Aliases(self._catalog, left=self.release)

    @property
    def catalog(self) -> Catalog:
        return self._catalog

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for name in list(self._collections):
            self.release(name)
        self._catalog.store.close()

    def collection(self, name: str) -> Collection:
        """It need not exist yet: `add` creates it. For an alias, it is the one that the alias points at now."""
        name = self._aliases.resolve(name)
        return self._collections.get(name) or self._collections.setdefault(
            name, Collection(self.settings, self._catalog, name)
        )

    def release(self, name: str) -> None:
        """Let go of the memory that searches of this collection hold. Nothing stored is changed."""
        if collection := self._collections.pop(name, None):
            collection.handle.release()

    def alias(self, name: str, collection: str | None) -> str | None:
        """Point an alias at a collection, or with None remove it. Returns where it pointed before.

        Once this returns, every process that uses the alias has the new collection.
        """
        return self._aliases.point(name, collection)

    def aliases(self) -> dict[str, str]:
        return self._catalog.aliases()

    def create(
        self,
        name: str,
        dim: int | None = None,
        *,
        features: str | None = None,
        thumbnails: bool = True,
        keypoints: bool = True,
        dtype: str | None = None,
        metric: str | None = None,
        key: str = "cells",
        sample: Any = None,
        versioned: bool = False,
        ttl: float | None = None,
        encoding: str | None = None,
    ) -> Collection:
        """A collection of vectors (`dim`; float32 and l2 unless told) or of photos or texts (`features`).

        `sample`, a file or an array, gives the first codebook; without one it is learned from the records.
        """
        check_name(name)
        if features is not None and (dim, dtype, metric) == (None, None, None):
            from mediastorm.extract.photos import feature_spec

            spec = feature_spec(features, thumbnails, keypoints=keypoints, key=key, versioned=versioned, ttl=ttl)
        elif features is None and dim is not None:
            spec = Spec(
                dim, dtype or ("uint8" if metric == "hamming" else "float32"), metric or "l2", key, versioned, ttl
            )
        else:
            raise UsageError("give either dim for vectors, or features for photos, which sets dim, dtype and metric")
        if encoding and not paths_in(sample):
            raise UsageError("encoding is that of a sample file; give one, or leave it out")
        vectors = None if sample is None else _sample_vectors(sample, spec, encoding)

        def fill(stored: StoredCollection) -> Manifest:
            if vectors is None:
                return Manifest()
            chosen = vectors if key == "dvc" else vectors[:: len(vectors) // training.sample_size(spec, len(vectors))]
            codebook = training.train(secrets.token_hex(6), spec, chosen, len(vectors))
            stored.put_codebook(codebook)
            return Manifest(codebook=codebook.id, trained_rows=len(vectors), rows_since_training=-len(vectors))

        with self._topics() as topics:  # first, so that nothing is created while Kafka is down
            self._bind(self._catalog.create(name, spec, fill), topics)
        return self.collection(name)

    def list(self) -> list[str]:
        return self._catalog.names()

    def drop(self, name: str, kind: str | None = None) -> None:
        """Stop the jobs of a collection or a model, and remove all that it has stored.

        With `kind` ("collection", or the job of a model), anything else of this name stays.
        """
        kinds = namespace.kinds_named(self.settings, self._catalog, name)
        doomed = self._to_drop(name, kinds, kind)
        jobs = [job for job in JOBS.values() if job.kind in doomed]
        kept = [other for other in kinds if other not in doomed]
        with self._topics() as topics:
            if not (doomed or (topics and self._jobs().knows(name))):
                self._catalog.open(name)
            if topics and kept:
                for job in jobs:
                    self._jobs().cancel(name, job.name)
                topics.delete_all(name, {*namespace.topic_kinds(kept), *self._inherited_kinds(name)})
            elif topics:
                self._jobs().remove(name)
                topics.delete_all(name, self._inherited_kinds(name))
            for older in self._inherits_from(name) if topics and COLLECTION in doomed else ():
                if not namespace.kinds_named(self.settings, self._catalog, older):
                    topics.delete_all(older, self._inherited_kinds(older, but=name))
        # Last, so that a drop that failed half way can be run again.
        for job in jobs:
            job.drop(self.settings, name)
        if COLLECTION in doomed:
            self._catalog.drop(name)
            self.release(name)
            if folder := pages_folder(self.settings):
                forget_dropped(folder, self._catalog.store)
            time.sleep(self._catalog.store.lease_seconds)  # until then, another process's searcher may still answer

    def restore(
        self,
        name: str,
        path: str | os.PathLike[str],
        progress: Progress = no_progress,
        *,
        model: str | os.PathLike[str] | None = None,
    ) -> Collection:
        """Create `name` from a backup. `model` is where its model's file or folder lies now."""
        check_name(name)
        with (
            Objects(self.settings).reading(path) as local,
            contextlib.closing(_open_backup(Path(local))) as backup,
            self._topics() as topics,
        ):
            catalog = Catalog(backup)
            source = catalog.open(catalog.names()[0])
            source.spec = _with_model(source.spec, model)
            self._bind(copy_collection(source, self._catalog, name, lambda done: progress("Copying", done)), topics)
        return self.collection(name)

    def attach(self, name: str, *, remove: str | None = None, progress: Progress = no_progress) -> dict[str, Any]:
        """Have a collection read the topics that the settings map to it, or `remove` one, and start its jobs."""
        from mediastorm.api.attaching import attach

        return attach(self, self._aliases.resolve(name), remove, progress)

    def reindex(
        self, name: str, new: str, *, features: str, allow_missing: bool = False, progress: Progress = no_progress
    ) -> dict[str, Any]:
        """Fill `new` from the originals under other features, follow new writes, and move the aliases to it."""
        from mediastorm.api.reindexing import reindex

        return reindex(self, self._aliases.resolve(name), check_name(new), features, allow_missing, progress)

    def submit(
        self, job: str, name: str, parallelism: int | None = None, progress: Progress = no_progress, **options: Any
    ) -> dict[str, Any]:
        """Start a job on the cluster, from its latest checkpoint or savepoint.

        A job that runs already is left alone, or restarted if it is given another parallelism.
        """
        declared, jobs = job_named(job), self._jobs(progress)
        name = self._aliases.resolve(name) if declared.kind == COLLECTION else name
        id, started = jobs.launch(declared, name, parallelism, **options)
        return {"job": job, "name": name, "id": id, "started": started}

    def stop(self, job: str, name: str, *, force: bool = False) -> dict[str, Any]:
        """Stop a job with a savepoint, or with `force` cancel it and discard its state. `up` leaves it stopped."""
        of_collection, jobs = job_named(job).kind == COLLECTION, self._jobs()
        name = self._aliases.resolve(name) if of_collection else name
        if not jobs.knows(check_name(name)) and of_collection:
            self._catalog.open(name)
        lost = (job, name) in jobs.lost()
        savepoint = None if force else jobs.stop(job, name)
        stopped = jobs.cancel(name, job) if force else savepoint is not None
        return {"job": job, "name": name, "stopped": stopped or lost, "savepoint": savepoint}

    def up(self, progress: Progress = no_progress, taskmanagers: int | None = None) -> dict[str, str]:
        """Start what of the local stack has died or hangs, resume its jobs, and move the embedded collections into it.

        Returns what became of each of those collections.
        """
        settings = LocalStack(self.settings).up(lambda message: progress(message, None), taskmanagers)
        self._catalog.store.close()
        self.settings, self._catalog.store = settings, open_store(settings)
        for collection in self._collections.values():
            collection.handle.move(settings)
        with contextlib.closing(embedded_store(settings)) as store:
            embedded = Catalog(store)
            carried = {name: self._carry(embedded, name, progress) for name in embedded.names()}
            for alias, target in embedded.aliases().items():
                if not embedded.find(target) and not self._catalog.is_taken(alias):
                    Catalog(self._catalog.store).set_alias(alias, self._catalog.alias_target(alias) or target)
                    embedded.set_alias(alias, None)
        self._resume_jobs(progress)
        return carried

    def down(self, progress: Progress = no_progress) -> None:
        """Stop the local stack. Its data stays, and `up` resumes its jobs."""
        if not self.settings.embedded and LocalStack(self.settings).exists:
            with contextlib.suppress(ServiceError):
                self._jobs(progress).note_stopped()
        LocalStack(self.settings).down(lambda message: progress(message, None))

    def status(self) -> dict[str, Any]:
        """The services and the jobs. `monitoring.snapshot` adds their figures."""
        return service_status(self.settings)

    def _resume_jobs(self, progress: Progress) -> None:
        def resume(job: str, name: str) -> str | None:
            try:
                self.submit(job, name, progress=progress)
            except MediastormError as error:
                return f"the {job} job of {name} did not resume ({error}); `mediastorm stop {job} {name}` gives it up"
            return None

        jobs = self._jobs(progress)
        jobs.note_stopped()
        with ThreadPoolExecutor(_RESUMED_AT_ONCE) as pool:
            failures = list(filter(None, pool.map(lambda lost: resume(*lost), jobs.lost())))
        if failures:
            raise ServiceError(f"the services are up, but {', and '.join(failures)}")

    def _inherited_kinds(self, name: str, but: str = "") -> set[str]:
        """Those of its topics that other collections read, since they were reindexed from it."""
        others = (stored for stored in self._catalog.collections() if stored.name not in (name, but))
        return {kind for stored in others for older, kind in _inherited(stored) if older == name}

    def _inherits_from(self, name: str) -> set[str]:
        return {older for older, _ in _inherited(stored)} if (stored := self._catalog.find(name)) else set()

    def _to_drop(self, name: str, kinds: Sequence[str], kind: str | None) -> Sequence[str]:
        if kind is not None and kind not in KINDS:
            raise UsageError(f"there is no kind {kind!r}; choose one of {', '.join(KINDS)}")
        if kind and kind != COLLECTION:
            if kind not in kinds:
                raise UsageError(f"there is no {kind} model named {name}, so nothing was dropped")
            return [kind]
        for alias, target in self.aliases().items():
            if name in (alias, target):
                advice = f"point it at another collection, or remove it with `mediastorm alias {alias} --remove`"
                models = "".join(f"; `--kind {job}` drops only the {job} model" for job in kinds if job in JOBS)
                raise UsageError(f"{alias} is an alias of {target}, so nothing was dropped; {advice}{models}")
        if kind and kind not in kinds:
            self._catalog.open(name)
        others = namespace.conflicts(self.settings, name, kinds, kind or kinds[0]) if kinds else []
        if others and not kind:
            raise UsageError(
                f"{name} is the name of {' and of '.join(map(namespace.describe, kinds))}, so nothing was dropped; "
                f"say which with {' or '.join(f'`--kind {one}`' for one in kinds)}"
            )
        return [one for one in kinds if one not in others]

    def _carry(self, embedded: Catalog, name: str, progress: Progress) -> str:
        source = embedded.open(name)
        if not self._catalog.find(name) and not self._catalog.alias_target(name):
            unchecked = Catalog(self._catalog.store)  # an older home may have a model of this name too
            copy_collection(source, unchecked, name, lambda done: progress(f"Moving {name} into HBase", done))
        elif self._catalog.origin(name) != source.uid:
            return "left in the embedded store, because HBase has another collection of this name"
        with self._topics() as topics:
            self._bind(self._catalog.open(name), topics)
        embedded.drop(name)
        return "moved into HBase"

    def _jobs(self, progress: Progress = no_progress) -> "Jobs":
        from mediastorm.runtime.jobs import Jobs

        return Jobs(self.settings, lambda message: progress(message, None))

    def _topics(self) -> contextlib.AbstractContextManager:
        if self.settings.embedded:
            return contextlib.nullcontext()
        from mediastorm.io.kafka.client import Topics

        return Topics(self.settings)

    def _bind(self, stored: StoredCollection, topics: Any) -> None:
        if topics:
            from mediastorm.index.offsets.topics import bind_topics

            bind_topics(self.settings, stored, topics)


def _inherited(stored: StoredCollection) -> Iterator[tuple[str, str]]:
    """The collection and the kind of each of mediastorm's own topics that it is attached to."""
    with contextlib.suppress(DamagedError, NoSuchCollectionError):  # a drop must work on these too
        for one in stored.manifest().attached:
            if found := re.fullmatch(r"mediastorm\.([^.]+)\.(\w+)", one["topic"]):
                yield found[1], found[2]


def _sample_vectors(sample: Any, spec: Spec, encoding: str | None) -> np.ndarray:
    if paths_in(sample):
        blocks: list[np.ndarray] = []
        with open_source(sample, encoding=encoding) as source:
            for block in source.vectors():
                blocks.append(block)
                if sum(block.nbytes for block in blocks) > _SAMPLE_BYTES:
                    break
        sample = np.concatenate(blocks) if blocks else np.empty((0, spec.dim))
    try:
        vectors = check_queries(sample, spec)
    except InputError as error:
        raise InputError(f"the sample does not suit the collection: {str(error).replace('query', 'vector')}") from None
    if not len(vectors):
        raise InputError("the sample has no vectors; give one with some, or none at all")
    return vectors


def _with_model(spec: Spec, given: str | os.PathLike[str] | None) -> Spec:
    """A backup names its model's file or folder, which another machine may lack."""
    recorded = (spec.features or {}).get("model", "")
    if not os.path.isabs(recorded):
        if given is not None:
            raise UsageError("this backup needs no model's file or folder; leave the model out")
        return spec
    if given is None and os.path.exists(recorded):
        return spec
    if given is None:
        raise UsageError(
            f"the backup was made with the model {recorded}, which is not there, so nothing was restored; "
            "copy it to this machine, and give its path with --model"
        )
    from mediastorm.features.extractors import Description, rebuild_extractor

    features = {**(spec.features or {}), "model": os.path.abspath(os.path.expanduser(given))}
    rebuild_extractor(Description.from_json(features))  # which refuses another model
    return dataclasses.replace(spec, features=features)


def _open_backup(path: Path) -> SqliteStore:
    if not path.is_file():
        raise InputError(f"there is no file {path}; give one that `mediastorm backup` wrote")
    store = SqliteStore(path, shared=False)
    try:
        with path.open("rb") as file:
            if file.read(6) == b"SQLite" and len(Catalog(store).names()) == 1:
                return store
        why = "it is not a backup"
    except (MediastormError, OSError) as error:
        why = f"it is cut short, damaged or not a backup ({error.__cause__ or error})"
    store.close()
    raise InputError(f"cannot restore from {path}: {why}; give a file that `mediastorm backup` wrote, or use `add`")
