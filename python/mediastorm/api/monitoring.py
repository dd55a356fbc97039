"""What `status`, the web page and Prometheus show. docs/guides/operations.md describes every field.

api/prometheus.py turns a snapshot into metrics.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from mediastorm.api.problems import problems_in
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

    Jobs and collections have `arrived`, `done` and `lag` in Kafka messages, `lag_records`, `freshness` in seconds, and
    `read`, `indexed` and `refused` in records. A collection has them even while no job runs. docs/guides/operations.md
    describes them all.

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
        {"name": name, **_UNKNOWN, "stored": sum(segment.records for segment in manifest.listed), **_counts(manifest)}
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
            topics, offsets = log.topics, Offsets(log, attached, home.message_sizes)
            backlogs = {name: _indexing_backlogs(home.settings, offsets, *both) for name, both in found.items()}
            for collection in collections:
                collection |= _collection_figures(backlogs[collection["name"]])
            for job in jobs:
                _add_backlog(home.settings, job, topics, offsets, backlogs.get(job["name"], {}), found.get(job["name"]))
    known = {(job["job"], job["name"]) for job in jobs}
    for collection, (stored, _) in zip(collections, found.values(), strict=True):
        needed = ingest_jobs(stored.spec.of_photos) if collection["lag"] else []
        collection["missing_jobs"] = [job.name for job in reversed(needed) if (job.name, stored.name) not in known]
    for job in jobs:
        if job["name"] in found and (declared := JOBS.get(job["job"], Job())).ingests:
            counts = _counts(found[job["name"]][1])
            own = counts if declared.written else {"refused": counts["refused"]}
            job |= own | {"counts": job["counts"] | own}
    problems += problems_in(home.settings, status | {"collections": collections})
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
        names = ["read"] * bool(declared.written) + ["refused", declared.skipped, *declared.written]
        counts = dict.fromkeys(names, 0) | flink.counters(
            job["id"], ["read", *names]
        )  # each appears at its first count
        job |= {"counts": counts, "restarts": flink.restarts(job["id"]), "read": counts.get("read")}
        job["indexed"], job["refused"], job["shed"] = counts.get("indexed"), counts["refused"], counts[declared.skipped]


def _counts(manifest: Manifest) -> dict[str, int]:
    return {"read": manifest.indexed + manifest.refused, "indexed": manifest.indexed, "refused": manifest.refused}


def _indexing_backlogs(
    settings: Settings, offsets: Offsets, stored: StoredCollection, manifest: Manifest
) -> dict[str, Backlog]:
    """By job. The manifest says what is searchable, with no wait for a checkpoint."""
    inputs, searchable = input_topics(stored, manifest), manifest.searchable(manifest.topic_epoch)
    positions = {place: through + 1 for at, through in searchable.items() if (place := place_of(inputs, at))}
    return {
        job.name: offsets.backlog(
            [read.topic for read in inputs if read.kind in job.inputs],
            positions,
            partial(job.counter, settings, stored.name),
        )
        for job in ingest_jobs(stored.spec.of_photos)
    }


def _collection_figures(backlogs: dict[str, Backlog]) -> dict[str, Any]:
    # An image is not done until its record is, so the two backlogs are not added.
    every = list(backlogs.values())
    first, last = every[-1], every[0]
    waiting = {"lag": first.lag or last.lag, "freshness": max(first.freshness, last.freshness)}
    return dataclasses.asdict(first) | waiting | {"lag_records": first.lag_records or last.lag_records}


def _add_backlog(
    settings: Settings,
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
        positions, counter = topics.committed(declared.group(owner)), partial(declared.counter, settings, name)
        job |= dataclasses.asdict(offsets.backlog(_inputs(declared, name), positions, counter))
    if not declared.written:  # it counts no outcomes, so Kafka's figures stand in
        job["read"] = job["done"] if job["read"] is None else job["read"]


def _inputs(job: Job, name: str) -> list[str]:
    return [topic_name(name, kind) for kind in job.inputs]
