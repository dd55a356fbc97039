"""The local Flink cluster, run from the Flink inside the apache-flink package."""

import importlib.util
import json
import secrets
import sys
from pathlib import Path
from typing import Any

import psutil
import yaml

from mediastorm.adapters.stack.jars import connector_jar
from mediastorm.adapters.stack.layout import HOST, Layout, Plan, write_file
from mediastorm.adapters.stack.processes import Launch
from mediastorm.errors import ServiceError
from mediastorm.settings import Settings

_ID_OPTION = "-Dtaskmanager.resource-id="


def flink_home() -> Path:
    """The folder that holds Flink's bin/ and lib/."""
    spec = importlib.util.find_spec("pyflink")
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        if any(folder.glob("lib/flink-dist*.jar")):
            return folder
    raise ServiceError("Flink is missing from this Python environment; run `pip install --force-reinstall mediastorm`")


def flink_conf_dir(settings: Settings) -> Path:
    """The FLINK_CONF_DIR with which `flink run` submits to this home's stack."""
    return Layout(settings).conf("flink")


def configure(layout: Layout, plan: Plan) -> None:
    """Write the folder that the cluster and `flink run` read their settings from."""
    shipped = yaml.safe_load((flink_home() / "conf" / "config.yaml").read_text())
    config = _shared_config() | {
        "env.java.opts.all": shipped["env"]["java"]["opts"]["all"],
        "env.log.dir": str(layout.settings.logs),
        # The one setting that Flink's scripts append to the class path of `flink run` as it is. No YARN is involved.
        "env.yarn.conf.dir": str(connector_jar()),
        "jobmanager.rpc.port": plan.ports["rpc"],
        "rest.port": plan.ports["rest"],
        "python.executable": layout.settings.python or sys.executable,
        "python.client.executable": sys.executable,
    }
    hosts = "jobmanager.rpc.address jobmanager.bind-host rest.address rest.bind-address taskmanager.host"
    config |= dict.fromkeys([*hosts.split(), "taskmanager.bind-host"], HOST)
    folder = flink_conf_dir(layout.settings)
    write_file(folder / "config.yaml", yaml.safe_dump(config, width=sys.maxsize))
    write_file(folder / "log4j-cli.properties", Path(__file__).with_name("flink-log4j.properties").read_text())


def launch_jobmanager(layout: Layout) -> Launch:
    options = [
        f"-Xmx{_megabytes('jobmanager', 'heap.size')}m",
        f"-XX:MaxMetaspaceSize={_megabytes('jobmanager', 'jvm-metaspace.size')}m",
        # No record passes through it, so the optimising compiler would only take time from the jobs.
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
    ]
    return _launch(layout, options, "entrypoint.StandaloneSessionClusterEntrypoint", [])


def launch_taskmanager(layout: Layout, name: str) -> Launch:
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
    return _launch(layout, options, "taskexecutor.TaskManagerRunner", overrides)


def _launch(layout: Layout, options: list[str], main_class: str, overrides: list[str]) -> Launch:
    """Flink's own scripts would start three more JVMs first, only to read the settings."""
    home, conf = flink_home(), flink_conf_dir(layout.settings)
    libraries = sorted(home.glob("lib/*.jar"), key=lambda jar: (jar.name.startswith("flink-dist"), jar.name))
    arguments = [
        *yaml.safe_load((conf / "config.yaml").read_text())["env.java.opts.all"].split(),
        "-Djava.security.manager=allow",
        f"-Dlog4j.configurationFile={conf / 'log4j-cli.properties'}",
        *options,
        f"org.apache.flink.runtime.{main_class}",
        *("--configDir", str(conf), *overrides),
    ]
    environment = {f"FLINK_{name.upper()}_DIR": str(home / name) for name in ("bin", "lib", "opt", "plugins")}
    # With Python's runtime on the class path, every job shares one loaded and compiled copy of it.
    class_path = [*libraries, connector_jar(), *home.glob("opt/flink-python*.jar")]
    return Launch(class_path, arguments, environment | {"FLINK_HOME": str(home), "FLINK_CONF_DIR": str(conf)})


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


def registered_taskmanagers(plan: Plan) -> dict[str, str] | None:
    """The address of each TaskManager by its id, or None if the JobManager does not answer."""
    import http.client

    connection = http.client.HTTPConnection(HOST, plan.ports["rest"], timeout=2)
    try:
        connection.request("GET", "/taskmanagers")
        return {one["id"]: f"{HOST}:{one['dataPort']}" for one in json.load(connection.getresponse())["taskmanagers"]}
    except (OSError, http.client.HTTPException, ValueError, KeyError):
        return None
    finally:
        connection.close()
