"""Calls to a `mediastorm serve`, whose refusals become the errors that a local call would raise."""

import os
from typing import Any
from urllib.parse import urlsplit

import orjson
import requests
from requests.adapters import HTTPAdapter, Retry

from mediastorm.errors import MediastormError, NoSuchCollectionError, ServiceError, UsageError

CONNECTIONS = 8

_TIMEOUTS = 10, 900  # seconds to connect, and to be answered. A write may have to start its jobs
# Status 429 comes before any work, so that even a write can be sent again.
_RETRY = Retry(None, 2, 0, 0, 30, 0, None, [429], backoff_factor=0.1, raise_on_status=False)


class NotThereError(MediastormError):
    """The collection is there, but not the record."""


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        if "@" in urlsplit(url).netloc:
            raise UsageError("the URL has a user or a password; give the server's token as `token` instead")
        self.url, self._session = url.rstrip("/"), requests.Session()
        self._session.mount(self.url, HTTPAdapter(pool_maxsize=CONNECTIONS, max_retries=_RETRY))
        if token := (token or os.environ.get("MEDIASTORM_TOKEN", "")).strip():
            if not token.isascii() or not token.isprintable():
                raise UsageError("the token has characters that no server's token has; copy it again")
            self._session.auth = _Bearer(token)

    def close(self) -> None:
        self._session.close()

    def json(self, method: str, path: str, body: Any = None, **parameters: Any) -> Any:
        """A body that is not bytes is sent as JSON. Parameters that are None are left out."""
        content = self.send(method, path, body, **parameters)
        try:
            return orjson.loads(content or "null")
        except orjson.JSONDecodeError:
            raise ServiceError(f"{self.url} does not answer as `mediastorm serve` does; check the URL") from None

    def send(self, method: str, path: str, body: Any = None, **parameters: Any) -> bytes:
        data = body if body is None or isinstance(body, bytes) else encode(body)
        try:
            reply = self._session.request(
                method, self.url + path, parameters, data, timeout=_TIMEOUTS, allow_redirects=False
            )
        except requests.RequestException as error:
            raise ServiceError(
                f"{self.url} did not answer ({type(error).__name__}); check that it is served"
            ) from error
        if reply.status_code < 300 or reply.status_code == 422:  # whose body counts the refusals
            return reply.content
        raise _error(self.url, reply)


class _Bearer(requests.auth.AuthBase):
    """A plain header would lose to an entry in ~/.netrc."""

    def __init__(self, token: str) -> None:
        self._token = token

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def encode(value: Any) -> bytes:
    """Raises UsageError for what JSON cannot carry."""
    try:
        return orjson.dumps(value, _plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATETIME)
    except TypeError as error:
        raise UsageError(f"that cannot be sent as JSON ({error}); give text, numbers, lists and dictionaries") from None


def _plain(value: Any) -> Any:
    """As a local `add` would store it."""
    if hasattr(value, "isoformat"):
        return None if value != value else str(value)  # pandas's NaT
    if hasattr(value, "is_finite"):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return value.decode() if isinstance(value, bytes) else value.tolist()


def _error(url: str, reply: requests.Response) -> MediastormError:
    try:
        reason, status = orjson.loads(reply.content)["reason"], reply.status_code
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return ServiceError(f"{url} answered with status {reply.status_code}, and not as `mediastorm serve` does")
    if status == 404:
        is_record = " has no record with " in reason or " has no thumbnail for " in reason
        return NotThereError(reason) if is_record else NoSuchCollectionError(reason)
    kinds = {409: MediastormError, 429: ServiceError, 500: MediastormError, 503: ServiceError}
    return kinds.get(status, UsageError)(reason)
