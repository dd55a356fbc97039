"""Wait until what was sent to Kafka is searchable."""

import time

from kafka import TopicPartition

from mediastorm.errors import MediastormError, ServiceError
from mediastorm.index.offsets.audit import audit
from mediastorm.index.offsets.inputs import InputTopic, input_topics
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.refusals import losses_between, refusals_between
from mediastorm.io.kafka.client import Sender
from mediastorm.io.kafka.log import Log
from mediastorm.progress import Progress
from mediastorm.records.answers import Refusal
from mediastorm.records.watermarks import Witnesses, thinned
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.registry import ingest_jobs
from mediastorm.settings import Settings

_STALL_SECONDS = 120


class JobWatch:
    """Keeps the jobs running while a write waits for them."""

    def __init__(self, settings: Settings, stored: StoredCollection, epoch: int, jobs: list[str], progress: Progress):
        self._settings, self._stored, self._epoch, self._progress = settings, stored, epoch, progress
        self._jobs = Jobs(settings, lambda message: progress(message, None))
        self._ids = {job: self._submit(job) for job in jobs}

    def until_searchable(self, sender: Sender, kind: str) -> list[Refusal]:
        """Wait for what went to this kind of topic. Returns what the jobs refused among its offsets."""
        topic = (read := InputTopic.own(self._stored.name, kind)).topic
        sent = {read.stamp_partition(number): span for (of, number), span in sender.sent.items() if of == topic}
        witnesses = {
            TopicPartition(*place): thinned(held) for place, held in sender.witnesses.items() if topic in place
        }
        try:
            with Log(self._settings) as log:
                self._wait(sent, log, witnesses)
        except ServiceError as error:
            raise ServiceError(
                f"{error}. Kafka has acknowledged what was sent, but not all is searchable yet"
            ) from error
        spans = [(self._stored, self._epoch, partition, first, last) for partition, (first, last) in sent.items()]
        if loss := next((loss for span in spans for loss in losses_between(*span)), None):
            raise MediastormError(f"{loss.source}: {loss.reason}")
        return [refusal for span in spans for refusal in refusals_between(*span)]

    def until_caught_up(self) -> None:
        """With all that the collection's topics hold now."""
        with Log(self._settings) as log:
            through, spans = self._stored.manifest().searchable(self._epoch), {}
            for read in input_topics(self._stored):
                for number, end in log.topics.offsets(read.topic, earliest=False).items():
                    partition = read.stamp_partition(number)
                    spans[partition] = [min(through.get(partition, -1) + 1, end), end - 1]
            self._wait(spans, log, {})

    def _submit(self, job: str) -> str:
        return self._jobs.submit(job, self._stored.name, f"{self._stored.uid}.{self._epoch}")[0]

    def _wait(self, sent: dict[int, list[int]], log: Log, witnesses: dict[TopicPartition, Witnesses]) -> None:
        total = sum(last - first + 1 for first, last in sent.values())
        advanced = checked = time.time()
        before = None
        while True:
            manifest = self._stored.manifest()
            if manifest.topic_epoch != self._epoch:
                raise MediastormError(
                    f"an input topic of {self._stored.name} was deleted or attached; run the same `add` again"
                )
            through = manifest.searchable(self._epoch)
            behind = sum(max(0, last - max(first - 1, through.get(p, -1))) for p, (first, last) in sent.items())
            if not behind:
                # The manifest may speak of other messages, which had these offsets before Kafka lost its tail.
                through = audit(self._stored, log).searchable(self._epoch)
                _require_kept(log, witnesses)
                if all(through.get(partition, -1) >= last for partition, (_, last) in sent.items()):
                    self._stored.outlast_leases()
                    return
            self._progress("Indexing", 1 - behind / total)
            if through != before:
                before, advanced = through, time.time()
            if time.time() - max(checked, advanced) > 1:
                _require_kept(log, witnesses)
                for job in self._ids:
                    self._check(job, advanced)
                if manifest.updates:  # they wait for earlier photos too
                    needed = (job.name for job in ingest_jobs(self._stored.spec.of_photos))
                    self._ids |= {job: self._submit(job) for job in needed if job not in self._ids}
                checked = time.time()
            time.sleep(0.03)

    def _check(self, job: str, advanced: float) -> None:
        found = self._jobs.flink.job(self._ids[job])
        if not found or found.ended:
            self._ids[job] = self._submit(job)
            return
        self._jobs.require_taskmanager()
        failures = [why for when, why in self._jobs.flink.failures(found.id) if when > advanced]
        if len(failures) > 3 or time.time() - advanced > _STALL_SECONDS:
            raise ServiceError(f"the {job} job gets nowhere: {failures[0] if failures else f'it is {found.state}'}")


def _require_kept(log: Log, witnesses: dict[TopicPartition, Witnesses]) -> None:
    for place, (offset, _) in log.divergences(witnesses).items():
        raise MediastormError(
            f"Kafka lost {place.topic} partition {place.partition} from offset {offset}, after it had acknowledged "
            "this write; run the same command again"
        )
