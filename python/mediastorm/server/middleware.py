"""What every request passes through: the checks of the caller, the limits on its body, and the metrics."""

import asyncio
import time

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mediastorm.server.access import Headers, Tokens, check_host, check_site
from mediastorm.server.replies import RequestError, error_reply

MAX_BODY_BYTES = 32 * 2**20
MAX_JSON_BYTES = 2**20  # for what is parsed on the event loop
MAX_BYTES_HELD = 256 * 2**20

_BODY_SECONDS = 120
_LARGE_BODIES = ("/records", "/images", "/image")
_BUCKETS = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_ALWAYS = [(b"x-content-type-options", b"nosniff"), (b"cross-origin-resource-policy", b"same-origin")]
_FOR_DATA = [*_ALWAYS, (b"cache-control", b"no-store")]
_FOR_PAGES = [*_ALWAYS, (b"cache-control", b"no-cache"), (b"content-security-policy", _POLICY)]


class RequestMiddleware:
    """Gives a route `request.state.body` and `request.state.may_write`."""

    def __init__(self, app: ASGIApp, tokens: Tokens, registry: CollectorRegistry) -> None:
        self._app, self._tokens = app, tokens
        self._bytes_held = 0
        self._requests = Counter(
            "mediastorm_http_requests", "Requests that were answered.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "mediastorm_http_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=_BUCKETS
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, reserved = time.perf_counter(), 0, 0
        path, headers = scope["path"], dict(scope["headers"])
        is_page = path in ("/", "/docs", "/openapi.json") or path.startswith("/static/")

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *(_FOR_PAGES if is_page else _FOR_DATA)]
            await send(message)

        state = scope.setdefault("state", {})
        try:
            state["may_write"] = self._admit(headers, is_page, is_probe=path in ("/healthz", "/readyz"))
            if scope["method"] == "POST" and path.startswith("/v1/"):
                limit = MAX_BODY_BYTES if path.endswith(_LARGE_BODIES) else MAX_JSON_BYTES
                reserved = self._reserve(headers, limit)
                state["body"] = await _read_body(headers, receive, limit)
            await self._app(scope, receive, answer)
        except Exception as error:
            if status:
                raise
            await error_reply(error)(scope, receive, answer)
        finally:
            self._bytes_held -= reserved
            state.pop("body", None)  # an idle connection keeps its last scope
            route = getattr(scope.get("route"), "name", None) or "other"
            self._requests.labels(route, status).inc()
            self._seconds.labels(route).observe(time.perf_counter() - started)
        return None

    def _admit(self, headers: Headers, is_page: bool, is_probe: bool) -> bool:
        if not self._tokens:
            check_host(headers)
        if is_page:  # it holds no data, and another site may link to it
            return False
        check_site(headers)
        return not is_probe and self._tokens.may_write(headers)

    def _reserve(self, headers: Headers, limit: int) -> int:
        """Make room for a body before it comes, so that no upload is turned away half done."""
        size = limit if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
        _check_size(size, limit)
        if size > MAX_JSON_BYTES and self._bytes_held + size > MAX_BYTES_HELD:
            raise RequestError(429, "too many large requests are under way; try again in a second")
        self._bytes_held += size
        return size


async def _read_body(headers: Headers, receive: Receive, limit: int) -> bytes:
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise RequestError(415, "the body is compressed; send it plain, with no Content-Encoding")
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise RequestError(400, "the connection closed before the body was complete")
                body += message.get("body", b"")
                more = message.get("more_body", False)
                _check_size(len(body), limit)
    except TimeoutError:
        raise RequestError(408, f"the body did not arrive within {_BODY_SECONDS} s; send smaller ones") from None
    return bytes(body)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RequestError(413, f"the body is over this route's limit of {limit // 2**20} MiB; send less at a time")
