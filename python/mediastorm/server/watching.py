"""The routes for operators: health, metrics, and the state of services and jobs."""

from typing import Any, Literal

from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mediastorm.api import prometheus
from mediastorm.api.monitoring import job_report
from mediastorm.errors import MediastormError, UsageError
from mediastorm.runtime.registry import JOBS
from mediastorm.server import schemas
from mediastorm.server.backend import Backend, backend_of
from mediastorm.server.history import KEPT_SECONDS
from mediastorm.server.replies import RequestError, reply

_Reporting: Any = Literal[*(name for name, job in JOBS.items() if job.reports)]

router = schemas.router("", tags=["operations"])


@router.get("/healthz", response_model=schemas.Health, openapi_extra={"security": []})
async def health() -> Response:
    """Whether the server runs. It asks nothing of any service."""
    return reply({"status": "ok"})


@router.get("/readyz", response_model=schemas.Health, openapi_extra={"security": []})
async def readiness(request: Request) -> Response:
    """Whether the store answers, which is all that searches need."""
    backend = backend_of(request)
    try:
        await backend.probes.run(lambda: backend.home.catalog.is_taken("readyz"))
    except RequestError:
        raise
    except MediastormError:  # anybody may ask this, so the error's addresses and paths stay out
        raise RequestError(503, "the store does not answer; /v1/status says more") from None
    return reply({"status": "ok"})


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """For Prometheus: the server's requests, and all that /v1/status has."""
    text = await backend_of(request).watching.run(lambda: generate_latest(request.app.state.registry))
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/status", response_model=schemas.Status)
async def get_status(request: Request) -> Response:
    """Services, jobs and collections, with their lag, freshness and counts. It is at most a second old."""
    backend = backend_of(request)
    return reply(await backend.watching.run(backend.snapshot))


@router.get("/v1/collections/{name}/history", response_model=schemas.HistoryReply)
async def get_history(name: schemas.JobName, request: Request) -> Response:
    """Its rates and its backlog over the last ten minutes, as far as this server has seen them."""
    return reply({"seconds": KEPT_SECONDS, "samples": backend_of(request).history.samples(name)})


@router.get("/v1/jobs/{job}/{name}", response_model=schemas.JobReport)
async def get_job_report(job: _Reporting, name: schemas.JobName, request: Request) -> Response:
    """What a job last published: a filter's operating points, or a shedder's budget, and its latest refusals."""
    backend = backend_of(request)
    try:
        return reply(await backend.watching.run(lambda: job_report(backend.home.settings, job, name)))
    except UsageError as error:  # the home has no such model
        raise RequestError(404, str(error)) from None


def register_metrics(registry: CollectorRegistry, backend: Backend) -> None:
    registry.register(prometheus.Collector(backend.home, lambda _: backend.snapshot()))
    registry.register(_PoolMetrics(backend))


class _PoolMetrics(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> list[Metric]:
        held = GaugeMetricFamily("mediastorm_http_requests_held", "Requests that wait or run.", labels=["kind"])
        for pool in self._backend.pools:
            held.add_metric([pool.kind], self._backend.batches.held if pool is self._backend.searches else pool.held)
        return [held]
