"""The routes that read a collection."""

import contextlib
import dataclasses
from typing import Annotated, Any, cast

from fastapi import Query, Request, Response
from fastapi.routing import APIRoute

from mediastorm.api import browse, uploads
from mediastorm.api.collection import Collection
from mediastorm.errors import NoSuchCollectionError, UsageError
from mediastorm.records.answers import Record
from mediastorm.records.search_options import SearchOptions
from mediastorm.search.results import Results
from mediastorm.search.text_search import embed_queries
from mediastorm.server import schemas
from mediastorm.server.backend import backend_of
from mediastorm.server.batching import answers_in
from mediastorm.server.replies import RequestError, reply
from mediastorm.server.schemas import Name

router = schemas.router("/v1/collections")
aliases = schemas.router("/v1/aliases", tags=["collections"])


@router.post(
    "/{name}/search",
    tags=["search"],
    response_model=schemas.Hits,
    openapi_extra=schemas.json_body(schemas.SearchRequest) | schemas.NAME_IN_PATH,
)
async def search(request: Request) -> Response:
    """The nearest records to a vector, to a text, or to a record that the collection has."""
    asked = vars(schemas.SearchRequest.of_body(request))
    vector, id, text = asked.pop("vector"), asked.pop("id"), asked.pop("text")
    name, backend = request.path_params["name"], backend_of(request)
    options = SearchOptions(**asked).capped()
    if (vector, id, text).count(None) != 2:
        raise UsageError("give either vector or id, or else text; an image goes to /search/image")
    if text is not None:  # apart, so that the model holds up no other reader
        vector = (await backend.on(backend.images, name, lambda one: embed_queries(one.spec, text))).ravel().tolist()
    if id is None:
        return reply(await backend.batches.search(name, vector, options))

    def find(collection: Collection) -> Response:
        return _hits(uploads.search_vectors_of_one(collection, _record(collection, id).vectors, options, refresh=False))

    return await backend.read(name, find)


SEARCH = cast(APIRoute, router.routes[-1])  # for the shortcut


@router.post("/{name}/search/image", tags=["search"], response_model=schemas.Hits, openapi_extra=schemas.IMAGE_BODY)
async def search_by_image(
    name: Name, query: Annotated[schemas.SearchParameters, Query()], request: Request
) -> Response:
    """The nearest photos to the image whose file is the body. It is not stored."""
    options, image, backend = SearchOptions(**vars(query)).capped(), request.state.body, backend_of(request)
    return await backend.on(
        backend.images, name, lambda one: _hits(uploads.search_image(one, backend.decoders, image, options))
    )


@router.get("", tags=["collections"], response_model=schemas.Collections)
async def list_collections(request: Request) -> Response:
    backend = backend_of(request)

    def describe_all() -> list[dict[str, Any]]:
        home, found = backend.home, []
        for name in home.list():
            with contextlib.suppress(NoSuchCollectionError):  # dropped this moment
                found.append(described(home.collection(name)))
        return found

    return reply({"collections": await backend.reads.run(describe_all), "home": str(backend.home.settings.home)})


@aliases.get("", response_model=schemas.AliasesReply)
async def list_aliases(request: Request) -> Response:
    backend = backend_of(request)
    return reply({"aliases": await backend.reads.run(backend.home.aliases)})


@router.get("/{name}", tags=["collections"], response_model=schemas.CollectionInfo)
async def get_collection(name: Name, request: Request) -> Response:
    """Its settings, and how many live ids it has."""
    backend = backend_of(request)
    return reply(await backend.on(backend.reads, name, Collection.info))


@router.get("/{name}/records", tags=["records"], response_model=schemas.RecordsReply)
async def list_records(name: Name, query: Annotated[schemas.Browsing, Query()], request: Request) -> Response:
    """Ids and tags, the latest written first."""
    backend = backend_of(request)
    page = await backend.on(backend.reads, name, lambda one: browse.records(one, **vars(query)))
    return reply({"records": page.items, "next": page.next})


@router.get("/{name}/count", tags=["records"], response_model=schemas.Counts)
async def count_records(name: Name, query: Annotated[schemas.Counting, Query()], request: Request) -> Response:
    """How many live records pass a filter, and how many of them hold each value of a tag."""

    def count(collection: Collection) -> dict[str, Any]:
        if query.by is None:
            return {"count": collection.count(query.where)}
        values = [{"value": value, "count": own} for value, own in collection.count_by(query.by, query.where)]
        return {
            "count": collection.count(query.where),
            "values": values[: query.limit],
            "more": len(values) > query.limit,
        }

    backend = backend_of(request)
    return reply(await backend.on(backend.reads, name, count))


@router.get("/{name}/tags", tags=["records"], response_model=schemas.TagNames)
async def list_tags(name: Name, request: Request) -> Response:
    """The first 1,000 tags that its records have."""
    backend = backend_of(request)
    return reply({"tags": await backend.on(backend.reads, name, browse.tags)})


@router.get("/{name}/record", tags=["records"], response_model=schemas.RecordReply)
async def get_record(name: Name, query: Annotated[schemas.ById, Query()], request: Request) -> Response:
    """One record, in the form that adding takes."""
    record = await backend_of(request).read(name, lambda one: _record(one, query.id))
    return reply(record.to_json())


@router.get(
    "/{name}/thumbnail", tags=["records"], response_class=Response, responses={200: {"content": {"image/jpeg": {}}}}
)
async def get_thumbnail(name: Name, query: Annotated[schemas.Pictured, Query()], request: Request) -> Response:
    backend = backend_of(request)
    jpeg = await backend.on(backend.reads, name, lambda one: browse.picture(one, query.id, query.large))
    if jpeg is None:
        raise RequestError(404, f"{name} has no thumbnail for the id {query.id!r}")
    return Response(jpeg, media_type="image/jpeg")


@router.get("/{name}/refusals", tags=["records"], response_model=schemas.Refusals)
async def list_refusals(name: Name, query: Annotated[schemas.Paging, Query()], request: Request) -> Response:
    """What was refused or lost, with its source and the reason, the newest first."""
    backend = backend_of(request)
    page = await backend.on(backend.reads, name, lambda one: browse.refusals(one, **vars(query)))
    return reply(page._asdict())


def described(collection: Collection) -> dict[str, Any]:
    return {"name": collection.name, **dataclasses.asdict(collection.spec)}


def _record(collection: Collection, id: str) -> Record:
    record = browse.record(collection, id)
    if record is None:
        raise RequestError(404, f"{collection.name} has no record with the id {id!r}")
    return record


def _hits(found: Results) -> Response:
    """Of one query."""
    return reply(answers_in(found)[0])
