"""The Kafka topics of one `filter` job."""

from mediastorm.adapters.chains.model import Chain
from mediastorm.adapters.kafka import Topics, topic_name
from mediastorm.settings import Settings


def output_topics(name: str, chain: Chain) -> dict[str, str]:
    topics = {kind: topic_name(name, kind) for kind in ("accepted", "decisions", "refused", "status", "control")}
    return topics | ({"accepted": topic_name(chain.options.into, chain.input)} if chain.options.into else {})


def prepare_topics(settings: Settings, name: str, chain: Chain) -> str:
    """Create those that are missing. Returns what saved state belongs to: this training and these inputs."""
    items, outputs = topic_name(name, chain.input), output_topics(name, chain)
    wide = [items, outputs["accepted"]] if chain.options.into else [items]
    with Topics(settings) as topics:
        topics.ensure(dict.fromkeys(outputs.values(), 1) | dict.fromkeys(wide, settings.partitions))
        topics.use_broker_time(items)
        return " ".join([chain.id, *(topics.describe(topic)[0] for topic in (items, outputs["control"]))])
