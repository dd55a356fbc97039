"""The local Flink cluster, run from the Flink inside the apache-flink package."""

import dataclasses
import hashlib
import http.client
import importlib.util
import json
import os
import secrets
import sys
from pathlib import Path
from typing import Any

import psutil
import yaml

from mediastorm.errors import ServiceError
from mediastorm.progress import ignore
from mediastorm.settings import Settings, user_cache
from mediastorm.stack.jars import connector_jars, fetch, locked_jars
from mediastorm.stack.layout import HOST, StackLayout, StackPlan, write_file
from mediastorm.stack.locking import locked
from mediastorm.stack.loopback import write_patch
from mediastorm.stack.probes import PROBE_SECONDS
from mediastorm.stack.processes import Launch

_PATCH = "beam-loopback-1.jar"
_ID_OPTION = "-Dtaskmanager.resource-id="


def flink_home() -> Path:
    """The folder that holds Flink's bin/ and lib/."""
    spec = importlib.util.find_spec("pyflink")
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        if any(folder.glob("lib/flink-dist*.jar")):
            return folder
    raise ServiceError("Flink is missing from this Python environment; run `pip install apache-flink==2.3.0`")


def flink_environment() -> dict[str, str]:
    """Environment additions for a JVM that runs Python workers, be it a TaskManager or PyFlink's local Flink."""
    home = flink_home()
    folders = {f"FLINK_{name.upper()}_DIR": str(home / name) for name in ("bin", "opt", "plugins")}
    # Behind an http_proxy, gRPC would send a worker's calls to its own JVM through the proxy.
    direct = {"no_grpc_proxy": f"localhost,{HOST}"}
    return folders | direct | {"FLINK_HOME": str(home), "FLINK_LIB_DIR": str(_libraries())}


def python_runtime_jars() -> list[Path]:
    """What a job must bring to a cluster that has no Python runtime on its class path, in this order."""
    return [_libraries() / _PATCH, _python_jar()]


def _libraries() -> Path:
    """A stand-in for Flink's lib/: links to its jars, and the patch that keeps Python workers on loopback."""
    jars = sorted(flink_home().glob("lib/*.jar"))
    folder = user_cache().absolute() / "flink" / hashlib.sha256(repr(jars).encode()).hexdigest()[:16]
    patch = folder / _PATCH
    with locked(folder, ignore):
        if not patch.exists():
            for jar in jars:
                (folder / jar.name).unlink(missing_ok=True)
                (folder / jar.name).symlink_to(jar)
            write_patch(_python_jar(), patch.with_suffix(".draft"))
            patch.with_suffix(".draft").replace(patch)
    return folder


def _python_jar() -> Path:
    return next(flink_home().glob("opt/flink-python*.jar"))


def flink_conf_dir(settings: Settings) -> Path:
    """The FLINK_CONF_DIR with which `flink run` submits to this home's stack."""
    return StackLayout(settings).conf("flink")


def configure(layout: StackLayout, plan: StackPlan) -> None:
    hosts = ["jobmanager.rpc.address", "rest.address", "taskmanager.host"]
    hosts += ["jobmanager.bind-host", "rest.bind-address", "taskmanager.bind-host"]
    local = {
        "env.log.dir": str(layout.settings.logs),
        "jobmanager.rpc.port": plan.ports["rpc"],
        "rest.port": plan.ports["rest"],
        "python.executable": layout.settings.python or sys.executable,
    }
    if (settings := layout.settings).checkpoints.startswith("s3://") and settings.s3_endpoint:
        local |= {"s3.endpoint": settings.s3_endpoint, "s3.path.style.access": True}
    write_config(flink_conf_dir(layout.settings), local | dict.fromkeys(hosts, HOST))


def write_config(folder: Path, additions: dict[str, Any], kafka: bool = True) -> None:
    """Write the folder that a cluster and `flink run` read their settings from."""
    config = _shared_config() | {
        "env.java.opts.all": _java_options(),
        # Flink's scripts append this setting to their class path as it is. No YARN is involved.
        "env.yarn.conf.dir": os.pathsep.join(map(str, connector_jars())) if kafka else str(folder),
        "python.executable": sys.executable,
        "python.client.executable": sys.executable,
    }
    write_file(folder / "config.yaml", yaml.safe_dump(config | additions, width=sys.maxsize))
    write_file(folder / "log4j-cli.properties", Path(__file__).with_name("flink-log4j.properties").read_text())


