"""The tie between a collection and its `records` topic: epochs, where to resume, and what Kafka lost."""

from mediastorm.adapters.kafka import Topics, last_offset_in, topic_name
from mediastorm.index import phases
from mediastorm.index.manifest import Manifest
from mediastorm.index.stored import StoredCollection
from mediastorm.methods.ledger import WHOLE
from mediastorm.settings import Settings


def bind_topics(settings: Settings, stored: StoredCollection, topics: Topics) -> int:
    """Create the topics that are missing, and return the epoch that the `records` topic's messages carry."""
    counts = {"records": settings.partitions, "queries": 1, "results": 1, "receipts": 1, "refused": 1}
    topics.ensure({topic_name(stored.name, kind): count for kind, count in counts.items()})
    records = topic_name(stored.name, "records")
    topic_id, manifest = topics.describe(records)[0], stored.manifest()

    def start_epoch(fresh: Manifest) -> None:
        # A new topic counts from offset 0 again, so only a later epoch can put its messages after the old ones.
        if fresh.topic_id != topic_id:
            fresh.epoch += 1
            fresh.topic_id, fresh.topic_epoch, fresh.progress = topic_id, fresh.epoch, {}

    if manifest.topic_id != topic_id:
        topics.use_broker_time(records)
        manifest = stored.commit(start_epoch)
    return manifest.topic_epoch


def resume_offsets(stored: StoredCollection, topics: Topics, epoch: int) -> dict[int, int]:
    """For each partition, the first offset that is not searchable yet. What Kafka has expired is recorded as lost."""
    topic, through = topic_name(stored.name, "records"), stored.manifest().through(epoch)
    wanted = {}
    for partition, earliest in topics.offsets(topic, earliest=True).items():
        wanted[partition] = through.get(partition, -1) + 1
        if earliest > wanted[partition]:
            lost = phases.lost_slice(topic, epoch, partition, wanted[partition], earliest - 1)
            gathered = phases.combine(stored.codebook(""), topic, WHOLE, [lost])
            phases.reduce(stored, phases.map2(stored, gathered))
            wanted[partition] = earliest
    return wanted


class Gaps:
    """Explains the offsets that a reader skips: markers of transactions, or messages that Kafka expired."""

    def __init__(self, settings: Settings, stored: StoredCollection, epoch: int) -> None:
        self._settings, self._stored, self._epoch = settings, stored, epoch
        self._topic = topic_name(stored.name, "records")
        self._previous: dict[int, int] = {}
        self._topics: Topics | None = None

    def before(self, partition: int, offset: int) -> tuple[int, range]:
        """The first offset that this message can vouch for, and the offsets before it that were lost."""
        previous, self._previous[partition] = self._previous.get(partition), offset
        known = self._stored.manifest().through(self._epoch).get(partition, -1) if previous is None else previous
        if offset <= known + 1:
            return offset, range(0)
        self._topics = self._topics or Topics(self._settings)
        first = max(known + 1, min(offset, self._topics.offsets(self._topic, earliest=True)[partition]))
        lost = range(known + 1, first)
        if previous is None:
            # After a restore, the messages in between may be waiting in Flink's state.
            last = last_offset_in(self._settings, self._topic, partition, range(first, offset))
            first = first if last is None else last + 1
        return first, lost

    def close(self) -> None:
        if self._topics:
            self._topics.__exit__()
