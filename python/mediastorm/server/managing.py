"""The routes that make, copy, rename and remove collections, and run their jobs. They need the full token."""

from typing import Any

from fastapi import Request, Response

from mediastorm.api import pivots
from mediastorm.api.collection import Collection
from mediastorm.api.recall import measure_recall
from mediastorm.errors import UsageError
from mediastorm.runtime.contract import COLLECTION
from mediastorm.runtime.registry import JOBS
from mediastorm.server import schemas
from mediastorm.server.allowed import allowed_features, allowed_file, readable
from mediastorm.server.backend import backend_of
from mediastorm.server.reading import described
from mediastorm.server.replies import reply
from mediastorm.server.schemas import Name
from mediastorm.server.strict_route import WriteRoute

router = schemas.router("/v1/collections", WriteRoute)
aliases = schemas.router("/v1/aliases", WriteRoute, tags=["collections"])


def _asking(model: Any, reply: Any = dict[str, Any]) -> dict[str, Any]:
    return {"tags": ["collections"], "openapi_extra": schemas.json_body(model), "response_model": reply}


@router.post(
    "",
    tags=["collections"],
    status_code=201,
    response_model=schemas.CollectionReply,
    openapi_extra=schemas.json_body(schemas.NewCollection),
)
async def create_collection(request: Request) -> Response:
    asked, backend = schemas.NewCollection.of_body(request), backend_of(request)
    if asked.thumbnails and "thumbnails" in asked.model_fields_set and not asked.features:
        raise UsageError("thumbnails are kept of photos only; give features, or leave it out")

    def create() -> dict[str, Any]:
        home = backend.home
        features = None if asked.features is None else allowed_features(home.settings, asked.features)
        with readable(home.settings, asked.sample) as sample:
            options: dict[str, Any] = vars(asked) | {"features": features, "sample": sample}
            return described(home.create(**options))

    return reply(await backend.writes.run(create), 201)


@router.delete("/{name}", tags=["collections"], status_code=204)
async def drop_collection(name: Name, request: Request) -> Response:
    """Stop its jobs, and remove its rows, checkpoints and topics for good."""
    backend = backend_of(request)
    await backend.writes.run(lambda: backend.home.drop(name, "collection"))
    return Response(status_code=204)


@router.post("/{name}/purge", tags=["collections"], status_code=204)
async def purge_collection(name: Name, request: Request) -> Response:
    """Erase deleted, replaced and expired records from the store now. Live records stay."""
    await backend_of(request).write(name, lambda one: one.purge())
    return Response(status_code=204)


@router.post("/{name}/attach", tags=["collections"], response_model=schemas.Attached)
async def attach_collection(name: Name, request: Request) -> Response:
    """Have it read the topics that the server's settings map to it, and start its jobs."""
    backend = backend_of(request)
    return reply(await backend.writes.run(lambda: backend.home.attach(name)))


@router.post("/{name}/backup", status_code=204, **_asking(schemas.NamedFile, None))
async def back_up_collection(name: Name, request: Request) -> Response:
    """Copy its live records into a file or an object."""
    path = schemas.NamedFile.of_body(request).path
    await backend_of(request).write(name, lambda one: one.backup(allowed_file(one.handle.settings, path)))
    return Response(status_code=204)


@router.post("/{name}/export", **_asking(schemas.NamedFile, schemas.Counts))
async def export_collection(name: Name, request: Request) -> Response:
    """Write its live records in the format that the file's name says."""
    path = schemas.NamedFile.of_body(request).path
    count = await backend_of(request).write(name, lambda one: one.export(allowed_file(one.handle.settings, path)))
    return reply({"count": count})


@router.post("/{name}/restore", status_code=201, **_asking(schemas.Restoring, schemas.CollectionReply))
async def restore_collection(name: Name, request: Request) -> Response:
    """Create it from a backup."""
    asked, backend = schemas.Restoring.of_body(request), backend_of(request)

    def restore() -> dict[str, Any]:
        settings = (home := backend.home).settings
        model = asked.model and allowed_file(settings, asked.model)
        return described(home.restore(name, allowed_file(settings, asked.path), model=model))

    return reply(await backend.writes.run(restore), 201)


@router.post("/{name}/reindex", **_asking(schemas.Reindexing))
async def reindex_collection(name: Name, request: Request) -> Response:
    """Fill a new collection from the originals under other features, and move the aliases to it."""
    asked, backend = schemas.Reindexing.of_body(request), backend_of(request)

    def reindex() -> dict[str, Any]:
        features = allowed_features((home := backend.home).settings, asked.features)
        return home.reindex(name, asked.new, features=features, allow_missing=asked.allow_missing)

    return reply(await backend.writes.run(reindex))


@router.post("/{name}/submit", **_asking(schemas.Submitting))
async def submit_job(name: Name, request: Request) -> Response:
    """Start one of its jobs on the cluster, or rescale it."""
    asked, backend = schemas.Submitting.of_body(request), backend_of(request)
    return reply(await backend.writes.run(lambda: backend.home.submit(_job(asked.job), name, asked.parallelism)))


@router.post("/{name}/stop", **_asking(schemas.Stopping))
async def stop_job(name: Name, request: Request) -> Response:
    """Stop one of its jobs with a savepoint, or with `force` without one."""
    asked, backend = schemas.Stopping.of_body(request), backend_of(request)
    return reply(await backend.writes.run(lambda: backend.home.stop(_job(asked.job), name, force=asked.force)))


@router.post("/{name}/pivots", **_asking(schemas.PivotRule))
async def build_pivots(name: Name, request: Request) -> Response:
    """Choose pivots and compute their table, as `pivots --build` does."""
    rule = schemas.PivotRule.of_body(request).model_dump(exclude_none=True)

    def build(collection: Collection) -> dict[str, Any]:
        pivots.build(collection, **rule)
        return pivots.describe(collection)

    return reply(await backend_of(request).write(name, build))


@router.post("/{name}/recall", **_asking(schemas.Measuring))
async def measure_collections_recall(name: Name, request: Request) -> Response:
    """How much of the exact answer a search finds."""
    asked = vars(schemas.Measuring.of_body(request))

    def measure(collection: Collection) -> dict[str, Any]:
        with readable(collection.handle.settings, asked.pop("path")) as path:
            return measure_recall(collection, path, **asked)

    return reply(await backend_of(request).write(name, measure))


@aliases.post("", **_asking(schemas.Alias, schemas.AliasesReply))
async def point_alias(request: Request) -> Response:
    """Point an alias at a collection, or remove it. Every server has the change once this answers."""
    asked, backend = schemas.Alias.of_body(request), backend_of(request)
    await backend.writes.run(lambda: backend.home.alias(asked.name, asked.collection))
    return reply({"aliases": await backend.reads.run(backend.home.aliases)})


def _job(job: str) -> str:
    if job not in (own := [one.name for one in JOBS.values() if one.kind == COLLECTION]):
        raise UsageError(f"job is {job!r:.80}; a collection's jobs are {', '.join(own)}")
    return job
