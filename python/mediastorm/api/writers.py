"""The three ways into a collection: in this process, through a local Flink, and through Kafka."""

import contextlib
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import orjson
import psutil

from mediastorm.api.inputs import Block
from mediastorm.api.progress import Progress
from mediastorm.errors import ServiceError
from mediastorm.index import phases
from mediastorm.index.manifest import Manifest
from mediastorm.index.merger import Merger
from mediastorm.index.refusals import Refused, file_place, put_refusals
from mediastorm.index.stored import StoredCollection
from mediastorm.index.sweep import sweep
from mediastorm.limits import MAX_RECORD_BYTES
from mediastorm.methods.hashing import hash_ids, shards_of
from mediastorm.methods.parsing import encode_message
from mediastorm.methods.records import Records, Refusal
from mediastorm.methods.spec import Spec
from mediastorm.methods.stamps import Stamp
from mediastorm.settings import Settings

_REFUSALS_SHOWN = 20


@dataclass
class AddReport:
    """read = indexed + refused + pending."""

    read: int = 0
    indexed: int = 0
    refused: int = 0
    pending: int = 0  # sent to Kafka and not waited for
    skipped: int = 0  # files that hold no records
    created: bool = False
    refusals: list[Refusal] = field(default_factory=list)  # the first few; `refused` lists all


class Write:
    """One `add` or `delete`."""

    def __init__(self, settings: Settings, stored: StoredCollection, merger: Merger, progress: Progress) -> None:
        self._settings, self._stored, self._merger, self._progress = settings, stored, merger, progress
        self.report = AddReport()

    def in_process(self, blocks: Iterable[Block]) -> None:
        epoch, now = self._new_epoch()
        for number, records in enumerate(self._accepted(blocks, epoch, "Indexing")):
            phases.write_block(self._stored, records, Stamp(epoch, now, 0, number))
            self.report.indexed += len(records)
            self._merger.settle()
        self._tidy()

    def through_local_flink(self, blocks: Iterable[Block]) -> None:
        from mediastorm.dataflows.launcher import run_dataflow

        stored, (epoch, now) = self._stored, self._new_epoch()
        with _spool(self._settings) as folder:
            messages = 0
            for records in self._accepted(blocks, epoch, "Reading"):
                for message in _messages(records, stored.spec):
                    Path(folder, str(messages)).write_bytes(message)
                    messages += 1

            def indexed() -> int:
                count = stored.manifest().through(epoch).get(0, -1) + 1
                self._progress("Indexing on a local Flink", count / messages)
                return count

            if messages:
                arguments = [str(self._settings.home), stored.name, folder, str(epoch), str(now)]
                run_dataflow(self._settings, "mediastorm.dataflows.index_files", arguments, {}, indexed)
                if indexed() != messages:
                    raise ServiceError(f"Flink ended after {indexed()} of {messages} blocks; run the same `add` again")
        stored.commit(lambda manifest: manifest.forget(epoch))
        self.report.indexed = self.report.read - self.report.refused
        self._tidy()

    def through_kafka(self, blocks: Iterable[Block], wait: bool) -> None:
        from mediastorm.adapters.kafka import Sender, Topics, topic_name
        from mediastorm.api.watch import JobWatch
        from mediastorm.index.feed import bind_topics

        settings, stored = self._settings, self._stored
        topic, refused_topic = topic_name(stored.name, "records"), topic_name(stored.name, "refused")
        with Topics(settings) as topics:
            epoch, partitions = bind_topics(settings, stored, topics), topics.describe(topic)[1]
        watch = JobWatch(settings, stored, epoch, self._progress) if wait else None
        with Sender(settings) as sender:

            def announce(refusals: list[Refusal]) -> None:
                sender.send_all(refused_topic, [orjson.dumps(refusal) for refusal in refusals])

            for records in self._accepted(blocks, epoch, "Sending", announce):
                # An id keeps to one partition, so that two writes of it keep their order.
                homes = shards_of(hash_ids(records.table.column("id")), partitions)
                for partition in np.unique(homes).tolist():
                    for message in _messages(records.take(np.flatnonzero(homes == partition)), stored.spec):
                        sender.send(topic, message, partition)
            sender.flush()
        self.report.pending = self.report.read - self.report.refused
        if watch:
            watch.until_searchable({number: span for (of, number), span in sender.sent.items() if of == topic})
            self.report.indexed, self.report.pending = self.report.pending, 0

    def _accepted(
        self, blocks: Iterable[Block], epoch: int, stage: str, announce: Callable[[list[Refusal]], None] | None = None
    ) -> Iterator[Records]:
        """Count every block and store its refusals."""
        write, report = f"{time.time_ns():016x}{secrets.token_hex(2)}", self.report
        for number, (records, refusals, done) in enumerate(blocks):
            report.read += len(records) + len(refusals)
            if refusals:
                report.refused += len(refusals)
                report.refusals += refusals[: _REFUSALS_SHOWN - len(report.refusals)]
                put_refusals(self._stored, [Refused(file_place(epoch, write, number), refusals)])
                if announce:
                    announce(refusals)
            if len(records):
                yield records
            self._progress(stage, done)

    def _new_epoch(self) -> tuple[int, int]:
        def advance(manifest: Manifest) -> None:
            manifest.epoch += 1

        return self._stored.commit(advance).epoch, int(self._stored.clock() * 1000)

    def _tidy(self) -> None:
        self._progress("Training and merging", None)
        self._merger.settle()
        sweep(self._stored, grace=0)  # no process stays behind to do it later; a reader that is too slow starts over


@contextlib.contextmanager
def _spool(settings: Settings) -> Iterator[str]:
    """A folder for this process's messages. Those of processes that died are removed."""
    root = settings.home / "spool"
    try:
        root.mkdir(parents=True, exist_ok=True)
        for folder in root.glob("*-*"):
            if not psutil.pid_exists(int(folder.name.split("-")[0])):
                shutil.rmtree(folder, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=f"{psutil.Process().pid}-", dir=root) as folder_name:
            yield folder_name
    except OSError as error:
        raise ServiceError(f"cannot write to {root}: {error}; make room there, and run the same `add` again") from error


def _messages(records: Records, spec: Spec) -> Iterator[bytes]:
    if records.nbytes <= MAX_RECORD_BYTES or len(records) == 1:
        yield encode_message(records, spec)
    else:
        for half in np.array_split(np.arange(len(records)), 2):
            yield from _messages(records.take(half), spec)
