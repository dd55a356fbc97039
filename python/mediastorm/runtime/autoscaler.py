"""The process that rescales a home's jobs to their backlog. `submit` starts it, and it ends with the last of them."""

import sys
import time

from mediastorm.errors import MediastormError
from mediastorm.io.kafka.client import Topics
from mediastorm.runtime.detached import log_decision, run_alone
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.naming import autoscaler_log
from mediastorm.runtime.recovery import Recovery
from mediastorm.runtime.registry import JOBS
from mediastorm.runtime.scaling import Progress, Scaler
from mediastorm.settings import Settings

_GIVE_UP_SECONDS = 300  # without an answer


class Autoscaler:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._jobs = settings, Jobs(settings)
        self._scalers: dict[tuple[str, str, str], tuple[Scaler, str]] = {}  # by job, name and identity: with its group

    def run(self) -> None:
        answered = time.monotonic()
        while time.monotonic() - answered < _GIVE_UP_SECONDS:
            try:
                if not (followed := self._followed()):
                    return
                for job, name in followed:
                    self._step(job, name)
                answered = time.monotonic()
            except MediastormError as error:
                print(error, flush=True)
            due = time.monotonic() + self._settings.rescale_seconds
            while time.monotonic() < due and self._followed() and self._jobs.flink.is_listening():
                time.sleep(1)
            if not self._jobs.flink.is_listening():  # `up` or `submit` starts another with the jobs
                return

    def _followed(self) -> list[tuple[str, str]]:
        records = ((one, one.read()) for one in Recovery.recorded(self._settings) if one.job in JOBS)
        return [(one.job, one.name) for one, record in records if record.follows_load]

    def _step(self, job: str, name: str) -> None:
        for running, identity in self._jobs.running(name, job):
            if (key := (job, name, identity)) not in self._scalers:
                group = JOBS[job].bind(self._settings, name).group
                self._scalers[key] = Scaler(self._settings.parallelism, JOBS[job].lowers), group
            scaler, group = self._scalers[key]
            with Topics(self._settings) as topics:
                done = topics.committed(group)
                now = Progress(time.monotonic(), sum(topics.next_offsets([*done]).values()), sum(done.values()))
            if not done or not running.all_tasks_run:
                continue
            subtasks = self._jobs.flink.parallelism(running.id)
            most = min(self._jobs.most_subtasks(), subtasks + self._jobs.flink.slots()[0])
            if change := scaler.see(now, subtasks, most):
                log_decision(autoscaler_log(self._settings), {"job": job, "name": name, **change._asdict()})
                self._jobs.follow(job, name, running.id, identity, change.parallelism)


if __name__ == "__main__":
    _settings = Settings.load(sys.argv[1])
    run_alone(autoscaler_log(_settings), Autoscaler(_settings).run)
