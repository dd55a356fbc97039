"""A Flink cluster, through its REST API."""

import contextlib
import re
import socket
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import requests

from mediastorm.errors import WHEN_DOWN, ServiceError
from mediastorm.io.waiting import wait_until

_ENDED = ("FINISHED", "CANCELED", "FAILED")
_ERROR_LINE = re.compile(r"^(?:Caused by: )?((?:\w+\.)*\w*(?:Error|Exception))(?:: (.*))?$", re.MULTILINE)
UNREADABLE = "its saved state cannot be read"
# Where Flink fails on a cut or missing file, and not on state that a changed job has no place for.
_READING_STATE = re.compile(r"Checkpoints\.loadCheckpointMetadata|\.resolveCheckpointPointer|BackendBuildingException")
_METRICS_ASKED: dict[str, float] = {}  # by address: when this process last had Flink fetch them


@dataclass(frozen=True)
class FlinkJob:
    id: str
    name: str
    state: str
    all_tasks_run: bool

    @property
    def ended(self) -> bool:
        return self.state in _ENDED

    @property
    def stopped(self) -> bool:
        """Ended because somebody asked for it."""
        return self.ended and self.state != "FAILED"


def innermost_error(trace: str) -> str:
    """The one line that matters in a Java trace: Python's own error if there is one, else the root cause."""
    found = [(kind, text) for kind, text in _ERROR_LINE.findall(trace) if "Traceback" not in text]
    ours = [text for kind, text in found if kind.startswith("mediastorm.")]
    python = [f"{kind}: {text}" for kind, text in found if not kind.startswith(("java.", "org.", "py4j."))]
    lines = ours or python or [f"{kind}: {text}" for kind, text in found] or trace.strip().splitlines() or [""]
    damaged = _READING_STATE.search(trace) and not re.search("StateMigrationException|OutOfMemoryError", trace)
    return (f"{UNREADABLE} ({lines[-1]})" if damaged else lines[-1])[:600]


