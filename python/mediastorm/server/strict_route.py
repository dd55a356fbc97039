"""A route that refuses what it would ignore. `DELETE /NAME?id=a` must not drop the collection."""

from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from mediastorm.errors import UsageError
from mediastorm.server.replies import RequestError


class StrictRoute(APIRoute):
    """Where a route has parameters, their model refuses the unknown ones."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def checked(request: Request) -> Response:
            await self.check(request)
            return await handle(request)

        return checked

    async def check(self, request: Request) -> None:
        takes_body = "requestBody" in (self.openapi_extra or {})
        if request.scope["query_string"]:
            self._check_query(request, takes_body)
        if not takes_body and await _has_body(request):
            raise UsageError("this route takes no body; /docs lists what each route takes")

    def _check_query(self, request: Request, takes_body: bool) -> None:
        for name, count in Counter(name[:80] for name, _ in request.query_params.multi_items()).items():
            if not self.dependant.query_params:
                takes = "its options in the body, not in the address" if takes_body else "none"
                raise UsageError(f"there is no parameter named {name}; this route takes {takes}")
            if count > 1:
                raise UsageError(f"the parameter {name} is given {count} times; give it once")


async def _has_body(request: Request) -> bool:
    read = getattr(request.state, "body", None)  # by the middleware
    return bool(await anext(request.stream()) if read is None else read)


class WriteRoute(StrictRoute):
    async def check(self, request: Request) -> None:
        if not request.state.may_write:
            raise RequestError(403, "this token is read-only; a write needs the full token")
        await super().check(request)
