"""Run a dataflow's `main` in a child process, so that the caller loads no PyFlink and keeps no JVM."""

import contextlib
import importlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mediastorm.errors import ServiceError
from mediastorm.io.kafka.security import without_secrets
from mediastorm.runtime.naming import SUBMITTING
from mediastorm.runtime.rest import innermost_error
from mediastorm.settings import Settings
from mediastorm.stack.flink import flink_environment, write_config
from mediastorm.stack.java import java_environment

FAILED = "Flink could not run the job: "


def run_dataflow(
    settings: Settings,
    module: str,
    arguments: Sequence[str],
    config: Mapping[str, object],
    meanwhile: Callable[[], object] = lambda: None,
) -> str:
    """Wait for it to end and return what it printed. `config` is Flink's; without a target, Flink runs locally."""
    settings.logs.mkdir(parents=True, exist_ok=True)
    remote = "execution.target" in config
    with tempfile.TemporaryDirectory(prefix="mediastorm-flink-") as scratch:
        write_config(Path(scratch), {"io.tmp.dirs": scratch, **config}, kafka=remote)
        variables = {
            "FLINK_CONF_DIR": scratch,
            "FLINK_LOG_DIR": str(settings.logs),
            "TMPDIR": scratch,
            # A JVM that only builds a graph is over before an optimising compiler would pay.
            "JVM_ARGS": f"-Djava.io.tmpdir={scratch} -XX:+UseSerialGC -XX:TieredStopAtLevel=1",
            "_python_worker_execution_mode": "process",
            SUBMITTING: "1" if remote else "",
        }
        output = Path(scratch, "output")
        with output.open("wb") as file:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, module, *arguments],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=subprocess.STDOUT,
                env=os.environ | java_environment() | flink_environment() | variables,
                start_new_session=True,
            )
        with child:
            try:
                while not _has_ended(child):
                    meanwhile()
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)  # its JVM and that one's workers
        printed = without_secrets(settings, output.read_text(errors="replace"))
    if child.returncode:
        log = settings.logs / "last-failed-dataflow.log"
        log.write_text(printed)
        raise ServiceError(f"{FAILED}{innermost_error(printed)} (the whole trace is in {log})")
    return printed


def _has_ended(child: subprocess.Popen) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(0.1)
    return child.returncode is not None


def _end_with_parent() -> None:
    while os.read(0, 1):  # the pipe closes however the parent ends
        pass
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    importlib.import_module(sys.argv.pop(1)).main()
