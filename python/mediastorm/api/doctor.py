"""Checks of this machine, this Python and each service. They change nothing, and each says how to mend a fault."""

import contextlib
import importlib.metadata
import os
import platform
import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from mediastorm.api.services import LOST, service_problems, service_status
from mediastorm.errors import WHEN_DOWN, MediastormError, ServiceError, UsageError
from mediastorm.index.storage.catalog import Catalog
from mediastorm.io.kafka.client import Topics
from mediastorm.io.stores import open_store
from mediastorm.runtime.job_files import is_shipped
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.requirements import MODEL_EXTRAS, install_command, requirements, unmet
from mediastorm.runtime.rest import Flink
from mediastorm.settings import PASSWORD_VARIABLE, Settings, user_cache
from mediastorm.stack import java
from mediastorm.stack.durability import is_synchronous
from mediastorm.stack.jars import locked_jars
from mediastorm.stack.layout import PORTS, StackLayout, StackPlan
from mediastorm.stack.local import LocalStack

_GB = 2**30
_STACK_GB, _JOB_GB, _DISK_GB = 4.5, 1, 2


@dataclass(frozen=True)
class Finding:
    check: str
    status: str  # ok, warning or failed
    detail: str


class _WarningError(Exception):
    """It works, but may not for long."""


def examine(home: str | os.PathLike[str] | None) -> Iterator[Finding]:
    """A finding for each check, as it ends. One fault hides no other."""
    yield _run("python", _python)
    yield _run("java", _java)
    try:
        settings = Settings.load(home)
    except (MediastormError, OSError) as error:
        yield Finding("settings", "failed", str(error))
        return
    checks: dict[str, Callable[[Settings], str]] = {"settings": _settings, "memory": _memory, "disk": _disk}
    checks |= {"jars": _jars}
    if settings.embedded or LocalStack(settings).exists:
        checks |= {"ports": _ports}
    checks |= {"store": _store} if settings.embedded else {"kafka": _kafka, "hbase": _store, "flink": _flink}
    hung = {} if settings.embedded else _hung(settings)
    for name, check in checks.items():
        yield (last := Finding(name, "failed", hung[name]) if name in hung else _run(name, check, settings))
    if not settings.embedded and is_shipped(settings) and last.status == "ok":
        yield _run("taskmanagers", _taskmanagers, settings)


def _hung(settings: Settings) -> dict[str, str]:
    """By check. These would only wait for their timeouts, and none of them asks a TaskManager."""
    found: dict[str, str] = {}
    with contextlib.suppress(MediastormError, OSError):  # the checks themselves report it
        services = service_status(settings)["services"]
        for name, problem in service_problems(services).items():
            if services[name]["state"] == "unresponsive" or (name not in PORTS and services["jobmanager"]["up"]):
                check = {"kafka": "kafka", "hbase": "hbase", "thrift": "hbase"}.get(name, "flink")
                found.setdefault(check, f"{problem}; {WHEN_DOWN}" if services[name]["state"] == "down" else problem)
    return found


def _run(name: str, check: Callable[..., str], *arguments: object) -> Finding:
    try:
        return Finding(name, "ok", check(*arguments))
    except _WarningError as warning:
        return Finding(name, "warning", str(warning))
    except (MediastormError, OSError) as error:
        return Finding(name, "failed", str(error))


def _python() -> str:
    if missing := unmet(requirements()):
        raise UsageError(f"libraries are missing or of other versions; run `{install_command(missing)}`")
    lacking = {extra: unmet(requirements(extra)) for extra in MODEL_EXTRAS}
    extras = "".join(f"; for {extra} models, `{install_command(some)}`" for extra, some in lacking.items() if some)
    version = importlib.metadata.version("mediastorm")
    return f"mediastorm {version} on Python {platform.python_version()} at {sys.executable}{extras}"


def _java() -> str:
    home = java.java_home()
    return f"Java {java.running_version(home)} at {home}"


def _settings(settings: Settings) -> str:
    if not os.access(folder := _nearest_folder(settings.home), os.W_OK):
        raise UsageError(f"{folder} cannot be written; give --home a folder of your own")
    if settings.embedded:
        try:
            LocalStack(settings).check_home()
        except UsageError as error:
            raise _WarningError(f"`up` would fail: {error}") from None
    password_is_in_file = settings.kafka_password and not os.environ.get(PASSWORD_VARIABLE)
    if password_is_in_file and settings.path.stat().st_mode & stat.S_IROTH:
        raise _WarningError(f"every user can read the password in {settings.path}; run `chmod 600` on it")
    if settings.kafka_protocol == "SASL_PLAINTEXT" and settings.kafka_mechanism == "PLAIN":
        raise _WarningError("Kafka's password crosses the network in the clear; use SASL_SSL, or a SCRAM mechanism")
    where = "the local stack" if LocalStack(settings).exists else "your own cluster"
    return f"{settings.home} uses {'the embedded store' if settings.embedded else where}"


