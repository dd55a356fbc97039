"""Submit, watch and stop jobs on the cluster."""

import contextlib
import hashlib
import json
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mediastorm.adapters.flink import Flink, FlinkJob
from mediastorm.adapters.requirements import requirements
from mediastorm.adapters.stack.flink import python_runtime_jars
from mediastorm.adapters.stack.jars import connector_jar
from mediastorm.adapters.stack.local import LocalStack
from mediastorm.adapters.stack.locking import Report, ignore, locked
from mediastorm.dataflows.cargo import cargo_of, is_shipped
from mediastorm.dataflows.launcher import FAILED, run_dataflow
from mediastorm.dataflows.naming import JOB_ID_LINE, local_path, parse_job_name, state_folder
from mediastorm.errors import ServiceError, UsageError
from mediastorm.limits import MAX_PARALLELISM
from mediastorm.settings import Settings

_START_SECONDS = 180


class Jobs:
    def __init__(self, settings: Settings, report: Report = ignore) -> None:
        if settings.embedded:
            raise UsageError(f"jobs run on a cluster, and {settings.path} names none; run `mediastorm up` first")
        self._settings, self._report = settings, report
        self.flink = Flink(settings.flink)

    def all(self) -> list[dict[str, Any]]:
        """Our jobs that have not ended."""
        found = [(job, parse_job_name(job.name)) for job in self.flink.jobs() if not job.ended]
        return [
            {"job": named[1], "name": named[0], "id": job.id, "state": job.state, "error": self._last_error(job)}
            for job, named in found
            if named
        ]

    def running(self, name: str, job: str | None = None) -> list[tuple[FlinkJob, str]]:
        """Each with its identity."""
        found = [(one, parse_job_name(one.name)) for one in self.flink.jobs() if not one.ended]
        return [(one, named[2]) for one, named in found if named and named[0] == name and job in (None, named[1])]

    def submit(
        self, job: str, name: str, identity: str, parallelism: int | None = None, module: str | None = None
    ) -> tuple[str, bool]:
        """Start a job unless it runs already. Returns its id, and whether it is new."""
        subtasks = self._settings.parallelism if parallelism is None else parallelism
        if not 1 <= subtasks <= MAX_PARALLELISM:
            raise UsageError(f"the parallelism is {subtasks}; give 1 to {MAX_PARALLELISM}")
        with locked(self._folder(name), self._report):
            for found, found_identity in self.running(name, job):
                if found_identity == identity and found.state != "CANCELLING":
                    return found.id, False
                self.flink.cancel(found.id)  # it served an earlier collection or topic of this name
            if is_shipped(self._settings):
                self._check_python_once(cargo_of(self._settings, job, name).extras)
            self._await_slots(job, subtasks)
            self._report(f"Submitting the {job} job of {name}")
            arguments = [f"--home={self._settings.home}", f"--subtasks={subtasks}", "--", name]
            start = self._starter(module or f"mediastorm.dataflows.{job}", arguments)
            note = self._folder(name) / f"{job}.json"
            saved = json.loads(note.read_text()) if note.exists() else {}
            id = None
            if saved.get("identity") == identity:
                try:
                    id = start(saved["savepoint"])
                except ServiceError as error:
                    if _is_there(saved["savepoint"]):
                        advice = f"to start without it, delete {note}"
                        raise ServiceError(
                            f"the {job} job could not resume from its savepoint: {error}; {advice}"
                        ) from None
                    self._report(f"The savepoint {saved['savepoint']} is gone; starting without it")
            id = id or start(None)
            note.unlink(missing_ok=True)
            return id, True

    def stop(self, job: str, name: str) -> str | None:
        """Stop a job, and return the savepoint that `submit` resumes from. None if it was not running."""
        savepoint = None
        with locked(self._folder(name), self._report):
            for found, identity in self.running(name, job):
                try:
                    savepoint = self.flink.stop(found.id, f"{state_folder(self._settings, name)}/{job}")
                except ServiceError as error:
                    raise ServiceError(f"{error}; try again once it runs, or cancel it with `stop --force`") from None
                note = {"identity": identity, "savepoint": savepoint}
                (self._folder(name) / f"{job}.json").write_text(json.dumps(note))
        return savepoint

    def cancel(self, name: str, job: str | None = None) -> bool:
        running = self.running(name, job)
        for found, _ in running:
            self.flink.cancel(found.id)
        return bool(running)

    def knows(self, name: str) -> bool:
        """Whether a job of this name runs, or was ever submitted from this home."""
        return self._folder(name).exists() or bool(self.running(name))

    def remove(self, name: str) -> None:
        """Cancel this name's jobs and delete their saved state, where that is a folder of this machine."""
        self.cancel(name)
        shutil.rmtree(self._folder(name), ignore_errors=True)
        if (state := state_folder(self._settings, name)).startswith("file:"):
            shutil.rmtree(local_path(state), ignore_errors=True)

    def require_taskmanager(self) -> None:
        if not self.flink.slots()[1]:
            raise ServiceError(f"Flink at {self.flink.address} has no TaskManager; `mediastorm up` starts a local one")

    def check_python(self, extras: Sequence[str] = ()) -> None:
        """Run a short job on the TaskManagers, and raise if their Python could not run ours."""
        self._await_slots("check", 1)
        self._report("Checking the TaskManagers' Python")
        subtasks = min(len(self.flink.taskmanagers()), self.flink.slots()[0], MAX_PARALLELISM)
        arguments = [str(self._settings.home), str(max(subtasks, 1)), *extras]
        try:
            run_dataflow(self._settings, "mediastorm.dataflows.check", arguments, self._remote_config())
        except ServiceError as error:
            python, why = self._settings.python or sys.executable, str(error).removeprefix(FAILED)
            raise ServiceError(
                f"the TaskManagers cannot run jobs with {python}: {why}. The setting `python` in "
                f"{self._settings.path} names their interpreter, which needs apache-flink=={self.flink.version()}"
            ) from None

    def _check_python_once(self, extras: Sequence[str]) -> None:
        settings = self._settings
        facts = settings.python or sys.executable, settings.checkpoints, sys.version, requirements(), extras
        digest = hashlib.sha256(repr((facts, self.flink.taskmanagers())).encode()).hexdigest()
        passed = settings.home / "jobs" / "python.checked"
        known = passed.read_text().split() if passed.exists() else []
        if digest not in known:
            self.check_python(extras)
            passed.write_text("\n".join([*known[-15:], digest]))

    def _folder(self, name: str) -> Path:
        return self._settings.home / "jobs" / name

    def _last_error(self, job: FlinkJob) -> str | None:
        return None if job.all_tasks_run else next((why for _, why in self.flink.failures(job.id)), None)

    def _await_slots(self, job: str, subtasks: int) -> None:
        self.require_taskmanager()
        deadline = time.monotonic() + 5  # a job that has just ended gives its slots back in a moment
        while (slots := self.flink.slots())[0] < subtasks:
            if time.monotonic() > deadline:
                raise ServiceError(
                    f"the {job} job needs {subtasks} slots, and {slots[0]} of Flink's {slots[1]} are free; "
                    "`mediastorm stop` another job, lower the parallelism, or add a TaskManager"
                )
            time.sleep(0.1)

    def _remote_config(self) -> dict[str, object]:
        host, port = self._settings.flink.rsplit(":", 1)
        config: dict[str, object] = {"execution.target": "remote", "rest.address": host, "rest.port": int(port)}
        if not LocalStack(self._settings).exists:  # ours has these on its class path
            jars = [connector_jar(self._report), *python_runtime_jars()]
            config["pipeline.jars"] = [jar.as_uri() for jar in jars]
        return config

    def _starter(self, module: str, arguments: list[str]) -> Callable[[str | None], str]:
        config = self._remote_config()

        def start(savepoint: str | None) -> str:
            # A claimed savepoint is deleted by Flink once a checkpoint has replaced it.
            resume = {"execution.state-recovery.path": savepoint, "execution.state-recovery.claim-mode": "CLAIM"}
            printed = run_dataflow(self._settings, module, arguments, config | (resume if savepoint else {}))
            id = printed.rsplit(JOB_ID_LINE, 1)[1].split()[0]
            self._await_running(id)
            return id

        return start

    def _await_running(self, id: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ((job := self.flink.job(id)) and job.all_tasks_run):
            failures = self.flink.failures(id) if job and job.state != "INITIALIZING" else []
            if (job and job.ended) or len(failures) > 1 or time.monotonic() > deadline:
                with contextlib.suppress(ServiceError):
                    self.flink.cancel(id)
                why = failures[0][1] if failures else f"it is {job.state if job else 'gone'}"
                raise ServiceError(f"the job did not start: {why}; `mediastorm logs taskmanager` shows more")
            time.sleep(0.1)


def _is_there(savepoint: str) -> bool:
    """Only a folder of this machine can be known to be gone."""
    return not savepoint.startswith("file:") or (local_path(savepoint) / "_metadata").exists()
