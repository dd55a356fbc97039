"""Talk to the jobs as any program can: with other people's clients, and nothing of mediastorm."""

import contextlib
import json
import time

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from support.waiting import until


def make_topics(address, name, **limits):
    """As a user would: one partition, and for each kind of topic its max.message.bytes."""
    admin = AdminClient({"bootstrap.servers": address})
    topics = [NewTopic(f"mediastorm.{name}.{kind}", 1, config={"max.message.bytes": n}) for kind, n in limits.items()]
    for made in admin.create_topics(topics).values():
        made.result()


@contextlib.contextmanager
def own_topic(address, topic, **config):
    """A user's topic of two partitions. Yields a function that reads its configuration."""
    admin, resource = AdminClient({"bootstrap.servers": address}), ConfigResource("topic", topic)
    admin.create_topics([NewTopic(topic, 2, config=config)])[topic].result()
    until(lambda: topic in admin.list_topics(timeout=10).topics)
    try:
        yield lambda: {key: one.value for key, one in admin.describe_configs([resource])[resource].result().items()}
    finally:
        admin.delete_topics([topic])[topic].result()


def configure(address, topic, key, value):
    admin = AdminClient({"bootstrap.servers": address})
    entry = ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    admin.incremental_alter_configs([resource])[resource].result()
    until(lambda: admin.describe_configs([resource])[resource].result()[key].value == str(value))


def send_compressed(address, topic, messages, codec="zstd", partition=0):
    """Each message is a value, or a value and a key, and has a batch to itself. Returns their offsets."""
    options = {"compression.type": codec, "message.max.bytes": 10**9, "batch.num.messages": 1}
    producer, reports = Producer({"bootstrap.servers": address, **options}), []
    producer.list_topics(topic, 30)  # or it would look for the topic only after a second
    for message in messages:
        value, key = message if isinstance(message, tuple) else (message, None)
        # Padded, because a batch that would not shrink is sent as it is.
        value = json.dumps(value) + " " * 500 if isinstance(value, dict) else value
        producer.produce(topic, value, key, partition, lambda error, sent: reports.append((error, sent.offset())))
    producer.flush(60)
    assert [error for error, _ in reports] == [None] * len(messages)
    return [offset for _, offset in reports]


def produce(address, topic, *values, partition=0, key=None):
    """Dictionaries are sent as JSON. Returns the last offset."""
    with contextlib.closing(KafkaProducer(bootstrap_servers=address, max_request_size=2**26)) as producer:
        encoded = [json.dumps(value).encode() if isinstance(value, dict) else value for value in values]
        sent = [producer.send(topic, value, key, partition=partition) for value in encoded]
        return [one.get(60) for one in sent][-1].offset


def consume(address, topic, enough, seconds=120):
    """The topic's JSON messages from its start, once `enough` of them says so."""
    deadline, seen = time.monotonic() + seconds, []
    with contextlib.closing(KafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        while not enough(seen):
            assert time.monotonic() < deadline, f"{topic} has only {seen[-5:]}"
            seen += [json.loads(message.value) for batch in consumer.poll(200).values() for message in batch]
    return seen


def await_receipt(address, topic, offset, partition=0):
    def covers(receipt):
        return (receipt["topic"], receipt["partition"]) == (topic, partition) and receipt["through_offset"] >= offset

    consume(address, f"{topic.rsplit('.', 1)[0]}.receipts", lambda seen: any(map(covers, seen)))


def ask(address, name, *queries):
    """The search job's answers, by query id."""
    wanted = {query["query_id"] for query in queries}
    produce(address, f"mediastorm.{name}.queries", *queries)
    seen = consume(address, f"mediastorm.{name}.results", lambda seen: wanted <= {one["query_id"] for one in seen})
    return {answer["query_id"]: answer for answer in seen}
