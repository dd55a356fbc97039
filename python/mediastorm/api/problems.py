"""What is wrong with the services and the jobs, each with its remedy. `status` and the web page show the same."""

import re
from collections.abc import Iterator
from typing import Any

from mediastorm.api.services import LOST, service_problems
from mediastorm.settings import Settings
from mediastorm.stack.local import LocalStack

_JAVA = re.compile(r"(?:[a-z]\w*\.){2,}[\w$]*(?:Exception|Error)\b")
_CAUSES = {
    "NoResourceAvailable": "Flink has no free slots for it; stop another job, or add a TaskManager",
    "OutOfMemory": "a TaskManager ran out of memory; give it more, or run fewer jobs on it",
    r"\.kafka\.": "it cannot read or write Kafka; check that Kafka is up, and that the job's topics exist",
    "(?i)checkpoint": "its checkpoints fail; check that their folder has room, and that no service hangs",
    "(?i)taskmanager|taskexecutor|heartbeat|RemoteTransport": "it lost a TaskManager, and goes on once one is there",
    "(?i)python|beam|grpc": "its Python worker ended, as it does when the machine runs out of memory",
}
_LOG = "`mediastorm logs taskmanager` has the details"


def problems_in(settings: Settings, status: dict[str, Any]) -> Iterator[str]:
    start = "`mediastorm up` starts it" if LocalStack(settings).exists else f"start it, or check {settings.path}"
    for name, problem in {}.items() if settings.embedded else service_problems(status["services"]).items():
        remedy = start if status["services"][name]["state"] == "down" else "check its load and its log"
        yield problem if ";" in problem else f"{problem}; {remedy}"
    for job in status["jobs"]:
        if job["state"] == "LOST":
            yield LOST.format(job["job"], job["name"])
        elif job["error"]:
            yield f"The {job['job']} job of {job['name']} failed: {explained(job['error'])}"
    for collection in status["collections"]:
        name, waiting = collection["name"], collection["lag_records"]
        for job in collection["missing_jobs"]:
            records = "1 record waits" if waiting == 1 else f"{waiting:,} records wait"
            yield f"{records} for {name}, and no {job} job runs; `mediastorm submit {job} {name}` starts one"


def explained(error: str) -> str:
    """Our own errors say what to do. Java's mean little to anybody else."""
    if not _JAVA.search(error):
        return error
    return f"{next((why for sign, why in _CAUSES.items() if re.search(sign, error)), 'Flink restarts it')}. {_LOG}"
