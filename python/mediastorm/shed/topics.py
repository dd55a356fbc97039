"""The Kafka topics of one `shed` job."""

from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.runtime.control_topics import prepare
from mediastorm.settings import Settings
from mediastorm.shed.stream import INPUTS, OUTPUTS, topic_partition


def ensure_topics(settings: Settings, name: str) -> str:
    """Create those that are missing. Returns the ids of the inputs, to which the job's saved offsets belong."""
    # One partition keeps budgets, plans and decisions in order.
    partitions = dict.fromkeys((*INPUTS, *OUTPUTS), 1) | {"readings": settings.partitions}
    topics = {topic_name(name, kind): count for kind, count in partitions.items()}
    return " ".join(prepare(settings, topics, [topic_name(name, kind) for kind in INPUTS]))


def partition_offsets(topics: Topics, name: str, *, earliest: bool) -> dict[str, int]:
    return {
        topic_partition(kind, partition): offset
        for kind in INPUTS
        for partition, offset in topics.offsets(topic_name(name, kind), earliest=earliest).items()
    }
