"""What `status`, the web page and Prometheus show. docs/guides/operations.md describes every field.

api/prometheus.py turns a snapshot into metrics.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from mediastorm.api.services import LOST, service_problems
from mediastorm.errors import MediastormError, NoSuchCollectionError
from mediastorm.index.offsets.inputs import input_topics, place_of
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.io.kafka.backlog import Backlog, Offsets
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.records.answers import Refusal
from mediastorm.records.parsing.json_text import parse_json
from mediastorm.runtime.contract import COLLECTION, Job
from mediastorm.runtime.control_topics import last_messages
from mediastorm.runtime.registry import JOBS, ingest_jobs
from mediastorm.runtime.rest import Flink
from mediastorm.settings import Settings

if TYPE_CHECKING:
    from mediastorm.api.home import Home

_REFUSALS_SHOWN = 20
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
    # What counts as done must be found, also by another process's searcher.
    leases_end = time.monotonic() + max((stored.store.lease_seconds for stored, _ in found.values()), default=0)
    collections: list[dict[str, Any]] = [
        {"name": name, **_UNKNOWN, "stored": sum(segment.records for segment in manifest.listed), "refused": None}
        for name, (_, manifest) in found.items()
    ]
    for job in jobs:
        job |= _UNKNOWN | {"restarts": None, "read": None, "indexed": None, "refused": None, "shed": None, "counts": {}}
        job["reports"] = JOBS.get(job["job"], Job()).reports
    if present := [job for job in jobs if job["id"]]:
        with noting_problems():
            _add_counts(Flink(home.settings.flink), present)
    if not embedded and up["kafka"]:
        with noting_problems(), Log(home.settings) as log:
            attached = {one["topic"] for _, manifest in found.values() for one in manifest.attached}
            topics, offsets = log.topics, Offsets(log, attached)
            backlogs = {name: _indexing_backlogs(offsets, *both) for name, both in found.items()}
            for collection in collections:
                collection |= _collection_figures(offsets, collection["name"], backlogs[collection["name"]])
            for job in jobs:
                _add_backlog(job, topics, offsets, backlogs.get(job["name"], {}), found.get(job["name"]))
    known = {(job["job"], job["name"]) for job in jobs}
    for collection, (stored, _) in zip(collections, found.values(), strict=True):
        needed = ingest_jobs(stored.spec.of_photos) if collection["lag"] else []
        collection["missing_jobs"] = [job.name for job in reversed(needed) if (job.name, stored.name) not in known]
    problems += [] if embedded else service_problems(status["services"]).values()
    problems += [LOST.format(job["job"], job["name"]) for job in jobs if job["state"] == "LOST"]
    problems += [f"{name}: {problem}" for name, (_, manifest) in found.items() for problem in manifest.problems()]
    status |= {"time": time.time(), "collections": collections, "problems": problems}
    time.sleep(max(0, leases_end - time.monotonic()))
    return status


def job_report(settings: Settings, job: str, name: str) -> dict[str, Any]:
    """What a job has published about itself, and its latest refusals."""
    status = JOBS[job].status(settings, name)
    messages = last_messages(settings, name, ["refused"], _REFUSALS_SHOWN).get("refused", [])
    lines = [line for message in messages for line in message.splitlines()]
    found = (one for one in map(parse_json, reversed(lines[-_REFUSALS_SHOWN:])) if isinstance(one, dict))
    refusals = [Refusal(str(one.get("source")), str(one.get("reason")), one.get("id")) for one in found]
    return {"status": status, "refusals": refusals}


def _add_counts(flink: Flink, jobs: list[dict[str, Any]]) -> None:
    flink.refresh_metrics()
    for job in jobs:
        declared = JOBS.get(job["job"], Job())
        counts = flink.counters(job["id"], ["read", "refused", declared.skipped, *declared.written])
        job |= {"counts": counts, "restarts": flink.restarts(job["id"]), "read": counts.get("read")}
        # A counter appears with its first count.
        job["indexed"] = counts.get("indexed", 0 if "indexed" in declared.written else None)
        job["refused"], job["shed"] = counts.get("refused", 0), counts.get(declared.skipped, 0)


def _indexing_backlogs(offsets: Offsets, stored: StoredCollection, manifest: Manifest) -> dict[str, Backlog]:
    """By job. The manifest says what is searchable, with no wait for a checkpoint."""
    inputs, searchable = input_topics(stored, manifest), manifest.searchable(manifest.topic_epoch)
    positions = {place: through + 1 for at, through in searchable.items() if (place := place_of(inputs, at))}
    return {
        job.name: offsets.backlog([read.topic for read in inputs if read.kind in job.inputs], positions)
        for job in ingest_jobs(stored.spec.of_photos)
    }


def _collection_figures(offsets: Offsets, name: str, backlogs: dict[str, Backlog]) -> dict[str, Any]:
    # An image is not done until its record is, so the two backlogs are not added.
    every = list(backlogs.values())
    first, last = every[-1], every[0]
    waiting = {"lag": first.lag or last.lag, "freshness": max(first.freshness, last.freshness)}
    return dataclasses.asdict(first) | waiting | {"refused": offsets.messages(topic_name(name, "refused"))}


def _add_backlog(
    job: dict[str, Any],
    topics: Topics,
    offsets: Offsets,
    indexing: dict[str, Backlog],
    collection: tuple[StoredCollection, Manifest] | None,
) -> None:
    if not (declared := JOBS.get(job["job"])):  # a benchmark's
        return
    name = job["name"]
    owner = name if declared.kind != COLLECTION else collection and collection[0].uid
    if declared.name in indexing:
        job |= dataclasses.asdict(indexing[declared.name])
    elif owner:
        job |= dataclasses.asdict(offsets.backlog(_inputs(declared, name), topics.committed(declared.group(owner))))
    if not declared.written:  # it counts no outcomes, so Kafka's figures stand in
        job["read"] = job["done"] if job["read"] is None else job["read"]
        if declared.ingests:
            job["refused"] = offsets.messages(topic_name(name, "refused"))


def _inputs(job: Job, name: str) -> list[str]:
    return [topic_name(name, kind) for kind in job.inputs]
