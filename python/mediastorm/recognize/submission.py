"""Wake a `recognize` job, read its meters, and restart it with another parallelism."""

import contextlib
import dataclasses
import re
import time

from kafka import TopicPartition

from mediastorm.errors import ServiceError
from mediastorm.io.kafka.client import Sender, consumer, explained, topic_name
from mediastorm.progress import Report, ignore
from mediastorm.recognize.algorithm.control import Reading
from mediastorm.recognize.pipeline.intake import WAKE, done_in
from mediastorm.recognize.pipeline.template import Template
from mediastorm.recognize.setups import Setup, load_setup, save_setup
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.recovery import JobRecord, Recovery
from mediastorm.runtime.registry import JOBS
from mediastorm.settings import Settings
from mediastorm.stack.locking import locked

JOB = "recognize"

_WAKE_SECONDS = 180
_STAGE_IN_VERTEX = re.compile(r"STAGE ([a-z0-9_-]+)")


class RecognizeJob(Jobs):
    def __init__(self, settings: Settings, name: str, report: Report = ignore) -> None:
        super().__init__(settings, report)
        self.name = name

    def find(self) -> str | None:
        return next((job.id for job, _ in self.running(self.name, JOB)), None)

    def rescale(self, id: str, parallelism: dict[str, int]) -> None:
        """Each worker is built knowing how many the next stages have, so a new job takes over from a savepoint."""
        settings, name = self._settings, self.name
        with locked(self._folder(name), self._report):  # so that a user's `stop` comes before or after, not between
            if self.find() != id:
                return None
            before = load_setup(settings, name)
            after = dataclasses.replace(before, workers=parallelism)
            save_setup(settings, name, after)
            recovery = Recovery(settings, JOB, name)
            recovery.write(JobRecord(running=True))  # the old job's end is not the user's wish
            try:
                new = self._start(recovery)
                return self.wake(new, after)
            except ServiceError as error:
                save_setup(settings, name, before)
                failure = error
        self.launch(JOBS[JOB], name, None)
        raise failure

    def read(self, id: str, template: Template) -> Reading:
        self.flink.refresh_metrics()
        timers = {f"micros_{name}": stage.host for name, stage in template.stages.items()}
        counts = self.flink.counters(id, ["read", "processed", "dropped", "refused", *timers])
        busy, waits = dict.fromkeys(template.limits, 0.0), {}
        for timer, host in timers.items():
            busy[host] += counts.get(timer, 0) / 1e6
        for vertex in self.flink.request("GET", f"/jobs/{id}")["vertices"]:
            if stage := _STAGE_IN_VERTEX.search(vertex["name"]):
                path = f"/jobs/{id}/vertices/{vertex['id']}/subtasks/metrics?get=backPressuredTimeMsPerSecond&agg=max"
                waits[stage[1]] = sum(metric["max"] for metric in self.flink.request("GET", path)) / 1000
        pressure = {
            name: max(
                (waits.get(template.stages[source].host, 0) for source in template.stages[name].inputs), default=0
            )
            for name in busy
        }
        offered = counts.get("read", 0) - counts.get("refused", 0)
        return Reading(time.monotonic(), offered, counts.get("processed", 0), counts.get("dropped", 0), busy, pressure)

    def wake(self, id: str, setup: Setup) -> None:
        """Send a probe through every worker, and wait until as many packets have come out."""
        settings, place = self._settings, TopicPartition(topic_name(self.name, "acks"), 0)
        self._report("Starting its workers")
        left, deadline = max(setup.parallelism.values()), time.monotonic() + _WAKE_SECONDS
        with explained(settings), contextlib.closing(consumer(settings)) as reader:
            reader.assign([place])
            reader.seek(place, reader.end_offsets([place])[place])
            with Sender(settings) as sender:
                sender.send(place.topic, WAKE, partition=0)
                sender.flush()
            while left > 0:
                left -= sum(done_in(message.value) is not None for message in reader.poll(500).get(place, ()))
                if (failures := self.flink.failures(id)) or time.monotonic() > deadline:
                    self.flink.cancel(id)
                    why = failures[-1][1] if failures else f"they took more than {_WAKE_SECONDS} s"
                    raise ServiceError(f"the job's workers did not start: {why}; the logs are in {settings.logs}")