def launch_jobmanager(layout: StackLayout) -> Launch:
    options = [
        f"-Xmx{_megabytes('jobmanager', 'heap.size')}m",
        f"-XX:MaxMetaspaceSize={_megabytes('jobmanager', 'jvm-metaspace.size')}m",
        # No record passes through it, so the optimising compiler would only take time from the jobs.
        "-XX:TieredStopAtLevel=1",
        "-XX:ReservedCodeCacheSize=128m",
        "-XX:+UseSerialGC",
    ]
    return _launch(layout, options, "entrypoint.StandaloneSessionClusterEntrypoint", [])


def launch_taskmanager(layout: StackLayout, name: str) -> Launch:
    direct = _megabytes("taskmanager", "framework.off-heap.size", "task.off-heap.size", "network.max")
    options = [
        "-Xms512m",
        f"-Xmx{_megabytes('taskmanager', 'framework.heap.size', 'task.heap.size')}m",
        f"-XX:MaxDirectMemorySize={direct}m",
        f"-XX:MaxMetaspaceSize={_megabytes('taskmanager', 'jvm-metaspace.size')}m",
        "-XX:+UseParallelGC",
    ]
    # Only by this timeout does a TaskManager learn that the JobManager has died, and look for the next one.
    overrides = [f"{_ID_OPTION}{name}-{secrets.token_hex(4)}", "-Dheartbeat.timeout=12s"]
    # Flink ends a TaskManager whose state it doubts, and counts on being started again. PyFlink gives it cause now and
    # then, by a race when it cancels a task.
    return dataclasses.replace(_launch(layout, options, "taskexecutor.TaskManagerRunner", overrides), supervised=True)


def _launch(layout: StackLayout, options: list[str], main_class: str, overrides: list[str]) -> Launch:
    """Flink's own scripts would start three more JVMs first, only to read the settings."""
    conf = flink_conf_dir(layout.settings)
    libraries = sorted(_libraries().glob("*.jar"), key=lambda jar: (jar.name.startswith("flink-dist"), jar.name))
    arguments = [
        *_java_options().split(),
        "-Djava.security.manager=allow",
        f"-Dlog4j.configurationFile={conf / 'log4j-cli.properties'}",
        *options,
        f"org.apache.flink.runtime.{main_class}",
        *("--configDir", str(conf), *overrides),
    ]
    # With Python's runtime on the class path, every job shares one loaded and compiled copy of it.
    class_path = [*libraries, *connector_jars(), _python_jar()]
    return Launch(class_path, arguments, flink_environment() | {"FLINK_CONF_DIR": str(conf)} | _s3_plugin(layout))


def _s3_plugin(layout: StackLayout) -> dict[str, str]:
    """Flink's file system for S3 is downloaded only for a home whose checkpoints lie there."""
    if not layout.settings.checkpoints.startswith("s3://"):
        return {}
    (jar,), plugins = fetch(locked_jars("s3")), flink_conf_dir(layout.settings) / "plugins"
    (link := plugins / "s3" / "flink-s3.jar").parent.mkdir(parents=True, exist_ok=True)
    if link.resolve() != jar.resolve():
        link.unlink(missing_ok=True)
        link.symlink_to(jar)
    login = {"AWS_ACCESS_KEY_ID": layout.settings.s3_key_id, "AWS_SECRET_ACCESS_KEY": layout.settings.s3_secret}
    return {"FLINK_PLUGINS_DIR": str(plugins)} | (login if layout.settings.s3_key_id else {})


def _java_options() -> str:
    return yaml.safe_load((flink_home() / "conf" / "config.yaml").read_text())["env"]["java"]["opts"]["all"]


def _shared_config() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_name("flink.yaml").read_text())


def _megabytes(role: str, *parts: str) -> int:
    config = _shared_config()
    return sum(int(config[f"{role}.memory.{part}"].removesuffix("m")) for part in parts)


def taskmanager_id(process: psutil.Process | None) -> str | None:
    """The name under which this process registers. Each start has a new one."""
    try:
        words = process.cmdline() if process else []
    except psutil.Error:
        return None
    return next((word.removeprefix(_ID_OPTION) for word in words if word.startswith(_ID_OPTION)), None)


def registered_taskmanagers(plan: StackPlan) -> dict[str, str] | None:
    """The address of each TaskManager by its id, or None if the JobManager does not answer."""
    connection = http.client.HTTPConnection(HOST, plan.ports["rest"], timeout=PROBE_SECONDS)
    try:
        connection.request("GET", "/taskmanagers")
        return {one["id"]: f"{HOST}:{one['dataPort']}" for one in json.load(connection.getresponse())["taskmanagers"]}
    except (OSError, http.client.HTTPException, ValueError, KeyError):
        return None
    finally:
        connection.close()
