"""The routes, the page and the OpenAPI document, put together behind the middleware."""

import contextlib
import functools
import importlib.metadata
import importlib.resources
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry, ProcessCollector

from mediastorm.runtime.registry import JOBS
from mediastorm.server import duplicates, held_photos, managing, reading, watching, writing
from mediastorm.server.access import Tokens
from mediastorm.server.backend import Backend
from mediastorm.server.middleware import RequestMiddleware
from mediastorm.server.replies import EXPECTED_ERRORS, error_reply
from mediastorm.server.shortcut import Shortcut
from mediastorm.settings import Settings

_STATIC = Path(__file__).with_name("static")


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        return document


def build_app(settings: Settings, tokens: Tokens) -> FastAPI:
    backend, registry = Backend(settings), CollectorRegistry()

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with contextlib.closing(backend):
            yield

    app = _App(
        title="mediastorm",
        summary="Make a flood of images or descriptors searchable within seconds.",
        version=importlib.metadata.version("mediastorm"),
        openapi_tags=[{"name": name} for name in ("collections", "records", "search", "duplicates", "operations")],
        docs_url=None,  # FastAPI's own loads its scripts from another site
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys(EXPECTED_ERRORS, _explain),
        lifespan=lifespan,
    )
    app.state.backend, app.state.registry = backend, registry
    ProcessCollector(registry=registry)
    watching.register_metrics(registry, backend)
    app.add_middleware(Shortcut, route=reading.SEARCH)
    app.add_middleware(RequestMiddleware, tokens=tokens, registry=registry)
    modules = reading, watching, writing, duplicates, managing, held_photos
    for router in (*(module.router for module in modules), reading.aliases, managing.aliases):
        app.router.routes += router.routes  # an included router is slower to search
    app.add_route("/", _page, include_in_schema=False)
    app.add_route("/docs", _page, include_in_schema=False)
    for job in JOBS.values():
        if job.reports:
            app.add_route(
                f"/static/panels/{job.name}.js", functools.partial(_panel, job.package), include_in_schema=False
            )
    app.mount("/static/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


async def _page(request: Request) -> Response:
    return FileResponse(_STATIC / ("docs.html" if request.scope["path"] == "/docs" else "index.html"))


async def _panel(package: str, _: Request) -> Response:
    return FileResponse(str(importlib.resources.files(package) / "panel.js"))


async def _explain(_: Request, error: Exception) -> Response:
    return error_reply(error)
