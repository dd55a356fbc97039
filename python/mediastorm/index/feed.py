"""The tie between a collection and its input topics: epochs, where to resume, and what Kafka lost."""

from mediastorm.adapters.kafka import Topics, last_offset_in, topic_name
from mediastorm.index import phases
from mediastorm.index.manifest import Manifest
from mediastorm.index.refusals import input_partition
from mediastorm.index.stored import StoredCollection
from mediastorm.methods.ledger import WHOLE, Progress
from mediastorm.settings import Settings


def stamp_partition(kind: str, partition: int) -> int:
    return -1 - partition if kind == "images" else partition


def bind_topics(settings: Settings, stored: StoredCollection, topics: Topics) -> int:
    """Create the topics that are missing, and return the epoch that the input topics' messages carry."""
    inputs = ("records", "images") if stored.spec.features else ("records",)
    counts = dict.fromkeys(("queries", "results", "receipts", "refused"), 1) | dict.fromkeys(
        inputs, settings.partitions
    )
    topics.ensure({topic_name(stored.name, kind): count for kind, count in counts.items()})
    ids, manifest = {kind: topics.describe(topic_name(stored.name, kind))[0] for kind in inputs}, stored.manifest()

    def start_epoch(fresh: Manifest) -> None:
        # A new topic counts from offset 0 again, so only a later epoch can put its messages after the old ones.
        if fresh.topic_ids != ids:
            fresh.epoch += 1
            kept = [kind for kind in inputs if fresh.topic_ids.get(kind) == ids[kind]]
            fresh.progress = {
                f"{fresh.epoch}:{partition}": Progress(through)
                for partition, through in fresh.through(fresh.topic_epoch).items()
                if ("images" if partition < 0 else "records") in kept
            }
            fresh.topic_ids, fresh.topic_epoch = ids, fresh.epoch

    if manifest.topic_ids != ids:
        for kind in inputs:
            topics.use_broker_time(topic_name(stored.name, kind))
        manifest = stored.commit(start_epoch)
    return manifest.topic_epoch


def resume_offsets(stored: StoredCollection, topics: Topics, epoch: int, kind: str) -> dict[int, int]:
    """For each partition, the first offset that is not searchable yet. What Kafka has expired is recorded as lost."""
    topic, through = topic_name(stored.name, kind), stored.manifest().through(epoch)
    offsets = {}
    for number, earliest in topics.offsets(topic, earliest=True).items():
        partition = stamp_partition(kind, number)
        wanted = through.get(partition, -1) + 1
        if lost := range(wanted, earliest):
            account = [phases.lost_slice(stored.name, epoch, partition, lost)]
            phases.reduce(stored, phases.map2(stored, phases.combine(stored.codebook(""), topic, WHOLE, account)))
        offsets[number] = max(wanted, earliest)
    return offsets


class Gaps:
    """Explains the offsets that a reader skips: markers of transactions, or messages that Kafka expired."""

    def __init__(self, settings: Settings, stored: StoredCollection, epoch: int) -> None:
        self._settings, self._stored, self._epoch = settings, stored, epoch
        self._previous: dict[int, int] = {}
        self._topics: Topics | None = None

    def before(self, partition: int, offset: int) -> tuple[int, range]:
        """The first offset that this message can vouch for, and the offsets before it that were lost."""
        previous, self._previous[partition] = self._previous.get(partition), offset
        known = self._stored.manifest().through(self._epoch).get(partition, -1) if previous is None else previous
        if offset <= known + 1:
            return offset, range(0)
        topic, number = input_partition(self._stored.name, partition)
        self._topics = self._topics or Topics(self._settings)
        first = max(known + 1, min(offset, self._topics.offsets(topic, earliest=True)[number]))
        lost = range(known + 1, first)
        if previous is None:
            # After a restore, the messages in between may be waiting in Flink's state.
            last = last_offset_in(self._settings, topic, number, range(first, offset))
            first = first if last is None else last + 1
        return first, lost

    def close(self) -> None:
        if self._topics:
            self._topics.__exit__()
