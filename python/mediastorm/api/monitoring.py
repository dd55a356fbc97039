"""What `status`, the web page and Prometheus show. docs/guides/operations.md describes every field.

api/prometheus.py turns a snapshot into metrics.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kafka import TopicPartition

from mediastorm.api.services import service_problems
from mediastorm.errors import MediastormError, NoSuchCollectionError
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.refusals import input_partition
from mediastorm.io.kafka.backlog import Backlog, Offsets
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.runtime.model_files import MODEL_JOBS
from mediastorm.runtime.rest import Flink

if TYPE_CHECKING:
    from mediastorm.api.home import Home

COUNTERS = ("read", "indexed", "refused", "accepted", "rejected", "shed", "processed", "dropped", "answered")

# The kinds of topic that each job reads, leaving out `control`.
_INPUTS = {
    "index": ("records",),
    "extract": ("images",),
    "search": ("queries",),
    "pivots": ("records",),
    "filter": ("images", "records"),
    "shed": ("readings",),
    "recognize": ("frames",),
}
_UNKNOWN = dict.fromkeys(field.name for field in dataclasses.fields(Backlog))


def snapshot(home: "Home") -> dict[str, Any]:
    """`time`, `store`, `services`, `jobs`, `collections` and `problems`. A figure that is not known is None.

    Jobs and collections have `arrived`, `done` and `lag` in Kafka messages, and `freshness` in seconds. The first two
    only rise, so two snapshots give an arrival rate and an indexing rate that compare. A collection has them even
    while no job runs, and also `stored` records and `refused`. A job has `read`, `indexed`, `refused` and `shed` in
    records since it last started, all its `counts`, and its `restarts`.

    A service that is down or hangs raises nothing: what it hides is None, and `problems` says why.
    """
    status, problems = home.status(), list[str]()
    up = {name: service["up"] for name, service in status["services"].items()}
    embedded, jobs = home.settings.embedded, status["jobs"]

    @contextlib.contextmanager
    def noting_problems() -> Iterator[None]:
        try:
            yield
        except MediastormError as error:
            problems.append(str(error))

    # Before Kafka's offsets, so that nothing seems done that has not arrived.
    found: dict[str, tuple[StoredCollection, Manifest]] = {}
    if embedded or (up["hbase"] and up["thrift"]):
        with noting_problems():
            for stored in home.catalog.collections():
                with noting_problems(), contextlib.suppress(NoSuchCollectionError):
                    found[stored.name] = stored, stored.manifest()
    collections: list[dict[str, Any]] = [
        {"name": name, **_UNKNOWN, "stored": sum(segment.records for segment in manifest.segments), "refused": None}
        for name, (_, manifest) in found.items()
    ]
    for job in jobs:
        job |= _UNKNOWN | {"restarts": None, "read": None, "indexed": None, "refused": None, "shed": None, "counts": {}}
    if present := [job for job in jobs if job["id"]]:
        with noting_problems():
            _add_counts(Flink(home.settings.flink), present)
    if not embedded and up["kafka"]:
        with noting_problems(), Log(home.settings) as log:
            topics, offsets = log.topics, Offsets(log)
            backlogs = {name: _indexing_backlogs(offsets, *both) for name, both in found.items()}
            for collection in collections:
                collection |= _collection_figures(offsets, collection["name"], backlogs[collection["name"]])
            for job in jobs:
                _add_backlog(job, topics, offsets, backlogs.get(job["name"], {}), found.get(job["name"]))
    problems += [] if embedded else service_problems(status["services"]).values()
    problems += [
        "Flink has lost the {job} job of {name}; `mediastorm submit {job} {name}` resumes it".format(**job)
        for job in jobs
        if job["state"] == "LOST"
    ]
    problems += [f"{name}: {problem}" for name, (_, manifest) in found.items() for problem in manifest.problems()]
    return status | {"time": time.time(), "collections": collections, "problems": problems}


def _add_counts(flink: Flink, jobs: list[dict[str, Any]]) -> None:
    flink.refresh_metrics()
    for job in jobs:
        counts = flink.counters(job["id"], COUNTERS)
        job |= {"counts": counts, "restarts": flink.restarts(job["id"]), "read": counts.get("read")}
        # A counter appears with its first count.
        job["indexed"] = counts.get("indexed", 0 if job["job"] == "index" else None)
        job["refused"], job["shed"] = counts.get("refused", 0), counts.get("shed", counts.get("dropped", 0))


def _indexing_backlogs(offsets: Offsets, stored: StoredCollection, manifest: Manifest) -> dict[str, Backlog]:
    """By job. The manifest says what is searchable, with no wait for a checkpoint."""
    positions = {
        TopicPartition(*input_partition(stored.name, partition)): through + 1
        for partition, through in manifest.through(manifest.topic_epoch).items()
    }
    jobs = ("extract", "index") if stored.spec.features else ("index",)
    return {job: offsets.backlog(_inputs(job, stored.name), positions) for job in jobs}


def _collection_figures(offsets: Offsets, name: str, backlogs: dict[str, Backlog]) -> dict[str, Any]:
    # An image is not done until its record is, so the two backlogs are not added.
    first, index = next(iter(backlogs.values())), backlogs["index"]
    waiting = {"lag": first.lag or index.lag, "freshness": max(first.freshness, index.freshness)}
    return dataclasses.asdict(first) | waiting | {"refused": offsets.messages(topic_name(name, "refused"))}


def _add_backlog(
    job: dict[str, Any],
    topics: Topics,
    offsets: Offsets,
    indexing: dict[str, Backlog],
    collection: tuple[StoredCollection, Manifest] | None,
) -> None:
    kind, name = job["job"], job["name"]
    if kind in indexing:
        job |= dataclasses.asdict(indexing[kind])
    elif kind in MODEL_JOBS or (kind in ("search", "pivots") and collection):
        owner = collection[0].uid if collection and kind in ("search", "pivots") else name
        job |= dataclasses.asdict(offsets.backlog(_inputs(kind, name), topics.committed(f"mediastorm.{owner}.{kind}")))
    if kind in ("extract", "pivots") and job["read"] is None:
        job["read"] = job["done"]
    if kind == "extract" and "refused" not in job["counts"]:
        job["refused"] = offsets.messages(topic_name(name, "refused"))


def _inputs(job: str, name: str) -> list[str]:
    return [topic_name(name, kind) for kind in _INPUTS[job]]
