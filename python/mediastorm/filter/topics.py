"""The Kafka topics of one `filter` job."""

from mediastorm.filter.model import Chain
from mediastorm.io.kafka.client import topic_name
from mediastorm.runtime.control_topics import prepare
from mediastorm.settings import Settings


def output_topics(name: str, chain: Chain) -> dict[str, str]:
    topics = {kind: topic_name(name, kind) for kind in ("accepted", "decisions", "refused", "status", "control")}
    return topics | ({"accepted": topic_name(chain.options.into, chain.input)} if chain.options.into else {})


def prepare_topics(settings: Settings, name: str, chain: Chain) -> str:
    """Create those that are missing. Returns what saved state belongs to: this training and these inputs."""
    items, outputs = topic_name(name, chain.input), output_topics(name, chain)
    wide = [items, outputs["accepted"]] if chain.options.into else [items]
    partitions = dict.fromkeys(outputs.values(), 1) | dict.fromkeys(wide, settings.partitions)
    return " ".join([chain.id, *prepare(settings, partitions, [items, outputs["control"]])])
