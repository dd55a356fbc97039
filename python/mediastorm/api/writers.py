"""Write to a collection: in this process, through a local Flink, and through Kafka."""

import contextlib
import math
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from mediastorm.api.handle import Handle
from mediastorm.errors import InputError, ServiceError
from mediastorm.index import phases
from mediastorm.index.bulk import BulkWrite
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.refusals import Refused, file_place, put_refusals, refusals_between
from mediastorm.index.storage.retraining import Coming
from mediastorm.index.storage.sweep import sweep
from mediastorm.index.updates.applying import Updater
from mediastorm.limits import MAX_RECORD_BYTES
from mediastorm.progress import Progress, no_progress
from mediastorm.records.answers import AddReport, Refusal
from mediastorm.records.block import Records
from mediastorm.records.hashing import hash_ids, shards_of
from mediastorm.records.parsing.encoding import encode_message
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import Stamp, stamped
from mediastorm.records.updates import delete_in_turn, update_rows
from mediastorm.runtime.registry import ingest_jobs
from mediastorm.settings import Settings

if TYPE_CHECKING:
    from mediastorm.io.kafka.size_limit import SizeLimit

Batch = tuple[Any, list[Refusal], float | None]  # what was accepted, what was refused, and the share that is done

_REFUSALS_SHOWN = 20
_IMAGE_BATCH_BYTES = 2**19


class Write:
    """One `add` or `delete`."""

    def __init__(self, handle: Handle, progress: Progress = no_progress) -> None:
        opened, self._settings, self._progress = handle.current(), handle.settings, progress
        self._stored, self._compactor, self.spec = opened.stored, opened.compactor, opened.stored.spec
        self.report = AddReport()
        self._id, self._refused_blocks = f"{time.time_ns():016x}{secrets.token_hex(2)}", 0

    def in_process(self, blocks: Iterable[Batch]) -> None:
        (epoch, now), has_updates = self._new_epoch(), False
        for number, records in enumerate(self._accepted(blocks, epoch, "Indexing")):
            has_updates |= bool(phases.write_block(self._stored, records, Stamp(epoch, now, 0, number)).updates)
            self.report.indexed += len(records)
            self._compactor.settle(finishing=False, written=0)
        if has_updates:
            Updater(self._stored).apply_all()
            self._count_indexed(list(refusals_between(self._stored, epoch, 0, 0, number)))
        self._compact()

    def in_bulk(self, coming: Coming, blocks: Callable[[int], Iterable[Batch]]) -> None:
        """`blocks` gives them with so many rows each."""
        self._progress("Training", None)
        bulk, (epoch, now) = BulkWrite(self._stored, coming), self._new_epoch()
        accepted = enumerate(self._accepted(blocks(bulk.block_rows), epoch, "Indexing"))
        for count in bulk.write(stamped(records, Stamp(epoch, now, 0, number)) for number, records in accepted):
            self.report.indexed += count
        self._compact()

    def through_local_flink(self, blocks: Iterable[Batch], kind: str = "records") -> None:
        """Blocks hold Records, or for `images` a list of JSON messages."""
        from mediastorm.runtime.flink.launcher import run_dataflow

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
                run_dataflow(self._settings, "mediastorm.api.embedded_job", arguments, {}, indexed)
                if indexed() != messages:
                    raise ServiceError(
                        f"Flink ended after {indexed()} of {messages} messages; run the same `add` again"
                    )
        Updater(stored).apply_all()
        stored.commit(lambda manifest: manifest.forget(epoch))
        self._count_indexed(list(refusals_between(stored, epoch, partition, 0, messages)))
        self._compact()

    def through_kafka(self, blocks: Iterable[Batch], wait: bool, kind: str = "records") -> None:
        """Blocks hold Records, or for `images` a list of (id, bytes)."""
        from mediastorm.api.watch import JobWatch
        from mediastorm.index.offsets.topics import bind_topics
        from mediastorm.io.kafka.client import Sender, Topics, topic_name
        from mediastorm.io.kafka.poison import encode_refusal
        from mediastorm.io.kafka.size_limit import SizeLimit

        settings, stored, report = self._settings, self._stored, self.report
        topic, refused_topic = topic_name(stored.name, kind), topic_name(stored.name, "refused")
        with Topics(settings) as topics:
            epoch, partitions = bind_topics(settings, stored, topics), topics.describe(topic)[1]
        jobs = [job.name for job in ingest_jobs(photos=kind == "images")]
        watch = JobWatch(settings, stored, epoch, jobs, self._progress) if wait else None
        doubtful = set[str]()  # the ids that only the jobs can judge. A filter has the empty one
        limit = SizeLimit(settings, topic, trusted_seconds=math.inf)
        room = limit.room()  # asked once, while nothing else is on the link
        batching = {"batch_size": min(_IMAGE_BATCH_BYTES, room), "linger_ms": 20} if kind == "images" else {}
        with Sender(settings, **batching) as sender:

            def announce(refusals: list[Refusal]) -> None:
                sender.send_all(refused_topic, [encode_refusal(refusal) for refusal in refusals])

            # An id keeps to one partition, so that two writes of it keep their order.
            for block in self._accepted(blocks, epoch, "Sending", announce):
                too_large = []
                if kind == "images":
                    for id, image in block:
                        if (size := len(key := id.encode()) + len(image)) > room:
                            too_large.append(Refusal(id, str(limit.too_large(size)), id))
                        else:
                            sender.send(topic, image, key=key)
                            doubtful.add(id)
                else:
                    doubtful.update(block.table["id"][row].as_py() for row in update_rows(block).tolist())
                    for partition, message in partitioned(block, stored.spec, partitions, limit):
                        if isinstance(message, Refusal):
                            too_large.append(message)
                        else:
                            sender.send(topic, message, partition)
                self._refuse(too_large, epoch, announce)
            sender.flush()
        if watch:
            # Other producers' messages may lie among ours, unless we sent one to each partition.
            is_by_filter = "" in doubtful and all(first == last for first, last in sender.sent.values())
            refused = watch.until_searchable(sender, kind)
            self._count_indexed([refusal for refusal in refused if refusal.id in doubtful or is_by_filter])
        report.pending = report.read - report.refused - report.indexed

    def _accepted(
        self, blocks: Iterable[Batch], epoch: int, stage: str, announce: Callable[[list[Refusal]], None] | None = None
    ) -> Iterator[Any]:
        """Count every block and store its refusals."""
        for block, refusals, done in blocks:
            self.report.read += len(block) + len(refusals)
            self._refuse(refusals, epoch, announce)
            if len(block):
                yield block
            self._progress(stage, done)

    def _refuse(self, refusals: list[Refusal], epoch: int, announce: Callable[[list[Refusal]], None] | None) -> None:
        if refusals:
            self._count_refused(refusals)
            self._refused_blocks += 1
            put_refusals(self._stored, [Refused(file_place(epoch, self._id, self._refused_blocks), refusals)])
            self._stored.commit(lambda manifest: manifest.count(refused=len(refusals)))
            if announce:
                announce(refusals)

    def _count_refused(self, refusals: list[Refusal]) -> None:
        self.report.refused += len(refusals)
        self.report.refusals += refusals[: _REFUSALS_SHOWN - len(self.report.refusals)]

    def _count_indexed(self, refusals: list[Refusal]) -> None:
        """All but these. One update by filter can be refused for many records."""
        self._count_refused(refusals)
        self.report.read = max(self.report.read, self.report.refused)
        self.report.indexed = self.report.read - self.report.refused

    def _new_epoch(self) -> tuple[int, int]:
        def advance(manifest: Manifest) -> None:
            manifest.epoch += 1

        return self._stored.commit(advance).epoch, int(self._stored.clock() * 1000)

    def _compact(self) -> None:
        self._progress("Training and compacting", None)
        self._compactor.settle(written=self.report.indexed)
        sweep(self._stored, grace=0)  # no process stays behind to do it later; a reader that is too slow starts over