def _memory(settings: Settings) -> str:
    memory = psutil.virtual_memory()
    total, free = memory.total / _GB, memory.available / _GB
    with contextlib.suppress(OSError, ValueError):  # a container's limit, which psutil does not see
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()) / _GB)
    found = f"{min(free, total):.1f} of {total:.1f} GB available"
    if settings.embedded and min(free, total) < _STACK_GB:
        raise _WarningError(f"{found}; a busy local stack takes about {_STACK_GB} GB, so `up` may not fit")
    if min(free, total) < _JOB_GB:
        raise _WarningError(f"{found}; stop a job or another program, or lower search_memory_mb")
    return found


def _disk(settings: Settings) -> str:
    free = psutil.disk_usage(str(_nearest_folder(settings.home))).free / _GB
    if free < _DISK_GB:
        raise _WarningError(f"only {free:.1f} GB is free for {settings.home}; make room, or give another --home")
    if LocalStack(settings).exists and not is_synchronous(data := StackLayout(settings).data("hbase")):
        raise _WarningError(
            f"writes to {data} are not synchronous, so a power cut can damage HBase's files; "
            "run `mediastorm down` and `mediastorm up`, with the home on ext4 or XFS"
        )
    return f"{free:,.0f} GB free for {settings.home}"


def _jars(settings: Settings) -> str:
    local = settings.embedded or LocalStack(settings).exists
    jars = {jar for name in (("kafka", "hbase", "connector") if local else ("connector",)) for jar in locked_jars(name)}
    if missing := sum(jar.size for jar in jars if not jar.matches(jar.path)):
        return f"{missing / 1e6:.0f} MB will be downloaded into {user_cache()} by `{'up' if local else 'submit'}`"
    return f"all that are needed are in {user_cache()}, with the right checksums"


def _ports(settings: Settings) -> str:
    plan = StackPlan.load(StackLayout(settings).plan)
    if not plan.ports:
        plan.choose_ports()
        return "`up` can listen on 127.0.0.1"
    services = LocalStack(settings).services()
    for name in PORTS:
        if services[name].pid is None and (taken := plan.taken_ports(name)):
            raise ServiceError(
                f"another program has {name}'s port {taken[0]}; stop it, or run `mediastorm down` and `mediastorm up`"
            )
    return f"no other program has any of the stack's {len(plan.ports)} ports"


def _store(settings: Settings) -> str:
    with contextlib.closing(open_store(settings)) as store:
        collections = Catalog(store).collections()
        for stored in collections:
            stored.manifest()
    where = settings.home / "store.sqlite" if settings.embedded else f"table {settings.hbase_table} at {settings.hbase}"
    return f"{where} has {len(collections)} collection{'' if len(collections) == 1 else 's'}"


def _kafka(settings: Settings) -> str:
    with Topics(settings) as topics:
        brokers, partitions = topics.brokers(), topics.partitions()
        topics.next_offsets(partitions)
    counts = f"brokers: {brokers}, partitions of ours: {len(partitions)}"
    return f"{settings.kafka} answers over {settings.kafka_protocol}; {counts}"


def _flink(settings: Settings) -> str:
    jobs, ours = Jobs(settings), importlib.metadata.version("apache-flink")
    if (theirs := Flink(settings.flink).version()).split(".")[:2] != ours.split(".")[:2]:
        raise ServiceError(f"{settings.flink} runs Flink {theirs}, and mediastorm's jobs are built for {ours}")
    jobs.require_taskmanager()
    if failing := next((job for job in jobs.all() if job["error"]), None):
        raise ServiceError(f"the {failing['job']} job of {failing['name']} fails: {failing['error']}")
    if lost := jobs.lost():
        raise ServiceError(LOST.format(*lost[0]))
    free, slots = jobs.flink.slots()
    found = f"Flink {theirs} at {settings.flink} has {free} of {slots} slots free"
    if free < settings.parallelism:
        raise _WarningError(
            f"{found}, and a job takes {settings.parallelism}; stop one, or add a TaskManager if Flink does not"
        )
    return found


def _taskmanagers(settings: Settings) -> str:
    Jobs(settings).check_python()
    return f"{settings.python or sys.executable} has all that the jobs need"


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
