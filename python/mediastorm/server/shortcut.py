"""Takes one route past FastAPI's routing and dependencies, which cost as much as a search does."""

from fastapi import Request
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send


class Shortcut:
    """For a POST whose handler takes only the request. The middleware around this one answers its errors."""

    def __init__(self, app: ASGIApp, route: APIRoute) -> None:
        self._app, self._route = app, route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_plain = scope.get("method") == "POST" and not scope["query_string"]
        if not is_plain or not (found := self._route.path_regex.fullmatch(scope["path"])):
            return await self._app(scope, receive, send)
        scope.update(route=self._route, path_params=found.groupdict())
        response = await self._route.endpoint(Request(scope))
        return await response(scope, receive, send)
