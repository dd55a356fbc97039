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
from mediastorm.index.offsets.inputs import InputTopic
from mediastorm.index.offsets.repair_thread import Outputs, RepairThread
from mediastorm.index.offsets.stamping import Stamper
from mediastorm.index.stamped_messages import StampedMessages, Unpack
from mediastorm.index.storage.refusals import Refused
from mediastorm.index.workers import CollectionOperator, Target
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.io.objects import Objects, is_url
from mediastorm.records.answers import Refusal
from mediastorm.records.parsing.images import ImageMessage, parse_image_message
from mediastorm.runtime.flink.batching import BatchFunction, BatchLimits
from mediastorm.runtime.flink.environment import STATELESS, Submission
from mediastorm.runtime.flink.kafka_source import union

# A checkpoint waits for a whole batch, and an image can take seconds.
# Each batch costs two more jobs a flush, so with a shorter wait a trickle of photos can fill the cores.
_BATCH = BatchLimits(ms=300, rows=256, size=16 * 2**20)
_PACK_BYTES = 2 * 2**20
_REASON_CHARACTERS = 1000

Outcome = Extracted | Refused | None


class Extract(CollectionOperator, BatchFunction):
    """`unpack` is for a stream that does not come from Kafka."""

    def __init__(
        self, target: Target, epoch: int, unpack: Unpack | None = None, read: InputTopic | None = None
    ) -> None:
        self._target, self._epoch, self._unpack = target, epoch, unpack
        self._read = read or InputTopic.own(target.name, "images")

    def open(self, context: FunctionContext) -> None:
        super().open(context)
        settings = self._target.settings
        log = self.opened.enter_context(Log(settings))
        self._stamped = self._unpack or Stamper(self._stored, self._epoch, self._read, log).stamp
        self._translate, self._objects = self._target.translator(self._read), Objects(settings)
        self._limit = SizeLimit(settings, topic_name(self._target.name, "records"))
        self._sandbox = open_sandbox(self._target.spec)
        self.opened.callback(self._sandbox.close)
        self._sandbox.start()
        if context.get_index_of_this_subtask() == 0 and not settings.embedded:
            self.opened.callback(RepairThread(settings, self._stored, self._epoch, self._read, self._repair).stop)

    def process(self, batch: Any) -> Iterator[bytes]:
        return self._blocks(self._sandbox, self._limit, self._translate(self._stamped(batch)))

    def _repair(self, messages: StampedMessages) -> Outputs:
        limit = SizeLimit(self._target.settings, topic_name(self._target.name, "records"))
        with contextlib.closing(open_sandbox(self._target.spec)) as sandbox:
            translated = self._target.translator(self._read)(messages)
            return [("records", block) for block in self._blocks(sandbox, limit, translated)]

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
                    if image := parse_image_message(message.payload, message.key):
                        images[row] = image
            except InputError as error:
                outcomes[row] = self._refused(messages, row, None, error)
        # On a folder, the paths are the user's own. On a topic they are anybody's.
        folders = None if settings.embedded else settings.image_folders
        has_objects = any(is_url(image.path) for image in images.values())
        fetched = extraction.with_objects(self._objects, images.values()) if has_objects else images.values()
        found = extraction.extract_all(sandbox, self._target.spec, fetched, folders)
        for (row, image), one in zip(images.items(), found, strict=True):
            outcomes[row] = self._refused(messages, row, image.id or None, one) if isinstance(one, InputError) else one
        return [outcomes.get(row) for row in range(len(messages))]

    def _refused(self, messages: StampedMessages, row: int, id: str | None, error: InputError) -> Refused:
        place = messages.place(self._read.topic, row)
        reason = str(error).encode(errors="backslashreplace").decode()[:_REASON_CHARACTERS]
        source = id if self._target.settings.embedded and id else place
        return Refused(messages.stored_place(row), [Refusal(source, reason, id)])


def build(submission: Submission) -> None:
    target, epoch = Target.named(submission.settings, submission.name), submission.binding.epoch
    env = submission.environment(config=STATELESS)
    blocks = [
        submission.read_batches(
            env, "images", Extract(target, epoch, read=read), "EXTRACT", _BATCH, start, **target.source(read)
        )
        for read, start in target.inputs(epoch, "images").items()
    ]
    submission.write({"records": union(blocks)})
    submission.start(env)
