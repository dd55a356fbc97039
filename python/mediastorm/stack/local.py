"""Start, inspect and stop a home's own Kafka, HBase and Flink."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from subprocess import Popen

from mediastorm.errors import ServiceError, UsageError
from mediastorm.io.waiting import wait_until
from mediastorm.progress import Report, ignore
from mediastorm.settings import Settings
from mediastorm.stack import flink, hbase, kafka, probes
from mediastorm.stack.jars import fetch, locked_jars
from mediastorm.stack.java import java_home
from mediastorm.stack.layout import HOST, PORTS, StackLayout, StackPlan
from mediastorm.stack.locking import locked
from mediastorm.stack.processes import Launch, ServiceProcess

_READY_SECONDS = 240
_MAX_TASKMANAGERS = 8
# Kafka ends cleanly in a moment, and then starts sooner. The others are killed: HBase would take 20 s, and has logged
# every put that it acknowledged.
_GRACE_SECONDS = {"kafka": 20, "hbase": 0}


@dataclass(frozen=True)
class ServiceState:
    """`pid` is None when the service is dead. `address` is empty before the first `up`, and for a TaskManager that
    is not registered."""

    address: str
    pid: int | None


class LocalStack:
    def __init__(self, settings: Settings) -> None:
        self._layout = StackLayout(settings)

    @property
    def exists(self) -> bool:
        """Whether this home has had an `up`."""
        return self._layout.plan.exists()

    def services(self) -> dict[str, ServiceState]:
        plan = StackPlan.load(self._layout.plan)
        processes = {name: self._process(name).find() for name in _names(plan)}
        registered = (self._is_awake("jobmanager") and flink.registered_taskmanagers(plan)) or {}
        states = {}
        for name, process in processes.items():
            if name in PORTS:
                address = plan.address(name) if plan.ports else ""
            else:
                address = registered.get(flink.taskmanager_id(process) or "", "")
            states[name] = ServiceState(address, process.pid if process else None)
        return states

    def answers(self, name: str) -> bool:
        """Whether this service works now. It is not blamed for another through which it is asked."""
        if not self._is_awake(name):
            return False
        plan = StackPlan.load(self._layout.plan)
        match name:
            case "kafka":
                return kafka.is_ready(plan)
            case "thrift":
                return probes.thrift_answers(plan.address(name))
            case "hbase":
                own = probes.zookeeper_answers(f"{HOST}:{plan.ports['zookeeper']}")
                return own and (not self.answers("thrift") or hbase.is_ready(plan, tables=False))
            case "jobmanager":
                return flink.registered_taskmanagers(plan) is not None
        id = flink.taskmanager_id(self._process(name).find()) or ""
        return not self.answers("jobmanager") or probes.taskmanager_answers(plan.address("jobmanager"), id)

    def up(self, report: Report = ignore, taskmanagers: int | None = None) -> Settings:
        """Start or wake whatever is not running, wait until all of it works, and return settings that point at it."""
        if taskmanagers is not None and not 1 <= taskmanagers <= _MAX_TASKMANAGERS:
            raise UsageError(f"{taskmanagers} TaskManagers were asked for; a local stack has 1 to {_MAX_TASKMANAGERS}")
        self.check_home()
        try:
            with locked(self._layout.root, report):
                settings, plan = Settings.load(self._layout.settings.home), StackPlan.load(self._layout.plan)
                _refuse_other_cluster(settings, plan)
                if dead := self._dead(plan):
                    java_home()
                    needed = [name for name in ("kafka", "hbase") if name in dead]
                    fetch([jar for name in [*needed, "connector"] for jar in locked_jars(name)], report)
                if dead == _names(plan):
                    plan.choose_ports()
                plan.taskmanagers = taskmanagers or plan.taskmanagers
                plan.save(self._layout.plan)
                if not settings.embedded:
                    # At once, or after a failed start the old ports would pass for the user's own cluster.
                    settings = _point_at(settings, plan)
                for process in ServiceProcess.recorded(self._layout):
                    if process.name not in _names(plan):
                        process.stop()
                    elif process.wake():
                        report(f"Waking {process.name}, which was paused")
                flink.configure(self._layout, plan)
                self._start_and_wait(plan, report)
                return _point_at(settings, plan)
        except OSError as error:
            raise ServiceError(f"cannot start the stack in {self._layout.root}: {error}") from error

    def down(self, report: Report = ignore) -> None:
        """End every process of the stack. Its data stays."""
        if not self._layout.root.exists():
            return
        with locked(self._layout.root, report):
            # Writers end before the stores that they write to.
            for process in sorted(ServiceProcess.recorded(self._layout), key=lambda one: one.name in _GRACE_SECONDS):
                if process.find():
                    report(f"Stopping {process.name}")
                process.stop(_GRACE_SECONDS.get(process.name, 0))

    def check_home(self) -> None:
        home = self._layout.settings.home
        if odd := re.search(r"[^\w/.@+=~-]", str(home)):
            raise UsageError(
                f"the home {home} has {odd[0]!r} in its path, which Flink or HBase cannot work with; "
                "give --home a folder whose path has only letters, digits and / . _ -"
            )

    def _process(self, name: str) -> ServiceProcess:
        return ServiceProcess(self._layout, name)

    def _is_awake(self, name: str) -> bool:
        return bool(self._process(name).find()) and not self._process(name).paused()

    def _start_and_wait(self, plan: StackPlan, report: Report) -> None:
        deadline = time.monotonic() + _READY_SECONDS
        started: dict[str, Popen[bytes]] = {}
        waiting = _names(plan)
        while True:
            for name, process in started.items():
                if process.returncode is not None:
                    raise self._failure(name, "stopped while it was starting")
            # Looked at in every round: a service that was killed a moment ago may have seemed alive in the last.
            if dead := [name for name in self._dead(plan) if name not in started]:
                started |= self._start(dead, plan, report)
                waiting = _names(plan)
            if not waiting:
                return
            if time.monotonic() > deadline:
                raise self._failure(waiting[0], f"does not answer after {_READY_SECONDS} s")
            waiting = [name for name in waiting if not self._is_ready(name, plan)]
            time.sleep(0.2 if waiting else 0)

    def _dead(self, plan: StackPlan) -> list[str]:
        return [name for name in _names(plan) if not self._process(name).find()]

    def _start(self, names: list[str], plan: StackPlan, report: Report) -> dict[str, Popen[bytes]]:
        for name in names:
            self._await_ports(name, plan)
        report(f"Starting {', '.join(names)}")
        with ThreadPoolExecutor(len(names)) as pool:
            return dict(pool.map(lambda name: (name, self._process(name).start(self._launch(name, plan))), names))

    def _await_ports(self, name: str, plan: StackPlan) -> None:
        self._process(name).stop()
        # A killed JVM holds its ports for a moment.
        wait_until(lambda: not plan.taken_ports(name), 3, 0.05)
        if taken := plan.taken_ports(name):
            raise ServiceError(
                f"{name} cannot start: another program has taken its port {taken[0]}. Stop that program, "
                "or run `mediastorm down` and then `mediastorm up`, which moves to a free port."
            )

    def _launch(self, name: str, plan: StackPlan) -> Launch:
        match name:
            case "kafka":
                return kafka.launch(self._layout, plan)
            case "hbase":
                return hbase.launch(self._layout, plan)
            case "thrift":
                return hbase.launch_thrift(self._layout, plan)
            case "jobmanager":
                return flink.launch_jobmanager(self._layout)
        return flink.launch_taskmanager(self._layout, name)

    def _is_ready(self, name: str, plan: StackPlan) -> bool:
        if name in PORTS:
            return hbase.is_ready(plan) if name == "hbase" else self.answers(name)
        # A dead TaskManager must be off the list too, or the next job could be sent to it.
        live = {flink.taskmanager_id(self._process(one).find()) for one in _names(plan) if one not in PORTS}
        return set(flink.registered_taskmanagers(plan) or ()) == live and self.answers(name)

    def _failure(self, name: str, what: str) -> ServiceError:
        process = self._process(name)
        lines = process.output.read_text(errors="replace").splitlines() if process.output.exists() else []
        said = next((line for line in reversed(lines) if re.search("Error|Exception", line)), "")
        return ServiceError(
            f"{name} {what}{f' ({said.strip()[:300]})' if said else ''}. See {process.log} and {process.output}. "
            "`mediastorm up` starts what is missing, and after `mediastorm down` it starts everything anew."
        )


def _names(plan: StackPlan) -> list[str]:
    return [*PORTS, "taskmanager", *(f"taskmanager{number}" for number in range(2, plan.taskmanagers + 1))]


def _addresses(settings: Settings) -> dict[str, str]:
    return {"kafka": settings.kafka, "hbase": settings.hbase, "flink": settings.flink}


def _refuse_other_cluster(settings: Settings, plan: StackPlan) -> None:
    if not settings.embedded and (not plan.ports or _addresses(settings) != plan.addresses):
        raise UsageError(
            f"{settings.path} names a cluster that `up` did not start (Kafka at {settings.kafka}). "
            "For a local stack, give another --home, or remove kafka, hbase and flink from that file."
        )


def _point_at(settings: Settings, plan: StackPlan) -> Settings:
    return settings if _addresses(settings) == plan.addresses else settings.save(**plan.addresses)
