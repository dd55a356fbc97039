"""The tie between a collection and its input topics: epochs, and where to resume."""

import time
from collections.abc import Mapping
from dataclasses import asdict, replace

from kafka import TopicPartition

from mediastorm.errors import UsageError
from mediastorm.index.offsets.audit import audit
from mediastorm.index.offsets.inputs import InputTopic, input_topics, own_topics, place_of
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.io.kafka.log import Log
from mediastorm.records.watermarks import Watermark
from mediastorm.settings import Settings


def bind_topics(settings: Settings, stored: StoredCollection, topics: Topics) -> int:
    """Create the topics that are missing, and return the epoch that the input topics' messages carry."""
    own, manifest = own_topics(stored), stored.manifest()
    counts = {topic_name(stored.name, kind): 1 for kind in ("queries", "results", "receipts", "refused")}
    topics.ensure(counts | {read.topic: settings.partitions for read in own})
    inputs, starts = input_topics(stored, manifest), dict[int, Watermark]()
    # An attached topic that is gone keeps its place until it is there again.
    ids = {read.key: id for read in inputs for id, partitions in [topics.describe(read.topic)] if partitions}

    def start_epoch(fresh: Manifest) -> None:
        # A new topic counts from offset 0 again, so only a later epoch can put its messages after the old ones.
        if new := [read for read in inputs if ids.get(read.key) not in (None, fresh.topic_ids.get(read.key))]:
            fresh.epoch += 1
            carried = {
                partition: Watermark(old.through, {}, old.witnesses, old.ticks)
                for partition in fresh.through(fresh.topic_epoch)
                if not place_of(new, partition)
                for old in [fresh.watermarks[f"{fresh.topic_epoch}:{partition}"]]
            }
            fresh.watermarks = {f"{fresh.epoch}:{partition}": one for partition, one in (starts | carried).items()}
            fresh.topic_ids, fresh.topic_epoch = fresh.topic_ids | ids, fresh.epoch

    with Log(settings, topics) as log:
        if ids.items() <= manifest.topic_ids.items():
            return audit(stored, log).topic_epoch
        for read in (read for read in inputs if ids.get(read.key) not in (None, manifest.topic_ids.get(read.key))):
            if not read.number:
                topics.use_broker_time(read.topic)
            starts |= _starts(log, read, {}, first_ever=not manifest.topic_ids)
    return stored.commit(start_epoch).topic_epoch


def attach_topic(stored: StoredCollection, log: Log, read: InputTopic, firsts: Mapping[int, int]) -> None:
    """Have a bound collection read one more topic, from these offsets or the earliest, or change its mapping."""
    id, partitions = log.topics.describe(read.topic)
    if not partitions:
        raise UsageError(f"Kafka has no topic {read.topic}, or does not let this user describe it; check the name")

    def attach(manifest: Manifest) -> None:
        known = next((one for one in manifest.attached if one["topic"] == read.topic), None)
        if known and known["kind"] == read.kind:
            known["mapping"] = read.mapping
        elif known:
            raise UsageError(f"{read.topic} is attached for {known['kind']}; remove it with --remove first")
        else:
            manifest.attachments += 1
            new, epoch = replace(read, number=manifest.attachments), manifest.topic_epoch
            manifest.attached.append(asdict(new))
            manifest.topic_ids[new.key] = id
            manifest.watermarks |= {f"{epoch}:{at}": one for at, one in _starts(log, new, firsts, True).items()}

    stored.commit(attach)


def detach_topic(stored: StoredCollection, topic: str) -> None:
    def detach(manifest: Manifest) -> None:
        if not (gone := [InputTopic(**one) for one in manifest.attached if one["topic"] == topic]):
            raise UsageError(f"{stored.name} is not attached to {topic}; `mediastorm info` lists those that it is")
        manifest.attached = [one for one in manifest.attached if one["topic"] != topic]
        del manifest.topic_ids[gone[0].key]
        manifest.watermarks = {
            stream: one for stream, one in manifest.watermarks.items() if not place_of(gone, int(stream.split(":")[1]))
        }

    stored.commit(detach)


def _starts(log: Log, read: InputTopic, chosen: Mapping[int, int], first_ever: bool) -> dict[int, Watermark]:
    """For the partitions that were written before the collection met them."""
    firsts, now, starts = log.topics.offsets(read.topic, earliest=True), int(time.time() * 1000), {}
    for number, end in log.topics.offsets(read.topic, earliest=False).items():
        if end:
            # What expired before there was a collection is no loss of that collection's.
            first = chosen.get(number, firsts[number] if first_ever else 0)
            start = starts[read.stamp_partition(number)] = Watermark(first - 1)
            oldest = log.first_message(TopicPartition(read.topic, number), range(max(first, firsts[number]), end))
            if oldest and not oldest.by_broker:
                start.ticks = [[0, now], [end, now]]
    return starts


def resume_offsets(stored: StoredCollection, topics: Topics, epoch: int, read: InputTopic) -> dict[int, int]:
    """For each partition, the first offset that Kafka holds and that is not stored yet."""
    through, firsts = stored.manifest().through(epoch), topics.offsets(read.topic, earliest=True)
    return {number: max(through.get(read.stamp_partition(number), -1) + 1, first) for number, first in firsts.items()}
