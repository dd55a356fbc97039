"""The routes that change records. The read-only token reaches none of them."""

from typing import Annotated, Any

from fastapi import Query, Request, Response

from mediastorm.api import blocklists, uploads
from mediastorm.api.collection import Collection
from mediastorm.errors import UsageError
from mediastorm.records.answers import AddReport
from mediastorm.records.parsing.fields import check_tags
from mediastorm.records.parsing.images import ImageMessage
from mediastorm.server import schemas
from mediastorm.server.backend import backend_of
from mediastorm.server.replies import reply
from mediastorm.server.schemas import Name
from mediastorm.server.strict_route import WriteRoute

Waiting = Annotated[schemas.WriteParameters, Query()]

_NUMBERS = {"type": "array", "items": {"type": "number"}}
_RECORD = {
    "type": "object",
    "description": "Any other field becomes a tag.",
    "required": ["id"],
    "properties": {
        "id": {"type": "string"},
        "vector": _NUMBERS,
        "vectors": {"type": "array", "items": _NUMBERS},
        "points": {"type": "array", "items": _NUMBERS},
        "tags": {
            "type": "object",
            "additionalProperties": {"type": ["string", "number", "boolean", "array", "object"]},
        },
        "version": {"type": "integer"},
        "delete": {"type": "boolean"},
    },
}
_RECORDS = {
    "application/json": {
        "oneOf": [{"type": "array", "items": _RECORD}, _RECORD],
        "examples": [[{"id": "a", "vector": [0.5, 1, 2], "tags": {"site": "pier"}}]],
    },
    "application/octet-stream": schemas.BYTES | {"description": "JSON Lines, or an Arrow IPC stream."},
}
_A_WRITE: dict[str, Any] = {
    "tags": ["records"],
    "response_model": schemas.Written,
    "response_description": "Searchable, but for any that were refused.",
    "responses": {
        202: {"model": schemas.Written, "description": "Safe in Kafka, and not waited for."},
        422: {"model": schemas.NothingWritten, "description": "Everything was refused."},
    },
}


router = schemas.router("/v1/collections", WriteRoute)


@router.post("/{name}/records", openapi_extra=schemas.body(_RECORDS), **_A_WRITE)
async def add_records(name: Name, query: Waiting, request: Request) -> Response:
    """Add or replace records: whatever the `records` topic takes. A bad record is refused alone."""
    message, backend = request.state.body, backend_of(request)
    return _written(await backend.write(name, lambda one: uploads.add_message(one, message, query.wait)))


@router.post("/{name}/images", openapi_extra=schemas.IMAGE_BODY, **_A_WRITE)
async def add_image(name: Name, query: Annotated[schemas.UploadParameters, Query()], request: Request) -> Response:
    """Add or replace the photo whose file is the body."""
    with uploads.rejecting("the image"):
        tags = check_tags(query.tags)
    image = ImageMessage(query.id, request.state.body, None, tags.decode() if tags else None, query.version)
    backend = backend_of(request)
    return _written(await backend.write(name, lambda one: uploads.add_image(one, backend.decoders, image, query.wait)))


@router.post("/{name}/delete", openapi_extra=schemas.json_body(schemas.Deletion), **_A_WRITE)
async def delete_records(name: Name, query: Waiting, request: Request) -> Response:
    """Delete records or photos by id, or those that pass a filter. An id that is not there is no error."""
    asked, backend = schemas.Deletion.of_body(request), backend_of(request)
    if (asked.ids is None) == (asked.where is None):
        raise UsageError("give either ids or where")

    def delete(collection: Collection) -> AddReport:
        if asked.ids:
            return uploads.delete(collection, asked.ids, asked.version, query.wait)
        return collection.delete(where=asked.where, version=asked.version, wait=query.wait)

    return _written(await backend.write(name, delete))


@router.post("/{name}/update", openapi_extra=schemas.json_body(schemas.TagUpdate), **_A_WRITE)
async def update_records(name: Name, query: Waiting, request: Request) -> Response:
    """Set or remove tags of records by id, or of those that pass a filter. An id that is not there is refused."""
    asked = vars(schemas.TagUpdate.of_body(request))
    return _written(await backend_of(request).write(name, lambda one: one.update(**asked, wait=query.wait)))


@router.post("/{name}/objects", openapi_extra=schemas.json_body(schemas.ObjectsToAdd), **_A_WRITE)
async def add_objects(name: Name, query: Waiting, request: Request) -> Response:
    """Add the photos or the tables that an s3:// URL names."""
    asked = schemas.ObjectsToAdd.of_body(request)
    if asked.id is None and (asked.tags or asked.version is not None):
        raise UsageError("tags and version go with one photo; give its id too")

    def add(collection: Collection) -> AddReport:
        collection.handle.objects.require(asked.url)
        if not collection.spec.of_photos and asked.id is not None:
            raise UsageError(f"{name} holds {collection.spec.contents}, not photos; leave out the id to add a table")
        photo = {"id": asked.id, "path": asked.url, "tags": asked.tags, "version": asked.version}
        return collection.add(asked.url if asked.id is None else photo, wait=query.wait)

    return _written(await backend_of(request).write(name, add))


@router.post(
    "/{name}/blocklist",
    tags=["duplicates"],
    response_model=schemas.Counts,
    openapi_extra=schemas.json_body(schemas.Blocklist),
)
async def set_blocklist(name: Name, request: Request) -> Response:
    """Say which photos its verdicts name as blocked, and count them. An empty object removes the blocklist."""
    asked = vars(schemas.Blocklist.of_body(request))
    return reply({"count": await backend_of(request).write(name, lambda one: one.set_blocklist(**asked))})


@router.post("/{name}/not-a-copy", tags=["duplicates"], status_code=204, openapi_extra=schemas.json_body(schemas.Pair))
async def mark_not_a_copy(name: Name, request: Request) -> Response:
    """No verdict or group has these two files together again, under any ids."""
    asked = schemas.Pair.of_body(request)
    await backend_of(request).write(name, lambda one: blocklists.mark_ids(one, asked.ids, asked.undo))
    return Response(status_code=204)


def _written(report: AddReport) -> Response:
    counts = {name: getattr(report, name) for name in schemas.Written.model_fields}
    counts = {
        name: value for name, value in (counts | {"skipped": report.skipped or None}).items() if value is not None
    }
    if report.refused and report.refused == report.read:
        first = report.refusals[0]
        return reply({"reason": f"nothing was written; {first.source}: {first.reason}", **counts}, 422)
    return reply(counts, 202 if report.pending else 200)
