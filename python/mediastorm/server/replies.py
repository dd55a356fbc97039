"""JSON replies, and the status and reason that each error gets."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from mediastorm.errors import InputError, MediastormError, NoSuchCollectionError, ServiceError, UsageError
from mediastorm.index.storage.catalog import CollectionExistsError, NameTakenError

_STATUSES = {
    UsageError: 400,
    InputError: 400,
    NoSuchCollectionError: 404,
    CollectionExistsError: 409,
    NameTakenError: 409,
    ServiceError: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}
_ROUTING = {404: "there is nothing at this path", 405: "this path does not take that method"}

log = logging.getLogger("mediastorm.server")


class RequestError(MediastormError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


EXPECTED_ERRORS = (MediastormError, HTTPException, RequestValidationError, ValidationError)


def reply(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(value, _listed, orjson.OPT_SERIALIZE_NUMPY), status, headers, "application/json")


def error_reply(error: Exception) -> Response:
    headers = None
    if isinstance(error, RequestValidationError | ValidationError):
        status, reason = 400, _first_fault(error.errors())
    elif isinstance(error, HTTPException):
        status, headers = error.status_code, error.headers
        reason = f"{_ROUTING.get(status, error.detail)}; /docs lists the routes"
    elif isinstance(error, RequestError):
        status, reason = error.status, str(error)
    else:
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
        reason = str(error) if isinstance(error, MediastormError) else "the server failed; its log has the details"
    if status == 500:
        log.error("A request failed", exc_info=error)
    # A reason may quote input that is not valid Unicode.
    return reply({"reason": reason.encode(errors="backslashreplace").decode()}, status, headers or _HEADERS.get(status))


def _first_fault(faults: Sequence[Any]) -> str:
    fault = faults[0]
    place = ".".join(str(part)[:80] for part in fault["loc"] if part not in ("query", "path")) or "the body"
    if fault["type"] == "extra_forbidden":
        return f"there is no field or parameter named {place}; /docs lists them"
    if fault["type"] == "missing":
        return f"{place} is missing; /docs describes it"
    return f"{place}: {fault['msg'][0].lower()}{fault['msg'][1:]}"


def _listed(value: Any) -> Any:
    return value.tolist()
