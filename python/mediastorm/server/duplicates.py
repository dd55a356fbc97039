"""The routes for duplicates: the verdict on one image, and the groups inside a collection."""

import asyncio
import time
import weakref
from typing import Annotated

from fastapi import Query, Request, Response

from mediastorm.api import browse, duplicates, uploads
from mediastorm.api.collection import Collection
from mediastorm.api.originals import best_first, originals
from mediastorm.server import schemas
from mediastorm.server.backend import backend_of
from mediastorm.server.pools import BoundedPool
from mediastorm.server.replies import RequestError, reply
from mediastorm.server.schemas import Name

_WAIT_SECONDS = 1
_FORGOTTEN_SECONDS = 60
_FILTERS_KEPT = 8

Among = Annotated[schemas.Among, Query()]

router = schemas.router("/v1/collections", tags=["duplicates"])


@router.post("/{name}/duplicates/image", response_model=schemas.VerdictReply, openapi_extra=schemas.IMAGE_BODY)
async def find_copies_of_image(name: Name, query: Among, request: Request) -> Response:
    """The copies of the image whose file is the body. It is not stored."""
    image, backend = request.state.body, backend_of(request)
    verdict = await backend.on(
        backend.images, name, lambda one: uploads.verify_image(one, backend.decoders, image, query.where)
    )
    return reply(verdict.to_json())


@router.get("/{name}/duplicates", response_model=schemas.VerdictReply)
async def find_copies(name: Name, query: Annotated[schemas.ByIdAmong, Query()], request: Request) -> Response:
    """The copies of a photo that the collection has."""
    backend = backend_of(request)
    checked = await backend.on(backend.images, name, lambda one: duplicates.check_id_only(one, query.id, query.where))
    if not checked:
        raise RequestError(404, f"{name} has no record with the id {query.id!r}")
    return reply(checked.verdict.to_json())


@router.get(
    "/{name}/duplicates/groups",
    response_model=schemas.Groups,
    responses={202: {"model": schemas.Unfinished, "description": "Still comparing: ask again within a minute."}},
)
async def list_duplicate_groups(name: Name, query: Among, request: Request) -> Response:
    """The photos that are joined by a chain of copies. Every photo is checked, which can outlast a request."""
    backend = backend_of(request)
    collection, state = await backend.on(backend.reads, name, lambda one: (one, browse.state(one)))
    searches = _searches.setdefault(collection, {})
    search = searches.get(query.where)
    if not search or not search.serves(state):
        search = _GroupSearch(backend.scans, collection, query.where, state)
    searches.pop(query.where, None)
    searches[query.where] = search  # last, as the latest that was asked for
    if len(searches) > _FILTERS_KEPT:
        del searches[next(iter(searches))]
    search.asked = time.monotonic()
    await asyncio.wait([search.answer], timeout=_WAIT_SECONDS)
    if not search.answer.done():
        return reply({"done": search.done}, 202)
    search.delivered = True
    return reply(search.answer.result())


class _GroupSearch:
    """Goes on between requests, for as long as somebody keeps asking."""

    def __init__(self, pool: BoundedPool, collection: Collection, where: str | None, state: object) -> None:
        self._state, self.done, self.delivered = state, 0.0, False
        self.asked = time.monotonic()
        self.answer = pool.run(lambda: self._find(collection, where))
        self.answer.add_done_callback(asyncio.Future.exception)  # or an abandoned search is logged as a fault

    def serves(self, state: object) -> bool:
        if not self.delivered and not self._is_forgotten():
            return True  # even if the collection has changed, or in a storm no search would ever end
        return self.answer.done() and not self.answer.exception() and state == self._state

    def _is_forgotten(self) -> bool:
        return time.monotonic() - self.asked > _FORGOTTEN_SECONDS

    def _find(self, collection: Collection, where: str | None) -> dict[str, object]:
        def note(_: str, done: float | None) -> None:
            if self._is_forgotten():
                raise RequestError(408, "nobody asked for these groups for a minute; ask again")
            self.done = done or 0

        groups, verdicts = duplicates.survey(collection, note, where)
        left_out = {one: [v.id for v in verdicts if v.status == one] for one in ("blank", "error")}
        known = originals(collection, [id for group in groups for id in group])
        return {
            "groups": groups,
            "ranked": [best_first(group, known) for group in groups],
            "originals": {id: one._asdict() for id, one in known.items()},
            "photos": len(verdicts),
            **{status: len(ids) for status, ids in left_out.items()},
            **{f"{status}_ids": ids for status, ids in left_out.items()},
        }


_searches: weakref.WeakKeyDictionary[Collection, dict[str | None, _GroupSearch]] = weakref.WeakKeyDictionary()