def deletes_of(handle: Handle, ids: Iterable[str], version: int | None) -> list[dict[str, Any]]:
    """A plain delete would lose to an earlier upload on an attached topic, if that is stamped only when it is read."""
    if version is None and handle.current().stored.manifest().attached:
        return list(map(delete_in_turn, ids))
    return [{"id": id, "delete": True, "version": version} for id in ids]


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


def partitioned(
    records: Records, spec: Spec, partitions: int, limit: "SizeLimit"
) -> Iterator[tuple[int, bytes | Refusal]]:
    """Arrow messages, each with the partition that its ids' hashes pick. A record that none can hold is refused."""
    ids = records.table.column("id")
    homes = shards_of(hash_ids(ids), partitions)
    for partition in np.unique(homes).tolist():
        chosen = np.flatnonzero(homes == partition)
        parts = min(len(chosen), records.nbytes * len(chosen) // len(records) // MAX_RECORD_BYTES + 1)
        for part in np.array_split(chosen, parts):
            for rows, message in limit.cut(part, lambda rows: encode_message(records.take(rows), spec)):
                if isinstance(message, InputError):
                    id = ids[rows[0]].as_py()
                    yield partition, Refusal(f"the record {id!r}", str(message), id)
                else:
                    yield partition, message


def _messages(records: Records, spec: Spec) -> Iterator[bytes]:
    if records.nbytes <= MAX_RECORD_BYTES or len(records) == 1:
        yield encode_message(records, spec)
    else:
        for half in np.array_split(np.arange(len(records)), 2):
            yield from _messages(records.take(half), spec)
