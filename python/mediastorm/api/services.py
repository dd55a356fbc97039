"""Which services answer, and which jobs run."""

import contextlib
import functools
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from mediastorm.errors import ServiceError, UsageError
from mediastorm.index.storage.catalog import Catalog
from mediastorm.io.kafka.security import python_options
from mediastorm.io.stores import open_store
from mediastorm.settings import Settings
from mediastorm.stack.local import LocalStack
from mediastorm.stack.probes import PROBE_SECONDS, broker_answers, taskmanager_answers, thrift_answers

LOST = "Flink has lost the {0} job of {1}; `mediastorm submit {0} {1}` resumes it"

_BEST_FIRST = ("up", "unresponsive", "down")
_Key = TypeVar("_Key")


def service_status(settings: Settings) -> dict[str, Any]:
    """A service's `state` is "up", "down", or "unresponsive" if it is there and does not answer in time.

    The TaskManagers of another cluster are "idle" while there are none and no job needs one. A job that should run
    is "LOST" if Flink does not have it, and "UNKNOWN" if Flink does not answer.
    """
    stack = LocalStack(settings)
    services = _local_services(stack) if stack.exists or settings.embedded else _other_services(settings)
    jobs = []
    if not settings.embedded:
        jobs = _jobs(settings, ask=services["jobmanager"]["state"] == "up")
        if services["taskmanager"]["state"] == "idle" and any(job["state"] != "LOST" for job in jobs):
            services["taskmanager"]["state"] = "down"
    for service in services.values():
        service["up"] = service["state"] in ("up", "idle")
    return {"store": "embedded" if settings.embedded else "hbase", "services": services, "jobs": jobs}


def service_problems(services: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """By service, for each that is not up."""
    problems = {}
    for name, service in services.items():
        if service["state"] == "down":
            problems[name] = f"{name} is down"
        elif service["state"] == "unresponsive":
            advice = "; `mediastorm up` waits for it, and wakes it if it is paused" if service["pid"] else ""
            problems[name] = f"{name} does not answer: it hangs, is overloaded or is still starting{advice}"
    return problems


def _jobs(settings: Settings, ask: bool) -> list[dict[str, Any]]:
    from mediastorm.runtime.jobs import Jobs

    def absent(state: str, found: list[tuple[str, str]]) -> list[dict[str, Any]]:
        return [{"job": job, "name": name, "id": None, "state": state, "error": None} for job, name in found]

    jobs = Jobs(settings)
    with contextlib.suppress(ServiceError):
        if ask:
            return jobs.all() + absent("LOST", jobs.lost())
    return absent("UNKNOWN", jobs.wanted())


def _local_services(stack: LocalStack) -> dict[str, dict[str, Any]]:
    found = stack.services()
    states = _states({name: functools.partial(stack.answers, name) for name, one in found.items() if one.pid})
    return {
        name: {"address": one.address, "pid": one.pid, "state": states.get(name, "down")} for name, one in found.items()
    }


def _other_services(settings: Settings) -> dict[str, dict[str, Any]]:
    from mediastorm.runtime.rest import Flink

    def kafka(address: str) -> bool:
        try:
            return broker_answers(address, python_options(settings).get("ssl_context"))
        except UsageError:
            return True  # it listens, and what needs Kafka reports the faulty setting

    def hbase(_: str) -> bool:
        with contextlib.closing(open_store(settings, 2 * PROBE_SECONDS)) as store:
            Catalog(store).is_taken("probe")
        return True

    def jobmanager(address: str) -> bool:
        taskmanagers.extend(Flink(address).taskmanagers())
        return True

    taskmanagers: list[str] = []
    addresses = {"kafka": settings.kafka, "hbase": settings.hbase, "thrift": settings.hbase}
    addresses["jobmanager"] = settings.flink
    probes = {"kafka": kafka, "hbase": hbase, "thrift": thrift_answers, "jobmanager": jobmanager}
    asked = [(name, address.strip()) for name in probes for address in addresses[name].split(",")]
    found = _states({(name, at): functools.partial(_if_listening, at, probes[name]) for name, at in asked})
    # One broker that answers is enough to start from.
    states = {name: min((found[key] for key in asked if key[0] == name), key=_BEST_FIRST.index) for name in probes}
    each = _states({id: functools.partial(taskmanager_answers, settings.flink, id) for id in list(taskmanagers)})
    none = "idle" if states["jobmanager"] == "up" else states["jobmanager"]
    states["taskmanager"] = "unresponsive" if "unresponsive" in each.values() else "up" if each else none
    return {name: {"address": addresses.get(name, ""), "pid": None, "state": state} for name, state in states.items()}


def _if_listening(address: str, probe: Callable[[str], bool]) -> bool:
    host, port = address.rsplit(":", 1)
    try:
        socket.create_connection((host, int(port)), 2).close()
    except OSError as error:
        raise ServiceError(f"nothing listens at {address}") from error
    return probe(address)


def _states(probes: Mapping[_Key, Callable[[], bool]]) -> dict[_Key, str]:
    """All at once, in threads that are left behind if they hang: no client's own timeout is relied on."""
    states = dict.fromkeys(probes, "unresponsive")

    def run(name: _Key) -> None:
        try:
            states[name] = "up" if probes[name]() else "unresponsive"
        except ServiceError:
            states[name] = "down"

    threads = [threading.Thread(target=run, args=(name,), daemon=True) for name in probes]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + PROBE_SECONDS + 1
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return dict(states)
