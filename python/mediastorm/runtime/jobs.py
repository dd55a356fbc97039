"""Submit, watch and stop jobs on the cluster."""

import contextlib
import dataclasses
import hashlib
import shutil
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from mediastorm.errors import ServiceError, UsageError
from mediastorm.io.waiting import wait_until
from mediastorm.limits import MAX_PARALLELISM
from mediastorm.progress import Report, ignore
from mediastorm.runtime.contract import Job
from mediastorm.runtime.detached import start_detached
from mediastorm.runtime.flink.launcher import FAILED, run_dataflow
from mediastorm.runtime.job_files import is_shipped, job_files_of
from mediastorm.runtime.naming import JOB_ID_LINE, autoscaler_log, local_path, parse_job_name, state_folder
from mediastorm.runtime.recovery import JobRecord, Recovery
from mediastorm.runtime.registry import JOBS
from mediastorm.runtime.requirements import requirements
from mediastorm.runtime.rest import UNREADABLE, Flink, FlinkJob
from mediastorm.settings import Settings
from mediastorm.stack.flink import python_runtime_jars
from mediastorm.stack.jars import connector_jars
from mediastorm.stack.local import LocalStack
from mediastorm.stack.locking import locked

_START_SECONDS = 180
_CAUSE_SECONDS = 10  # for Flink to have the result of a job that has failed
_NO_SLOTS = "NoResourceAvailableException"
# A job that has just ended gives its slots back in a moment, and one whose JobManager was lost after two timeouts.
_SLOT_SECONDS, _LOST_SLOT_SECONDS = 5, 30


