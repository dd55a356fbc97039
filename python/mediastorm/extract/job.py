"""The `extract` job: EXTRACT turns each image into features, and PACK joins them into blocks for `index`."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pyflink.common import Types
from pyflink.datastream import DataStream, ProcessFunction, RuntimeContext

from mediastorm.errors import InputError
from mediastorm.extract import extraction
from mediastorm.extract.extraction import ImageOutcome
from mediastorm.features.sandbox import ExtractorSandbox, open_sandbox
from mediastorm.index.offsets.repair import Keyed
from mediastorm.index.offsets.repair_thread import Outputs, RepairThread
from mediastorm.index.offsets.stamping import Stamper
from mediastorm.index.offsets.topics import stamp_partition
from mediastorm.index.storage.refusals import Refused, input_partition, message_place
from mediastorm.index.workers import CollectionOperator, Target
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.io.kafka.poison import blaming_the_message, check_size
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.records.block import Refusal
from mediastorm.records.parsing.images import parse_image_message
from mediastorm.records.stamps import Stamp
from mediastorm.runtime.flink.batching import Batching
from mediastorm.runtime.flink.environment import Submission, even_keys
from mediastorm.runtime.flink.kafka_source import bytes_type

_PACK_BYTES = 2 * 2**20
_PACK_MS = 300
_REASON_CHARACTERS = 1000
_BUNDLE_MS = 100  # A bundle costs more than a small photo does.

# A source's element -> its messages, each (payload, key, partition, offset, time), and from Kafka whether the broker
# gave that time
Unpack = Callable[[Any], Sequence[tuple[Any, ...]]]


class Extract(CollectionOperator, ProcessFunction):
    def __init__(self, target: Target, epoch: int, unpack: Unpack, keys: list[str]) -> None:
        self._target, self._epoch, self._unpack, self._keys = target, epoch, unpack, keys

    def open(self, context: RuntimeContext) -> None:
        super().open(context)
        settings, subtask = self._target.settings, context.get_index_of_this_subtask()
        self._key = self._keys[subtask % len(self._keys)]
        self._stamper = Stamper(self._stored, self._epoch, self.opened.enter_context(Log(settings)))
        self._sandbox = open_sandbox(self._target.spec)
        self.opened.callback(self._sandbox.close)
        self._sandbox.start()
        if subtask == 0 and not settings.embedded:
            self.opened.callback(RepairThread(settings, self._stored, self._epoch, "images", self._repair).stop)

    def process_element(self, value: Any, ctx: ProcessFunction.Context) -> Iterator[tuple[str, bytes]]:
        for payload, key, number, offset, time, *clock in self._unpack(value):
            partition = stamp_partition("images", number)
            time, first = self._stamper.stamp(partition, offset, time, *clock) if clock else (time, offset)
            yield (
                self._key,
                self._outcome(self._sandbox, payload, key, Stamp(self._epoch, time, partition, offset), first),
            )

    def _repair(self, messages: list[Keyed]) -> Outputs:
        with contextlib.closing(open_sandbox(self._target.spec)) as sandbox:
            outcomes = [self._outcome(sandbox, one.payload, key, Stamp(*one[:4]), one.first) for one, key in messages]
        return [("records", block) for block in Pack(self._target).batch("", outcomes)]

    def _outcome(
        self, sandbox: ExtractorSandbox, payload: bytes | None, key: bytes | None, stamp: Stamp, first: int
    ) -> bytes:
        settings, id = self._target.settings, None
        try:
            with blaming_the_message:
                check_size(payload)
                message = parse_image_message(payload, key)
                # On a folder, the paths are the user's own. On a topic they are anybody's.
                id, folders = message.id, None if settings.embedded else settings.image_folders
                return ImageOutcome(
                    stamp, first, extraction.extract(sandbox, self._target.spec, message, folders)
                ).to_bytes()
        except InputError as error:
            return ImageOutcome(stamp, first, None, [_refused(self._target, stamp, id, error)]).to_bytes()


class Pack(Batching):
    def __init__(self, target: Target) -> None:
        super().__init__(_PACK_BYTES, _PACK_MS, target.settings.embedded)
        self._target, self._limit = target, SizeLimit(target.settings, topic_name(target.name, "records"))

    def batch(self, key: str, items: list[bytes]) -> list[bytes]:
        spec, messages = self._target.spec, []
        outcomes = [ImageOutcome.from_bytes(item, spec) for item in items]

        def encode(rows: np.ndarray) -> bytes:
            return extraction.pack([outcomes[row] for row in rows], spec)

        for rows, message in self._limit.cut(np.arange(len(outcomes)), encode):
            if isinstance(message, InputError):
                lone = outcomes[rows[0]]
                refused = _refused(self._target, lone.stamp, lone.extracted.id if lone.extracted else None, message)
                outcomes[rows[0]] = replace(lone, extracted=None, refused=[refused])
                messages.append(encode(rows))
            else:
                messages.append(message)
        return messages


def _refused(target: Target, stamp: Stamp, id: str | None, error: InputError) -> Refused:
    partition, offset = int(stamp.partition), int(stamp.offset)
    topic, number = input_partition(target.name, partition)
    source = id if target.settings.embedded and id else f"{topic} partition {number} offset {offset}"
    reason = str(error).encode(errors="backslashreplace").decode()[:_REASON_CHARACTERS]
    return Refused(message_place(int(stamp.epoch), partition, offset), [Refusal(source, reason, id)])


def wire_extraction(source: DataStream, unpack: Unpack, target: Target, epoch: int, parallelism: int) -> DataStream:
    """Returns the stream of messages for the indexer."""
    keys = even_keys(["pack"] * parallelism)
    return (
        source.process(Extract(target, epoch, unpack, keys), Types.TUPLE([Types.STRING(), bytes_type()]))
        .name("EXTRACT")
        .uid("extract")
        .key_by(lambda keyed: keyed[0], Types.STRING())
        .process(Pack(target), Types.PICKLED_BYTE_ARRAY())  # chained to the next, so never serialised
        .name("PACK")
        .uid("pack")
        .flat_map(lambda messages: messages, bytes_type())
        .name("each")
    )


def _from_kafka(row: Any) -> list[tuple[bytes | None, bytes | None, int, int, int, bool]]:
    payload, partition, offset, appended, key, clock = row
    return [(payload, key, partition, offset, appended.to_epoch_milli(), clock == "LogAppendTime")]


def build(submission: Submission) -> None:
    target, epoch = Target.named(submission.settings, submission.name), submission.binding.epoch
    # A checkpoint waits for a whole bundle, and an image can take seconds.
    env = submission.environment(_BUNDLE_MS, config={"python.fn-execution.bundle.size": "200"})
    images = submission.read(env, "images", target.resume_offsets(epoch, "images"), with_key=True, with_clock=True)
    submission.write({"records": wire_extraction(images, _from_kafka, target, epoch, submission.parallelism)})
    submission.start(env)
