"""The `extract` job: EXTRACT turns a batch of images into features, and packs them into blocks for `index`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from pyflink.table.udf import FunctionContext

from mediastorm.errors import InputError
from mediastorm.extract import extraction
from mediastorm.extract.extraction import Extracted
from mediastorm.features.sandbox import ExtractorSandbox, open_sandbox
from mediastorm.index.offsets.repair_thread import Outputs, RepairThread
from mediastorm.index.offsets.stamping import Stamper
from mediastorm.index.stamped_messages import StampedMessages, Unpack
from mediastorm.index.storage.refusals import Refused, input_partition
from mediastorm.index.workers import CollectionOperator, Target
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.records.block import Refusal
from mediastorm.records.parsing.images import ImageMessage, parse_image_message
from mediastorm.runtime.flink.batching import BatchFunction, BatchLimits
from mediastorm.runtime.flink.environment import STATELESS, Submission

# A checkpoint waits for a whole batch, and an image can take seconds.
_BATCH = BatchLimits(ms=100, rows=256, size=16 * 2**20)
_PACK_BYTES = 2 * 2**20
_REASON_CHARACTERS = 1000

Outcome = Extracted | Refused


class Extract(CollectionOperator, BatchFunction):
    """`unpack` is for a stream that does not come from Kafka."""

    def __init__(self, target: Target, epoch: int, unpack: Unpack | None = None) -> None:
        self._target, self._epoch, self._unpack = target, epoch, unpack

    def open(self, context: FunctionContext) -> None:
        super().open(context)
        settings = self._target.settings
        log = self.opened.enter_context(Log(settings))
        self._stamped = self._unpack or Stamper(self._stored, self._epoch, "images", log).stamp
        self._limit = SizeLimit(settings, topic_name(self._target.name, "records"))
        self._sandbox = open_sandbox(self._target.spec)
        self.opened.callback(self._sandbox.close)
        self._sandbox.start()
        if context.get_index_of_this_subtask() == 0 and not settings.embedded:
            self.opened.callback(RepairThread(settings, self._stored, self._epoch, "images", self._repair).stop)

    def process(self, batch: Any) -> Iterator[bytes]:
        return self._blocks(self._sandbox, self._limit, self._stamped(batch))

    def _repair(self, messages: StampedMessages) -> Outputs:
        limit = SizeLimit(self._target.settings, topic_name(self._target.name, "records"))
        with contextlib.closing(open_sandbox(self._target.spec)) as sandbox:
            return [("records", block) for block in self._blocks(sandbox, limit, messages)]

    def _blocks(self, sandbox: ExtractorSandbox, limit: SizeLimit, messages: StampedMessages) -> Iterator[bytes]:
        outcomes = self._outcomes(sandbox, messages)

        def encode(rows: np.ndarray) -> bytes:
            return extraction.pack(messages.take(rows), [outcomes[row] for row in rows], self._target.spec)

        packs = np.cumsum([one.nbytes if isinstance(one, Extracted) else 0 for one in outcomes]) // _PACK_BYTES
        for pack in np.unique(packs):
            for rows, block in limit.cut(np.flatnonzero(packs == pack), encode):
                if isinstance(block, InputError):
                    lone = outcomes[rows[0]]
                    outcomes[rows[0]] = self._refused(messages, rows[0], getattr(lone, "id", None), block)
                yield encode(rows) if isinstance(block, InputError) else block

    def _outcomes(self, sandbox: ExtractorSandbox, messages: StampedMessages) -> list[Outcome]:
        settings, outcomes, images = self._target.settings, dict[int, Outcome](), dict[int, ImageMessage]()
        for row, message in enumerate(messages):
            try:
                with blaming_the_message:
                    images[row] = parse_image_message(message.payload, message.key)
            except InputError as error:
                outcomes[row] = self._refused(messages, row, None, error)
        # On a folder, the paths are the user's own. On a topic they are anybody's.
        folders = None if settings.embedded else settings.image_folders
        found = extraction.extract_all(sandbox, self._target.spec, images.values(), folders)
        for (row, image), one in zip(images.items(), found, strict=True):
            outcomes[row] = self._refused(messages, row, image.id, one) if isinstance(one, InputError) else one
        return [outcomes[row] for row in range(len(messages))]

    def _refused(self, messages: StampedMessages, row: int, id: str | None, error: InputError) -> Refused:
        topic, number = input_partition(self._target.name, int(messages.partitions[row]))
        place = f"{topic} partition {number} offset {messages.offsets[row]}"
        reason = str(error).encode(errors="backslashreplace").decode()[:_REASON_CHARACTERS]
        source = id if self._target.settings.embedded and id else place
        return Refused(messages.stored_place(row), [Refusal(source, reason, id)])


def build(submission: Submission) -> None:
    target, epoch = Target.named(submission.settings, submission.name), submission.binding.epoch
    env, start = submission.environment(config=STATELESS), target.resume_offsets(epoch, "images")
    blocks = submission.read_batches(env, "images", Extract(target, epoch), "EXTRACT", _BATCH, start, uid="images")
    submission.write({"records": blocks})
    submission.start(env)
