"""`add` on topics that the user made, and over a slow link."""

import dataclasses
import time

import numpy as np
import pytest
from confluent_kafka import Consumer, TopicPartition

from mediastorm.api.home import Home
from mediastorm.errors import ServiceError
from mediastorm.io.kafka.client import Sender
from mediastorm.records.parsing.messages import parse_message
from mediastorm.records.spec import Spec
from support.homes import fresh_name
from support.slow_link import SlowLink
from support.topics import make_topics
from support.waiting import until

pytestmark = pytest.mark.stack

KAFKAS_DEFAULT = 1_048_588


def sent_ids(settings, name, spec, count):
    reader, ids = Consumer({"bootstrap.servers": settings.kafka, "group.id": name}), []
    reader.assign([TopicPartition(f"mediastorm.{name}.records", 0, 0)])

    def read():
        for message in reader.consume(100, 0.2):
            ids.extend(parse_message(message.value(), spec, "")[0].table.column("id").to_pylist())
        return len(ids) >= count

    until(read, what=f"{count} records")
    reader.close()
    return ids


def test_add_cuts_blocks_to_the_limit_and_refuses_a_record_that_is_too_large_alone(cluster):
    make_topics(cluster.settings.kafka, name := fresh_name(), records=KAFKAS_DEFAULT)
    collection = cluster.create(name, 128)
    counts = [1000, 1, 2100, 2000, *[300] * 10]
    records = [{"id": f"r{row}", "vectors": np.ones((count, 128)).tolist()} for row, count in enumerate(counts)]
    report = collection.add(records, wait=False)
    assert (report.read, report.pending, report.refused) == (14, 13, 1)
    (refusal,) = report.refusals
    assert refusal.id == "r2"
    assert "max.message.bytes allows 1,048,588" in refusal.reason
    assert sent_ids(cluster.settings, name, Spec(128), 13) == [f"r{row}" for row in range(14) if row != 2]


def test_add_works_at_2_mbit_with_a_message_that_takes_longer_than_a_dead_broker_is_given(cluster):
    make_topics(cluster.settings.kafka, name := fresh_name(), records=8 * 2**20)
    cluster.create(name, 128)
    vectors = np.random.default_rng(0).random((6500, 128), np.float32)
    with (
        SlowLink(cluster.settings.kafka, 2e6) as link,
        Home(dataclasses.replace(cluster.settings, kafka=link.address)) as far,
    ):
        assert far.collection(name).add(vectors, range(6500), wait=False).pending == 6500
    assert vectors.nbytes < link.carried < 1.1 * vectors.nbytes  # all of it, and nothing twice
    assert sent_ids(cluster.settings, name, Spec(128), 6500) == [str(id) for id in range(6500)]


def test_a_broker_that_falls_silent_is_reported_within_15_seconds(cluster):
    topic = f"mediastorm.{cluster.create(fresh_name(), 2).name}.queries"
    with SlowLink(cluster.settings.kafka, 2e6) as link:
        with Sender(dataclasses.replace(cluster.settings, kafka=link.address)) as sender:
            sender.send(topic, b"heard")
            sender.flush()
            link.frozen, since = True, time.monotonic()
            sender.send(topic, bytes(2**24))
            with pytest.raises(ServiceError, match="no answer"):
                sender.flush()
        assert time.monotonic() - since < 15
