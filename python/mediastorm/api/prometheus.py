"""A snapshot as Prometheus metrics: `registry.register(Collector(home))`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from mediastorm.api.monitoring import snapshot
from mediastorm.errors import MediastormError
from mediastorm.index.storage.sizes import byte_counts
from mediastorm.runtime.registry import JOBS

if TYPE_CHECKING:
    from mediastorm.api.home import Home

# A snapshot's field: the metric's name after `mediastorm_job_` or `mediastorm_collection_`, and its help.
_BACKLOG = {
    "arrived": ("arrived_messages_total", "Messages that have reached the input topic."),
    "done": ("done_messages_total", "Messages of the input topic that are dealt with."),
    "lag": ("lag_messages", "Messages that wait."),
    "lag_records": ("lag_records", "Records that wait, estimated from some of those messages."),
    "freshness": ("freshness_seconds", "The age of the oldest message that waits, or 0."),
}
_COLLECTION = _BACKLOG | {
    "stored": ("stored_records", "Stored records, with tombstones and old versions that are not compacted away yet."),
    "read": ("read_total", "Records that were indexed or refused."),
    "indexed": ("indexed_total", "Records, deletes and updates that were made searchable."),
    "refused": ("refused_total", "Records that were refused."),
    "live_bytes": ("live_bytes", "Stored bytes of the vectors, ids and tags of live records."),
    "dead_bytes": ("dead_bytes", "Stored bytes of tombstones, and of records that are replaced, deleted or expired."),
    "index_bytes": ("index_bytes", "Stored bytes of the codes and directories of live records."),
    "thumbnail_bytes": ("thumbnail_bytes", "Stored bytes of the thumbnails of live records."),
}
_JOB = _BACKLOG | {
    "running": ("running", "1 if the job runs and has no error."),
    "restarts": ("restarts_total", "Times that Flink has restarted the job."),
    "read": ("read_total", "Records that the job has read."),
    "refused": ("refused_total", "Records that the job has refused as bad."),
    "shed": ("shed_total", "Items that the job has skipped under load."),
    **{one: (f"{one}_total", f"Items that the job has {one}.") for job in JOBS.values() for one in job.written},
}


class Collector(registry.Collector):
    """Takes a snapshot at each scrape, with `take` if that is given. A figure that is not known has no sample."""

    def __init__(self, home: "Home", take: Callable[["Home"], dict[str, Any]] = snapshot) -> None:
        self._home, self._take = home, take

    def describe(self) -> Iterator[Metric]:
        """So that registering it asks no service."""
        return metrics({"store": "embedded", "services": {}, "collections": [], "jobs": [], "problems": []})

    def collect(self) -> Iterator[Metric]:
        seen = self._take(self._home)
        return metrics(seen | {"collections": [one | self._sizes(one["name"]) for one in seen["collections"]]})

    def _sizes(self, name: str) -> dict[str, int]:
        """They take a look at the records, which `status` is spared."""
        with contextlib.suppress(MediastormError):
            return self._home.collection(name).handle.read_aside(byte_counts)
        return {}


def metrics(seen: dict[str, Any]) -> Iterator[Metric]:
    services = GaugeMetricFamily("mediastorm_service_up", "1 if the service answers.", labels=["service"])
    for name, service in {} if seen["store"] == "embedded" else seen["services"].items():
        services.add_metric([name], service["up"])
    yield services
    yield GaugeMetricFamily("mediastorm_problems", "Problems that `mediastorm status` lists.", len(seen["problems"]))
    yield from _families("collection", _COLLECTION, {"name": "name"}, seen["collections"])
    jobs = [job["counts"] | job | {"running": job["state"] == "RUNNING" and not job["error"]} for job in seen["jobs"]]
    # Prometheus keeps the label `job` for the scrape's own. Of two jobs of one name, the older is being cancelled.
    newest = {(job["job"], job["name"]): job for job in jobs}
    yield from _families("job", _JOB, {"kind": "job", "name": "name"}, list(newest.values()))


def _families(
    of: str, fields: dict[str, tuple[str, str]], labels: dict[str, str], rows: list[dict[str, Any]]
) -> Iterator[Metric]:
    for field, (name, help) in fields.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"mediastorm_{of}_{name}", help, labels=list(labels))
        for row in rows:
            if row.get(field) is not None:
                family.add_metric([row[key] for key in labels.values()], row[field])
        yield family
