"""The three ways into a collection: in this process, through a local Flink, and through Kafka."""

import contextlib
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import psutil

from mediastorm.api.progress import Progress
from mediastorm.errors import ServiceError
from mediastorm.index import phases
from mediastorm.index.manifest import Manifest
from mediastorm.index.merger import Merger
from mediastorm.index.refusals import Refused, file_place, put_refusals, refusals_between
from mediastorm.index.stored import StoredCollection
from mediastorm.index.sweep import sweep
from mediastorm.limits import MAX_RECORD_BYTES
from mediastorm.methods.hashing import hash_ids, shards_of
from mediastorm.methods.parsing import encode_message
from mediastorm.methods.records import Records, Refusal
from mediastorm.methods.spec import Spec
from mediastorm.methods.stamps import Stamp
from mediastorm.settings import Settings

Batch = tuple[Any, list[Refusal], float]  # what was accepted, what was refused, and the share of the input that is done

_REFUSALS_SHOWN = 20
_FOR_IMAGES = {"batch_size": 2**19, "linger_ms": 20}


@dataclass
class AddReport:
    """read = indexed + refused + pending."""

    read: int = 0
    indexed: int = 0
    refused: int = 0
    pending: int = 0  # sent to Kafka and not waited for
    skipped: int = 0  # files that hold no records, and photos that have not changed
    created: bool = False
    refusals: list[Refusal] = field(default_factory=list)  # the first few; `refused` lists all


class Write:
    """One `add` or `delete`."""

    def __init__(self, settings: Settings, stored: StoredCollection, merger: Merger, progress: Progress) -> None:
        self._settings, self._stored, self._merger, self._progress = settings, stored, merger, progress
        self.report = AddReport()

    def in_process(self, blocks: Iterable[Batch]) -> None:
        epoch, now = self._new_epoch()
        for number, records in enumerate(self._accepted(blocks, epoch, "Indexing")):
            phases.write_block(self._stored, records, Stamp(epoch, now, 0, number))
            self.report.indexed += len(records)
            self._merger.settle()
        self._tidy()

    def through_local_flink(self, blocks: Iterable[Batch], kind: str = "records") -> None:
        """Blocks hold Records, or for `images` a list of JSON messages."""
        from mediastorm.dataflows.launcher import run_dataflow

        stored, (epoch, now) = self._stored, self._new_epoch()
        partition, messages = -1 if kind == "images" else 0, 0
        with _spool(self._settings) as folder:
            for block in self._accepted(blocks, epoch, "Reading"):
                for content in [b"\n".join(block)] if kind == "images" else _messages(block, stored.spec):
                    Path(folder, str(messages)).write_bytes(content)
                    messages += len(block) if kind == "images" else 1

            def indexed() -> int:
                count = stored.manifest().through(epoch).get(partition, -1) + 1
                self._progress("Indexing on a local Flink", count / messages)
                return count

            if messages:
                arguments = [str(self._settings.home), stored.name, kind, folder, str(epoch), str(now)]
                run_dataflow(self._settings, "mediastorm.dataflows.index_files", arguments, {}, indexed)
                if indexed() != messages:
                    raise ServiceError(
                        f"Flink ended after {indexed()} of {messages} messages; run the same `add` again"
                    )
        stored.commit(lambda manifest: manifest.forget(epoch))
        self._count_refused(list(refusals_between(stored, epoch, partition, 0, messages)))
        self.report.indexed = self.report.read - self.report.refused
        self._tidy()

    def through_kafka(self, blocks: Iterable[Batch], wait: bool, kind: str = "records") -> None:
        """Blocks hold Records, or for `images` a list of (id, bytes)."""
        from mediastorm.adapters.kafka import Sender, Topics, topic_name
        from mediastorm.api.watch import JobWatch
        from mediastorm.index.feed import bind_topics, stamp_partition

        settings, stored, report = self._settings, self._stored, self.report
        topic, refused_topic = topic_name(stored.name, kind), topic_name(stored.name, "refused")
        with Topics(settings) as topics:
            epoch, partitions = bind_topics(settings, stored, topics), topics.describe(topic)[1]
        jobs = ["index", "extract"] if kind == "images" else ["index"]
        watch, images = JobWatch(settings, stored, epoch, jobs, self._progress) if wait else None, set()
        with Sender(settings, **_FOR_IMAGES if kind == "images" else {}) as sender:

            def announce(refusals: list[Refusal]) -> None:
                sender.send_all(refused_topic, [orjson.dumps(refusal) for refusal in refusals])

            # An id keeps to one partition, so that two writes of it keep their order.
            for block in self._accepted(blocks, epoch, "Sending", announce):
                if kind == "images":
                    for id, image in block:
                        sender.send(topic, image, key=id.encode())
                        images.add(id)
                else:
                    for partition, message in partitioned(block, stored.spec, partitions):
                        sender.send(topic, message, partition)
            sender.flush()
        if watch:
            sent = {stamp_partition(kind, number): span for (of, number), span in sender.sent.items() if of == topic}
            self._count_refused([refusal for refusal in watch.until_searchable(sent) if refusal.id in images])
            report.indexed = report.read - report.refused
        report.pending = report.read - report.refused - report.indexed

    def _accepted(
        self, blocks: Iterable[Batch], epoch: int, stage: str, announce: Callable[[list[Refusal]], None] | None = None
    ) -> Iterator[Any]:
        """Count every block and store its refusals."""
        write = f"{time.time_ns():016x}{secrets.token_hex(2)}"
        for number, (block, refusals, done) in enumerate(blocks):
            self.report.read += len(block) + len(refusals)
            if refusals:
                self._count_refused(refusals)
                put_refusals(self._stored, [Refused(file_place(epoch, write, number), refusals)])
                if announce:
                    announce(refusals)
            if len(block):
                yield block
            self._progress(stage, done)

    def _count_refused(self, refusals: list[Refusal]) -> None:
        self.report.refused += len(refusals)
        self.report.refusals += refusals[: _REFUSALS_SHOWN - len(self.report.refusals)]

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


def partitioned(records: Records, spec: Spec, partitions: int) -> Iterator[tuple[int, bytes]]:
    """Arrow messages, each with the partition that its ids' hashes pick."""
    homes = shards_of(hash_ids(records.table.column("id")), partitions)
    for partition in np.unique(homes).tolist():
        yield from (
            (partition, message) for message in _messages(records.take(np.flatnonzero(homes == partition)), spec)
        )


def _messages(records: Records, spec: Spec) -> Iterator[bytes]:
    if records.nbytes <= MAX_RECORD_BYTES or len(records) == 1:
        yield encode_message(records, spec)
    else:
        for half in np.array_split(np.arange(len(records)), 2):
            yield from _messages(records.take(half), spec)
