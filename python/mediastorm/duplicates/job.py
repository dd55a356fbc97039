"""The `pivots` job's branch for photos: AWAIT, VERDICT and AMEND.

A fault of the store fails the job, which starts again from its checkpoint: no verdict is sent for it.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cv2
import orjson
from pyflink.common import Types
from pyflink.datastream import (
    DataStream,
    KeyedProcessFunction,
    ProcessFunction,
    RuntimeContext,
    StreamExecutionEnvironment,
)
from pyflink.datastream.state import ValueStateDescriptor

from mediastorm.duplicates.algorithm.amendments import News, heard
from mediastorm.duplicates.algorithm.verdict import Verdict
from mediastorm.duplicates.blocklist_watch import BLOCKED, UNBLOCKED, BlocklistWatch
from mediastorm.duplicates.checks import Check, photo_to_check
from mediastorm.duplicates.uploads import Upload, UploadVerifier, uploads_in
from mediastorm.errors import InputError, ServiceError, UsageError
from mediastorm.index.derived import Derived
from mediastorm.index.storage import rows
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.workers import Metered, Target
from mediastorm.io.background import Background
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.kafka.poison import blaming_the_message, encode_refusal
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.records.messages import Message
from mediastorm.records.search_options import SearchOptions
from mediastorm.runtime.flink.batching import BatchLimits
from mediastorm.runtime.flink.environment import Submission
from mediastorm.runtime.flink.kafka_source import bytes_type
from mediastorm.runtime.flink.ticks import ticks
from mediastorm.runtime.flink.workers import Counters
from mediastorm.search.searcher import Searcher

_UPLOADS_A_BATCH = 8
_CHECKS = BatchLimits(ms=50, rows=32, size=16 * 2**20)
_WATCH_SECONDS = 1
_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.15
_AMENDABLE_MS = 600_000  # how far one subtask may lag behind another


def awaiting(message: Message, derived: Derived) -> list[bytes]:
    """What AWAIT is given for a message of `extract`, if it holds any upload."""
    uploads = [*map(list, uploads_in(derived))]
    return [rows.frame({"uploads": uploads, "place": [message.partition, message.offset]}, [])] if uploads else []


class Await(Metered, ProcessFunction):
    """Holds the stream until a message is indexed. Its images then find each other, and all that came before.

    The blocklist's watch runs beside its first subtask.
    """

    def __init__(self, target: Target, epoch: int) -> None:
        super().__init__(target)
        self._epoch = epoch
        self._through: dict[int, int] = {}
        self._sequence, self._looked = 0, -_POLL_SECONDS

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        if context.get_index_of_this_subtask() == 0:
            watch, name = BlocklistWatch(self._target.settings, self._stored), self._target.name
            self.opened.callback(Background(f"the watch on the blocklist of {name}", watch.step, _WATCH_SECONDS).stop)

    def process_element(self, value: bytes, ctx: ProcessFunction.Context) -> Iterator[bytes]:
        if not value or not (header := rows.unframe(value)[0]):
            return  # it is a tick, or for SELECT
        if "place" not in header:
            yield value
            return
        uploads, (partition, offset) = header["uploads"], header["place"]
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._through.get(partition, -1) < offset:
            if time.monotonic() > deadline:
                name = self._target.name
                raise ServiceError(
                    f"verdicts wait for their images to be indexed; run `mediastorm submit index {name}`"
                )
            time.sleep(max(0, self._looked + _POLL_SECONDS - time.monotonic()))
            manifest, self._looked = self._stored.manifest(), time.monotonic()
            self._through, self._sequence = manifest.through(self._epoch), manifest.sequence
        for start in range(0, len(uploads), _UPLOADS_A_BATCH):
            yield rows.frame({"sequence": self._sequence, "uploads": uploads[start : start + _UPLOADS_A_BATCH]}, [])


class Verify(Metered, ProcessFunction):
    stage = "VERDICT"

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        cv2.setNumThreads(1)
        searcher = Searcher(Mirror.of(self._stored, self._target.settings))
        self._verifier, self._count = UploadVerifier(searcher), Counters(context)

    def process_element(self, value: bytes, ctx: ProcessFunction.Context) -> Iterator[tuple[str, bytes]]:
        (task, parts), start = rows.unframe(value), time.monotonic()
        if "uploads" in task:
            found = [item for upload in task["uploads"] for item in self._news(Upload(*upload), task["sequence"])]
        else:
            found = [("", News([], self._checked(task, parts)))] if "check" in task else self._renewed(task)
        self._meter.add(count := len(task.get("uploads", [task])), start)
        self._count(read=count)
        yield from ((id, rows.frame(news.to_json(), [])) for id, news in found)

    def _checked(self, task: dict[str, Any], parts: list[memoryview]) -> Verdict:
        try:
            with blaming_the_message:
                if "refusal" in task:
                    raise InputError(task["refusal"])
                where = SearchOptions(where=task["where"]).where
                return self._verifier.check(photo_to_check(task, parts, self._target.spec), where)
        except (InputError, UsageError) as error:
            return Verdict.failed(task["check"], error)

    def _renewed(self, task: dict[str, str]) -> list[tuple[str, News]]:
        if UNBLOCKED in task:
            return self._verifier.after_unblocking(task[UNBLOCKED])
        try:
            with blaming_the_message:
                return self._verifier.after_blocking(task[BLOCKED])
        except InputError as error:
            return [("", News([], Verdict.failed(task[BLOCKED], f"its copies could not be blocked: {error}")))]

    def _news(self, upload: Upload, sequence: int) -> list[tuple[str, News]]:
        try:
            with blaming_the_message:
                return self._verifier.news([upload], sequence)
        except InputError as error:
            return [(upload.id, News(upload.rank, Verdict.failed(upload.id, error)))]


class Amend(KeyedProcessFunction):
    """Keyed by id. Sends its verdict, and sends it again if a copy that arrived with it was missing."""

    def __init__(self, target: Target) -> None:
        self._limit = SizeLimit(target.settings, topic_name(target.name, "duplicates"))

    def open(self, context: RuntimeContext) -> None:
        self._known = context.get_state(ValueStateDescriptor("news", bytes_type()))

    def process_element(self, value: tuple[str, bytes], ctx: KeyedProcessFunction.Context) -> Iterator[bytes]:
        news = News.from_json(rows.unframe(value[1])[0])
        if not value[0] and news.verdict:  # of an image that was only checked
            yield self._message(news.verdict, added=False)
            return
        saved = rows.unframe(state)[0] if (state := self._known.value()) else None
        known, verdict = heard(News.from_json(saved["news"]) if saved else None, news)
        until = ctx.timer_service().current_processing_time() + _AMENDABLE_MS
        if not saved:
            ctx.timer_service().register_processing_time_timer(until)
        self._known.update(rows.frame({"news": known.to_json(), "until": until}, []))
        if verdict:
            yield self._message(verdict)

    def _message(self, verdict: Verdict, **more: bool) -> bytes:
        while verdict.duplicates or len(verdict.blocked or ()) > 1:
            if self._limit.admits(len(message := orjson.dumps(verdict.to_json() | more))):
                return message
            if verdict.duplicates:
                verdict = replace(verdict, duplicates=verdict.duplicates[:-1], more=True)
            else:
                verdict = replace(verdict, blocked=(verdict.blocked or [])[:-1])
        return encode_refusal(verdict.to_json() | more)

    def on_timer(self, timestamp: int, ctx: KeyedProcessFunction.OnTimerContext) -> Iterator[bytes]:
        if (state := self._known.value()) and (until := rows.unframe(state)[0]["until"]) > timestamp:
            ctx.timer_service().register_processing_time_timer(until)
        else:
            self._known.clear()
        yield from ()


def wire_verdicts(
    submission: Submission, env: StreamExecutionEnvironment, sieved: DataStream, target: Target
) -> DataStream:
    checks = submission.read_batches(env, "checks", Check(target), "CHECK", _CHECKS)
    return (
        sieved.union(checks, ticks(env))
        .process(Await(target, submission.binding.epoch), bytes_type())
        .name("AWAIT")
        .uid("await")
        .rebalance()
        .process(Verify(target), Types.TUPLE([Types.STRING(), bytes_type()]))
        .name("VERDICT")
        .uid("verdict")
        .key_by(lambda news: news[0], Types.STRING())
        .process(Amend(target), bytes_type())
        .name("AMEND")
        .uid("amend")
    )
