"""The `extract` job: EXTRACT turns each image into features, and PACK joins them into blocks for `index`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyflink.common import Types
from pyflink.datastream import DataStream, ProcessFunction, RuntimeContext

from mediastorm.adapters.kafka import Topics, topic_name
from mediastorm.adapters.stores import open_store
from mediastorm.dataflows.environment import Submission, even_keys, run_job
from mediastorm.dataflows.gathering import Gathering
from mediastorm.dataflows.kafka_io import bytes_type, read_topic
from mediastorm.dataflows.kafka_sink import write_topic
from mediastorm.dataflows.workers import Target
from mediastorm.errors import InputError, UsageError
from mediastorm.index import extraction
from mediastorm.index.catalog import Catalog
from mediastorm.index.extraction import Outcome
from mediastorm.index.feed import Gaps, bind_topics, resume_offsets, stamp_partition
from mediastorm.index.refusals import Refused, lost_offsets, message_place
from mediastorm.methods.parsing.images import parse_image_message
from mediastorm.methods.records import Refusal
from mediastorm.methods.stamps import Stamp

_PACK_BYTES = 2 * 2**20
_PACK_MS = 300
_BUNDLE_MS = 100  # A bundle costs more than a small photo does.

# A source's element -> its messages, each (payload, key, partition, offset, time)
Unpack = Callable[[Any], Sequence[tuple[bytes | None, bytes | None, int, int, int]]]


class Extract(ProcessFunction):
    def __init__(self, target: Target, epoch: int, unpack: Unpack, keys: list[str]) -> None:
        self._target, self._epoch, self._unpack, self._keys = target, epoch, unpack, keys
        self._embedded = target.settings.embedded

    def open(self, context: RuntimeContext) -> None:
        self._key = self._keys[context.get_index_of_this_subtask() % len(self._keys)]
        self._stored = self._target.open()
        self._gaps = Gaps(self._target.settings, self._stored, self._epoch)
        self._guard = extraction.open_guard(self._target.spec)
        self._guard.start()

    def close(self) -> None:
        if hasattr(self, "_guard"):
            self._guard.close()
            self._gaps.close()
            self._stored.store.close()

    def process_element(self, value: Any, ctx: ProcessFunction.Context) -> Iterator[tuple[str, bytes]]:
        for payload, key, number, offset, time in self._unpack(value):
            partition = stamp_partition("images", number)
            first, lost = (offset, range(0)) if self._embedded else self._gaps.before(partition, offset)
            if lost:
                loss = lost_offsets(self._target.name, self._epoch, partition, lost)
                yield (
                    self._key,
                    Outcome(Stamp(self._epoch, time, partition, lost[-1]), lost[0], None, [loss]).to_bytes(),
                )
            stamp, id = Stamp(self._epoch, time, partition, offset), None
            try:
                message = parse_image_message(payload, key)
                # On a folder, the paths are the user's own. On a topic they are anybody's.
                id, folders = message.id, None if self._embedded else self._target.settings.image_folders
                outcome = Outcome(stamp, first, extraction.extract(self._guard, self._target.spec, message, folders))
            except InputError as error:
                source = f"{topic_name(self._target.name, 'images')} partition {number} offset {offset}"
                refusal = Refusal(id if self._embedded and id else source, str(error), id)
                outcome = Outcome(
                    stamp, first, None, [Refused(message_place(self._epoch, partition, offset), [refusal])]
                )
            yield self._key, outcome.to_bytes()


class Pack(Gathering):
    def __init__(self, target: Target) -> None:
        super().__init__(_PACK_BYTES, _PACK_MS, target.settings.embedded)
        self._spec = target.spec

    def batch(self, key: str, items: list[bytes]) -> bytes:
        return extraction.pack([Outcome.from_bytes(item, self._spec) for item in items], self._spec)


def wire_extraction(source: DataStream, unpack: Unpack, target: Target, epoch: int, parallelism: int) -> DataStream:
    """Returns the stream of messages for the indexer."""
    keys = even_keys(["pack"] * parallelism)
    return (
        source.process(Extract(target, epoch, unpack, keys), Types.TUPLE([Types.STRING(), bytes_type()]))
        .name("EXTRACT")
        .uid("extract")
        .key_by(lambda keyed: keyed[0], Types.STRING())
        .process(Pack(target), bytes_type())
        .name("PACK")
        .uid("pack")
    )


def _from_kafka(row: Any) -> list[tuple[bytes | None, bytes | None, int, int, int]]:
    payload, partition, offset, appended, key = row
    return [(payload, key, partition, offset, appended.to_epoch_milli())]


def build(submission: Submission) -> None:
    settings, name = submission.settings, submission.name
    stored = Catalog(open_store(settings)).open(name)
    if not stored.spec.features:
        raise UsageError(f"{name} holds vectors, not photos; `create` a collection with --features")
    with Topics(settings) as topics:
        epoch = bind_topics(settings, stored, topics)
        start = resume_offsets(stored, topics, epoch, "images")
    # A checkpoint waits for a whole bundle, and an image can take seconds.
    env = submission.environment(_BUNDLE_MS, config={"python.fn-execution.bundle.size": "200"})
    images = read_topic(env, settings, topic_name(name, "images"), f"mediastorm.{stored.uid}.extract", start, True)
    blocks = wire_extraction(images, _from_kafka, Target.of(settings, stored), epoch, submission.parallelism)
    write_topic(blocks, settings, topic_name(name, "records"))
    submission.start(env, f"{stored.uid}.{epoch}")


def main() -> None:
    run_job("extract", build)