class Jobs:
    def __init__(self, settings: Settings, report: Report = ignore) -> None:
        if settings.embedded:
            raise UsageError(f"jobs run on a cluster, and {settings.path} names none; run `mediastorm up` first")
        self._settings, self._report = settings, report
        self.flink = Flink(settings.flink)
        # Another cluster may start TaskManagers on demand, so only Flink can tell whether a job will get its slots.
        self._local = LocalStack(settings).exists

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

    def wanted(self, but: Collection[str] = ()) -> list[tuple[str, str]]:
        """(job, name) of those that were started from this home and not stopped, leaving out some by Flink's id."""
        records = ((one, one.read()) for one in Recovery.recorded(self._settings))
        return [(one.job, one.name) for one, record in records if record.running and record.id not in but]

    def lost(self) -> list[tuple[str, str]]:
        """Those that should run and do not."""
        seen = self.flink.jobs()
        alive = {(named[1], named[0]) for job in seen if not job.ended and (named := parse_job_name(job.name))}
        return [one for one in self.wanted(but={job.id for job in seen if job.stopped}) if one not in alive]

    def note_stopped(self) -> None:
        """Record which jobs the user has ended with Flink's own tools, before Flink forgets them."""
        stopped = {job.id for job in self.flink.jobs() if job.stopped}
        for recovery in Recovery.recorded(self._settings):
            if recovery.read().id in stopped:
                with locked(self._folder(recovery.name), self._report):
                    if (record := recovery.read()).id in stopped:
                        recovery.write(dataclasses.replace(record, running=False, id=None))

    def launch(self, job: Job, name: str, parallelism: int | None, **options: Any) -> tuple[str, bool]:
        """`submit`, with the job's own steps before and after it."""
        job.check_parallelism(parallelism)
        for option in sorted(options.keys() - {one.name for one in job.options}):
            for other in JOBS.values():
                if option in (one.name for one in other.options):
                    raise UsageError(f"{option} applies to the {other.name} job, not to {job.name}; leave it out")
            raise UsageError(f"the {job.name} job has no option {option}; leave it out")
        slots = job.prepare(self._settings, name, parallelism, **options)
        id, new = self.submit(job.name, name, job.bind(self._settings, name).identity, slots)
        job.submitted(self._settings, name, id, new, self._report)
        return id, new

    def submit(
        self, job: str, name: str, identity: str, parallelism: int | None = None, module: str | None = None
    ) -> tuple[str, bool]:
        """Start a job from its latest saved state, or rescale it. Returns its id, and whether it is new.

        If the job sets its own parallelism, `parallelism` is the slots that it takes. `module` is the program of a job
        that is not registered.
        """
        recovery = Recovery(self._settings, job, name)
        with locked(self._folder(name), self._report):
            fixed = bool(parallelism) or ((record := recovery.read()).running and record.fixed)
            started = self._submit(recovery, identity, parallelism, module, fixed)
            if recovery.read().follows_load and self.most_subtasks() >= 2 * self._settings.parallelism:
                start_detached(self._settings, autoscaler_log(self._settings), "mediastorm.runtime.autoscaler")
            return started

    def follow(self, job: str, name: str, id: str, identity: str, parallelism: int) -> None:
        """Rescale a job to its load, unless the user has stopped it or chosen its parallelism meanwhile."""
        recovery = Recovery(self._settings, job, name)
        with locked(self._folder(name), self._report):
            if (record := recovery.read()).follows_load and record.id == id:
                self._submit(recovery, identity, parallelism, None, False)

    def most_subtasks(self) -> int:
        return self._settings.max_parallelism or min(self.flink.cores(), self._settings.partitions)

    def _submit(
        self, recovery: Recovery, identity: str, parallelism: int | None, module: str | None, fixed: bool
    ) -> tuple[str, bool]:
        job, name, record = recovery.job, recovery.name, recovery.read()
        declared = Job() if module else JOBS[job]
        subtasks = parallelism or (record.running and record.parallelism) or self._settings.parallelism
        for found, found_identity in self.running(name, job):
            if found_identity != identity or found.state == "CANCELLING":
                # It served an earlier collection or topic of this name, and its end is not the user's wish.
                recovery.write(dataclasses.replace(record, id=None))
                self.flink.cancel(found.id)
                continue
            if not parallelism or declared.own_parallelism:
                return found.id, False
            self._await_slots(job, subtasks, held=(now := self.flink.parallelism(found.id)))
            if parallelism == now or self._rescale_in_place(found.id, now, parallelism):
                recovery.write(dataclasses.replace(record, parallelism=parallelism, fixed=fixed))
                return found.id, parallelism != now
            savepoint = self._stop(recovery, found.id, identity)
            recovery.write(JobRecord(True, None, now, savepoint, identity, record.fixed))
        if is_shipped(self._settings):
            self._check_python_once(job_files_of(self._settings, declared, name).extras)
        self._await_slots(job, subtasks, seconds=_LOST_SLOT_SECONDS if record.running else _SLOT_SECONDS)
        self._report(f"Submitting the {job} job of {name}")
        id = self._resume(recovery, identity, None if declared.own_parallelism else subtasks, module)
        recovery.write(dataclasses.replace(recovery.read(), fixed=fixed))
        return id, True

    def _rescale_in_place(self, id: str, now: int, subtasks: int) -> bool:
        """At its next checkpoint. With one subtask, Flink cannot tell which of its operators must stay serial."""

        def is_done() -> bool:
            return bool((job := self.flink.job(id)) and job.all_tasks_run and self.flink.parallelism(id) == subtasks)

        if min(now, subtasks) < 2 or not self.flink.require_subtasks(id, subtasks):
            return False
        if not wait_until(is_done, _START_SECONDS):
            self.flink.require_subtasks(id, now)
            raise ServiceError(f"Flink did not give job {id} {subtasks} subtasks; check that it has the free slots")
        return True

    def stop(self, job: str, name: str) -> str | None:
        """Stop a job, and return the savepoint that `submit` resumes from. None if it was not running."""
        recovery, savepoint = Recovery(self._settings, job, name), None
        with locked(self._folder(name), self._report):
            for found, identity in self.running(name, job):
                savepoint = self._stop(recovery, found.id, identity)
                recovery.write(JobRecord(savepoint=savepoint, identity=identity))
            if (record := recovery.read()).running:
                recovery.write(dataclasses.replace(record, running=False))
        return savepoint

    def cancel(self, name: str, job: str | None = None) -> bool:
        """End this job, or all of the name's, and discard the saved state. Returns whether any was running."""
        with locked(self._folder(name), self._report):
            running = self.running(name, job)
            known = {one.job for one in Recovery.recorded(self._settings) if one.name == name}
            recoveries = [Recovery(self._settings, one, name) for one in ([job] if job else known)]
            for recovery in recoveries:
                recovery.write(JobRecord())
            for found, _ in running:
                self.flink.cancel(found.id)
            for recovery in recoveries:
                recovery.prune()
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
        if self._local and not self.flink.slots()[1]:
            raise ServiceError(f"Flink at {self.flink.address} has no TaskManager; `mediastorm up` starts a local one")

    def check_python(self, extras: Sequence[str] = ()) -> None:
        """Run a short job on the TaskManagers, and raise if their Python could not run ours."""
        self._await_slots("check", 1)
        self._report("Checking the TaskManagers' Python")
        subtasks = min(len(self.flink.taskmanagers()), self.flink.slots()[0], MAX_PARALLELISM)
        arguments = [str(self._settings.home), str(max(subtasks, 1)), *extras]
        try:
            run_dataflow(self._settings, "mediastorm.runtime.flink.worker_check", arguments, self._remote_config())
        except ServiceError as error:
            python, why = self._settings.python or sys.executable, str(error).removeprefix(FAILED)
            if _NO_SLOTS in why:
                raise ServiceError(f"Flink found no free slot: {why}; stop a job, or add a TaskManager") from None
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

    def _await_slots(self, job: str, subtasks: int, held: int = 0, seconds: float = _SLOT_SECONDS) -> None:
        self.require_taskmanager()
        if self._local and not wait_until(lambda: self.flink.slots()[0] + held >= subtasks, seconds):
            free, slots = self.flink.slots()
            raise ServiceError(
                f"the {job} job needs {subtasks} slots, and {free + held} of Flink's {slots} are free; "
                "`mediastorm stop` another job, lower the parallelism, or add a TaskManager"
            )

    def _remote_config(self) -> dict[str, object]:
        host, port = self._settings.flink.rsplit(":", 1)
        config: dict[str, object] = {"execution.target": "remote", "rest.address": host, "rest.port": int(port)}
        if not self._local:  # ours has these on its class path
            jars = [*connector_jars(self._report), *python_runtime_jars()]
            config["pipeline.jars"] = [jar.as_uri() for jar in jars]
        return config

    def _stop(self, recovery: Recovery, id: str, identity: str) -> str:
        try:
            return self.flink.stop(id, recovery.folder(identity))
        except ServiceError as error:
            raise ServiceError(f"{error}; try again once it runs, or cancel it with `stop --force`") from None

    def _resume(self, recovery: Recovery, identity: str, subtasks: int | None, module: str | None) -> str:
        """Start from the newest saved state that can be read. No other failure may cost the job what it has learned."""
        job, name, folder = recovery.job, recovery.name, recovery.folder(identity)
        for point in recovery.restore_points(identity):
            try:
                id = self._start(recovery, subtasks, module, ["--resume", identity, point])
            except ServiceError as error:
                if UNREADABLE not in str(error) or not point.startswith("file:"):
                    advice = f"to start without it, run `mediastorm stop {job} {name} --force` first"
                    raise ServiceError(f"the {job} job could not resume from {point}: {error}; {advice}") from None
                self._report(f"The {job} job of {name} cannot read {point}, and goes on without it")
            else:
                recovery.prune(f"{folder}/{id}", point)
                return id
        id = self._start(recovery, subtasks, module)
        recovery.prune(f"{folder}/{id}")
        return id

    def _start(
        self, recovery: Recovery, subtasks: int | None = None, module: str | None = None, options: Sequence[str] = ()
    ) -> str:
        options = [*options, f"--subtasks={subtasks}"] if subtasks else options
        arguments = [f"--home={self._settings.home}", *options, "--", recovery.name]
        program, *named = [module] if module else ["mediastorm.runtime.flink.environment", recovery.job]
        printed = run_dataflow(self._settings, program, [*named, *arguments], self._remote_config())
        id = printed.rsplit(JOB_ID_LINE, 1)[1].split()[0]
        self._await_running(id)
        self.flink.require_subtasks(id)
        recovery.write(JobRecord(running=not module, id=id, parallelism=subtasks))
        return id

    def _await_running(self, id: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ((job := self.flink.job(id)) and job.all_tasks_run):
            failures = self.flink.failures(id) if job and job.state != "INITIALIZING" else []
            if (job and job.ended) or len(failures) > 1 or time.monotonic() > deadline:
                with contextlib.suppress(ServiceError):
                    self.flink.cancel(id)
                why = failures[0][1] if failures else f"it is {job.state if job else 'gone'}"
                if job and job.state == "FAILED" and not failures:
                    wait_until(lambda: self.flink.failure_cause(id), _CAUSE_SECONDS)
                    why = self.flink.failure_cause(id) or why
                if _NO_SLOTS in why or (not failures and job and job.state in ("CREATED", "RUNNING")):
                    why += "; {} of Flink's {} slots are free".format(*self.flink.slots())
                raise ServiceError(f"the job did not start: {why}; `mediastorm logs taskmanager` shows more")
            time.sleep(0.1)
