"""Start a service's JVM so that it outlives us, and find it and its children again."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from mediastorm.errors import ServiceError
from mediastorm.stack.java import java_environment
from mediastorm.stack.layout import StackLayout, write_file

LOG4J_OPTION = f"-Dlog4j.configuration={Path(__file__).with_name('log4j.properties').as_uri()}"
# A pid may have passed to a stranger. Only a process that carries this variable, naming its pid file, is ours.
_MARK = "MEDIASTORM_SERVICE"
_JVM_OPTIONS = ["-XX:+ExitOnOutOfMemoryError", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true"]
# Runs its arguments again when they fail after a good start, but not when someone has killed them.
_SUPERVISOR = [
    "/bin/sh",
    "-c",
    'while began=$(date +%s); "$@"; status=$?; case $status in 0|137|143) false;; esac '
    "&& [ $(($(date +%s) - began)) -ge 10 ]; do :; done; exit $status",
    "supervisor",
]


@dataclass(frozen=True)
class Launch:
    class_path: list[Path]
    arguments: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    supervised: bool = False


class ServiceProcess:
    """A JVM in a session of its own, which its children stay in even as orphans."""

    def __init__(self, layout: StackLayout, name: str) -> None:
        self.name = name
        self.log = layout.log(name)
        self.output = self.log.with_suffix(".out")
        self._tmp = layout.tmp(name)
        self._pid_file = layout.root / "pids" / name

    @classmethod
    def recorded(cls, layout: StackLayout) -> list["ServiceProcess"]:
        return [cls(layout, file.name) for file in sorted(layout.root.glob("pids/*")) if not file.suffix]

    def find(self) -> psutil.Process | None:
        pid = self._recorded_pid()
        leader = self._ours(pid) if pid else None
        with contextlib.suppress(psutil.Error):
            if leader and leader.cmdline()[:2] == _SUPERVISOR[:2]:
                return next((child for child in leader.children() if child.name() == "java"), leader)
        return leader

    def start(self, launch: Launch) -> subprocess.Popen[bytes]:
        self.stop()
        self._tmp.mkdir(parents=True, exist_ok=True)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        java = java_environment()
        options = [*_JVM_OPTIONS, f"-Djava.io.tmpdir={self._tmp}", "-Dlog.to=file", f"-Dlog.file={self.log}"]
        class_path = os.pathsep.join(map(str, launch.class_path))
        with self.output.open("wb") as output:
            process = subprocess.Popen(
                [*_SUPERVISOR * launch.supervised, f"{java['JAVA_HOME']}/bin/java", *options, *launch.arguments],
                env=os.environ | java | launch.environment | {"CLASSPATH": class_path, _MARK: str(self._pid_file)},
                cwd=self._tmp,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            write_file(self._pid_file, str(process.pid))
        except BaseException:
            process.kill()
            raise
        finally:
            # Without this, a service that dies before its caller would linger as a zombie.
            threading.Thread(target=process.wait, daemon=True).start()
        return process

    def paused(self) -> list[psutil.Process]:
        """The JVM and those of its workers that a signal has stopped."""
        found = []
        for member in self._members():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [member] if member.status() == psutil.STATUS_STOPPED else []
        return found

    def wake(self) -> bool:
        """Returns whether anything was paused."""
        for member in (paused := self.paused()):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.resume()
        return bool(paused)

    def stop(self, grace_seconds: float = 0) -> None:
        """Give the JVM this long to end by itself, then kill it and all that it started."""
        if grace_seconds and (leader := self.find()):
            with contextlib.suppress(psutil.NoSuchProcess):
                leader.terminate()
                leader.resume()
            _wait_for_end([leader], grace_seconds)
        while members := self._members():
            for member in members:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            if not _wait_for_end(members, 30):
                raise ServiceError(f"{self.name} (pid {members[0].pid}) does not end when killed; check its disk")
        self._pid_file.unlink(missing_ok=True)
        shutil.rmtree(self._tmp, ignore_errors=True)

    def _recorded_pid(self) -> int | None:
        try:
            return int(self._pid_file.read_text())
        except (FileNotFoundError, ValueError):
            return None

    def _members(self) -> list[psutil.Process]:
        session, members = self._recorded_pid(), []
        for pid in psutil.pids() if session else ():
            with contextlib.suppress(OSError):
                if os.getsid(pid) == session and (member := self._ours(pid)):
                    members.append(member)
        return members

    def _ours(self, pid: int) -> psutil.Process | None:
        try:
            process = psutil.Process(pid)
            return process if process.environ().get(_MARK) == str(self._pid_file) and _runs(process) else None
        except (psutil.Error, OSError):
            return None


def _runs(process: psutil.Process) -> bool:
    try:
        # A JVM shows as a zombie while its other threads still hold its ports and file locks.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


def _wait_for_end(processes: list[psutil.Process], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while any(map(_runs, processes)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
