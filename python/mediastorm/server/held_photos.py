"""The photos that the web page searches with, held in memory for a while so that a link to a search works."""

import hashlib
from typing import Annotated

from cachetools import TTLCache
from fastapi import Query, Request, Response

from mediastorm.errors import UsageError
from mediastorm.server import schemas
from mediastorm.server.replies import RequestError, reply

_BYTES, _SECONDS = 128 * 2**20, 24 * 3600
_LEAST_BYTES = 4096  # that a photo counts as

router = schemas.router("/v1/held", tags=["search"])

_held: TTLCache[str, bytes] = TTLCache(_BYTES, _SECONDS, getsizeof=lambda photo: max(len(photo), _LEAST_BYTES))


@router.post("/image", response_model=schemas.Held, openapi_extra=schemas.IMAGE_BODY)
async def hold_image(request: Request) -> Response:
    """Hold a file for up to a day, or until newer ones need its room. It is added to no collection."""
    if not request.state.body:
        raise UsageError("the file is empty; choose another")
    _held[key := hashlib.sha256(request.state.body).hexdigest()[:32]] = request.state.body
    return reply({"key": key})


@router.get("/image", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}})
async def get_held_image(query: Annotated[schemas.Held, Query()]) -> Response:
    if (photo := _held.get(query.key)) is None:
        raise RequestError(404, "the server no longer holds the photo of this search; drop it here again")
    return Response(photo, media_type="application/octet-stream")