class Flink:
    def __init__(self, address: str) -> None:
        self.address = address

    def jobs(self) -> list[FlinkJob]:
        """Oldest first."""
        return [
            FlinkJob(job["jid"], job["name"], job["state"], 0 < job["tasks"]["total"] == job["tasks"]["running"])
            for job in sorted(self.request("GET", "/jobs/overview")["jobs"], key=lambda job: job["start-time"])
        ]

    def job(self, id: str) -> FlinkJob | None:
        return next((job for job in self.jobs() if job.id == id), None)

    def parallelism(self, id: str) -> int:
        """That of the job's widest operator, and so the slots that it takes."""
        return max((vertex["parallelism"] for vertex in self.request("GET", f"/jobs/{id}")["vertices"]), default=0)

    def require_subtasks(self, id: str, subtasks: int | None = None) -> bool:
        """Have the adaptive scheduler run all but the serial operators with so many, or with those that they have.

        It then waits for lost slots, where it would go on with fewer. False if the cluster has another scheduler.
        """
        try:
            vertices = self.request("GET", path := f"/jobs/{id}/resource-requirements")
        except ServiceError:
            return False
        for vertex in vertices.values():
            now = vertex["parallelism"]["upperBound"]
            vertex["parallelism"] = dict.fromkeys(
                ("lowerBound", "upperBound"), subtasks if subtasks and now > 1 else now
            )
        self.request("PUT", path, vertices)
        return True

    def cores(self) -> int:
        """Of the TaskManagers' machines."""
        managers = self.request("GET", "/taskmanagers")["taskmanagers"]
        return sum({one["path"].rsplit(":", 1)[0]: one["hardware"]["cpuCores"] for one in managers}.values())

    def is_listening(self) -> bool:
        host, port = self.address.rsplit(":", 1)
        with contextlib.suppress(OSError), socket.create_connection((host, int(port)), 10):
            return True
        return False

    def version(self) -> str:
        return self.request("GET", "/overview")["flink-version"]

    def slots(self) -> tuple[int, int]:
        """(free, all)"""
        overview = self.request("GET", "/overview")
        return overview["slots-available"], overview["slots-total"]

    def taskmanagers(self) -> list[str]:
        """Their ids, which change at each start."""
        return sorted(one["id"] for one in self.request("GET", "/taskmanagers")["taskmanagers"])

    def failures(self, id: str) -> list[tuple[float, str]]:
        """When and why a job failed, newest first."""
        entries = self.request("GET", f"/jobs/{id}/exceptions")["exceptionHistory"]["entries"]
        return [(entry["timestamp"] / 1000, innermost_error(entry["stacktrace"])) for entry in entries]

    def failure_cause(self, id: str) -> str | None:
        """Why a job has ended. The adaptive scheduler lists no `failures` for one whose state it could not load."""
        result = self.request("GET", f"/jobs/{id}/execution-result").get("job-execution-result") or {}
        return innermost_error(cause["stack-trace"]) if (cause := result.get("failure-cause")) else None

    def refresh_metrics(self) -> None:
        """The JobManager fetches metrics only when it is asked for some, and answers meanwhile with its old ones."""
        now, asked = time.monotonic(), _METRICS_ASKED.get(self.address)
        if asked is None or now - asked > 3:
            path = "/taskmanagers/metrics?get=Status.JVM.CPU.Time&agg=sum"
            before = self.request("GET", path)
            while time.monotonic() < now + 1.5 and self.request("GET", path) == before:
                time.sleep(0.05)
        _METRICS_ASKED[self.address] = time.monotonic()

    def counters(self, id: str, names: Collection[str]) -> dict[str, int]:
        """Those of these counters that the job's operators keep, each summed over operators and subtasks."""
        counts: dict[str, int] = {}
        for vertex in self.request("GET", f"/jobs/{id}")["vertices"]:
            path = f"/jobs/{id}/vertices/{vertex['id']}/subtasks/metrics"
            wanted = [metric["id"] for metric in self.request("GET", path) if metric["id"].split(".")[-1] in names]
            for metric in self.request("GET", f"{path}?agg=sum&get={quote(','.join(wanted))}") if wanted else ():
                name = metric["id"].split(".")[-1]
                counts[name] = counts.get(name, 0) + int(metric["sum"])
        return counts

    def restarts(self, id: str) -> int:
        return sum(int(metric["value"]) for metric in self.request("GET", f"/jobs/{id}/metrics?get=numRestarts"))

    def cancel(self, id: str) -> None:
        self.request("PATCH", f"/jobs/{id}?mode=cancel")
        self._await_end(id)

    def stop(self, id: str, folder: str) -> str:
        """Stop a job with a savepoint under `folder`, and return where it is."""
        ticket = self.request("POST", f"/jobs/{id}/stop", {"targetDirectory": folder, "drain": False})["request-id"]
        while (answer := self.request("GET", f"/jobs/{id}/savepoints/{ticket}"))["status"]["id"] != "COMPLETED":
            time.sleep(0.1)
        if "location" not in answer["operation"]:
            cause = innermost_error(answer["operation"]["failure-cause"]["stack-trace"])
            raise ServiceError(f"Flink could not take a savepoint of job {id}: {cause}")
        self._await_end(id)
        return answer["operation"]["location"]

    def request(self, method: str, path: str, body: dict | None = None) -> Any:
        return self._call(method, path, body, requests.Response.json)

    def log(self, of: str) -> bytes:
        """The whole log of "/jobmanager" or "/taskmanagers/ID"."""
        return self._call("GET", f"{of}/log", None, lambda response: response.content)

    def _call(self, method: str, path: str, body: dict | None, read: Callable[[requests.Response], Any]) -> Any:
        try:
            with requests.Session() as session:
                session.trust_env = False  # a proxy for the internet does not reach the cluster
                response = session.request(method, f"http://{self.address}{path}", json=body, timeout=10)
            answer = read(response) if response.ok else response.json()
        except requests.RequestException as error:
            raise ServiceError(f"Flink's JobManager at {self.address} does not answer; {WHEN_DOWN}") from error
        if not response.ok:
            raise ServiceError(f"Flink refused {method} {path}: {innermost_error(chr(10).join(answer['errors']))}")
        return answer

    def _await_end(self, id: str) -> None:
        if not wait_until(lambda: not (job := self.job(id)) or job.ended, 120):
            raise ServiceError(f"job {id} has not ended after 2 minutes; see http://{self.address}")
