"""The tie between a collection and its input topics: epochs, and where to resume."""

import time

from kafka import TopicPartition

from mediastorm.index.offsets.audit import audit
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.records.watermarks import Watermark
from mediastorm.settings import Settings


def stamp_partition(kind: str, partition: int) -> int:
    return -1 - partition if kind == "images" else partition


def bind_topics(settings: Settings, stored: StoredCollection, topics: Topics) -> int:
    """Create the topics that are missing, and return the epoch that the input topics' messages carry."""
    inputs = ("records", "images") if stored.spec.of_photos else ("records",)
    counts = dict.fromkeys(("queries", "results", "receipts", "refused"), 1) | dict.fromkeys(
        inputs, settings.partitions
    )
    topics.ensure({topic_name(stored.name, kind): count for kind, count in counts.items()})
    ids, manifest = {kind: topics.describe(topic_name(stored.name, kind))[0] for kind in inputs}, stored.manifest()
    starts: dict[int, Watermark] = {}

    def start_epoch(fresh: Manifest) -> None:
        # A new topic counts from offset 0 again, so only a later epoch can put its messages after the old ones.
        if fresh.topic_ids != ids:
            fresh.epoch += 1
            kept = [kind for kind in inputs if fresh.topic_ids.get(kind) == ids[kind]]
            carried = {
                partition: Watermark(old.through, {}, old.witnesses, old.ticks)
                for partition in fresh.through(fresh.topic_epoch)
                if ("images" if partition < 0 else "records") in kept
                for old in [fresh.watermarks[f"{fresh.topic_epoch}:{partition}"]]
            }
            fresh.watermarks = {f"{fresh.epoch}:{partition}": one for partition, one in (starts | carried).items()}
            fresh.topic_ids, fresh.topic_epoch = ids, fresh.epoch

    with Log(settings, topics) as log:
        if manifest.topic_ids == ids:
            return audit(stored, log).topic_epoch
        for kind in inputs:
            if manifest.topic_ids.get(kind) != ids[kind]:
                topics.use_broker_time(topic_name(stored.name, kind))
                starts |= _starts(log, stored.name, kind, first_ever=not manifest.topic_ids)
    return stored.commit(start_epoch).topic_epoch


def _starts(log: Log, name: str, kind: str, first_ever: bool) -> dict[int, Watermark]:
    """For the partitions that were written before the collection met them."""
    topic, starts = topic_name(name, kind), {}
    firsts, now = log.topics.offsets(topic, earliest=True), int(time.time() * 1000)
    for number, end in log.topics.offsets(topic, earliest=False).items():
        if end:
            # What expired before there was a collection is no loss of that collection's.
            start = starts[stamp_partition(kind, number)] = Watermark(firsts[number] - 1 if first_ever else -1)
            oldest = log.first_message(TopicPartition(topic, number), range(firsts[number], end))
            if oldest and not oldest.by_broker:
                start.ticks = [[0, now], [end, now]]
    return starts


def resume_offsets(stored: StoredCollection, topics: Topics, epoch: int, kind: str) -> dict[int, int]:
    """For each partition, the first offset that Kafka holds and that is not searchable yet."""
    through, firsts = stored.manifest().through(epoch), topics.offsets(topic_name(stored.name, kind), earliest=True)
    return {number: max(through.get(stamp_partition(kind, number), -1) + 1, first) for number, first in firsts.items()}
