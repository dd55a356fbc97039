"""Wait until what was sent to Kafka is searchable."""

import time

from mediastorm.api.jobs import Jobs
from mediastorm.api.progress import Progress
from mediastorm.errors import MediastormError, ServiceError
from mediastorm.index.refusals import LOST, message_place, read_refusals
from mediastorm.index.stored import StoredCollection
from mediastorm.settings import Settings

_STALL_SECONDS = 120


class JobWatch:
    """Keeps the index job running while a write waits for it."""

    def __init__(self, settings: Settings, stored: StoredCollection, epoch: int, progress: Progress) -> None:
        self._stored, self._epoch, self._progress = stored, epoch, progress
        self._jobs = Jobs(settings, lambda message: progress(message, None))
        self._submit()

    def until_searchable(self, sent: dict[int, list[int]]) -> None:
        """`sent` has the first and last offset of each partition."""
        try:
            self._wait(sent)
        except ServiceError as error:
            raise ServiceError(f"{error}. The records are safe in Kafka, but not all are searchable yet") from error
        for partition, (first, last) in sent.items():
            places = (message_place(self._epoch, partition, offset) for offset in (first, 2**63 - 1))
            for refusal in read_refusals(self._stored, *places):
                if refusal.reason.startswith(LOST) and int(refusal.source.split()[-3]) <= last:
                    raise MediastormError(f"{refusal.source}: {refusal.reason}")

    def _submit(self) -> None:
        self._id = self._jobs.submit("index", self._stored.name, f"{self._stored.uid}.{self._epoch}")[0]

    def _wait(self, sent: dict[int, list[int]]) -> None:
        total = sum(last - first + 1 for first, last in sent.values())
        advanced = checked = time.time()
        before = None
        while True:
            manifest = self._stored.manifest()
            if manifest.topic_epoch != self._epoch:
                raise MediastormError(f"the records topic of {self._stored.name} was deleted; run the same `add` again")
            through = manifest.through(self._epoch)
            behind = sum(max(0, last - max(first - 1, through.get(p, -1))) for p, (first, last) in sent.items())
            if not behind:
                return
            self._progress("Indexing", 1 - behind / total)
            if through != before:
                before, advanced = through, time.time()
            if time.time() - max(checked, advanced) > 1:
                self._check_job(advanced)
                checked = time.time()
            time.sleep(0.03)

    def _check_job(self, advanced: float) -> None:
        job = self._jobs.flink.job(self._id)
        if not job or job.ended:
            self._submit()
            return
        self._jobs.require_taskmanager()
        failures = [why for when, why in self._jobs.flink.failures(self._id) if when > advanced]
        if len(failures) > 3 or time.time() - advanced > _STALL_SECONDS:
            raise ServiceError(f"the index job gets nowhere: {failures[0] if failures else f'it is {job.state}'}")
