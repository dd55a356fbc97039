"""Logs as other people leave them: with transactions, with producers' timestamps, expired, and cut short."""

import json
import time

import pytest
from confluent_kafka import Producer
from confluent_kafka import TopicPartition as Place
from confluent_kafka.admin import AdminClient, NewTopic
from kafka import TopicPartition

from mediastorm import MediastormError
from mediastorm.api.monitoring import snapshot
from mediastorm.api.watch import JobWatch
from mediastorm.index.bench import accidents
from mediastorm.io.kafka.client import Sender
from support.homes import fresh_name
from support.pictures import coffee, encoded
from support.topics import await_receipt, configure
from support.waiting import until

pytestmark = pytest.mark.stack

NOW = int(time.time() * 1000)
EXPIRED = "partition 1 offsets 0 to 1"


def send(cluster, topic, partition, *records, producer=None, **options):
    """Returns the last offset."""
    producer, answers = producer or Producer({"bootstrap.servers": cluster.settings.kafka}), []
    for record in records:
        value, key = (json.dumps(record), None) if isinstance(record, dict) else record
        producer.produce(topic, value, key, partition, lambda error, sent: answers.append((error, sent)), **options)
        producer.flush(60)
    assert [error for error, _ in answers] == [None] * len(records)
    return answers[-1][1].offset()


def record(id, x=1):
    return {"id": id, "vector": [x, 0]}


def xs(collection, *ids):
    return [one and one.vectors[0, 0] for one in collection.get(list(ids))]


def lag(cluster, name):
    return next((one["lag"], one["freshness"]) for one in snapshot(cluster)["collections"] if one["name"] == name)


def notices(collection):
    return sorted(refusal.source.split(" ", 1)[1] for refusal in collection.refused() if refusal.id is None)


@pytest.fixture(scope="module")
def admin(cluster):
    return AdminClient({"bootstrap.servers": cluster.settings.kafka, "log_level": 0})


@pytest.fixture(scope="module")
def theirs(cluster, admin):
    """A collection with a running job, on a topic that was made, written and partly expired before it."""
    name = fresh_name()
    topic = f"mediastorm.{name}.records"
    admin.create_topics([NewTopic(topic, 4, 1, config={"message.timestamp.type": "CreateTime"})])[topic].result()
    send(cluster, topic, 0, record("twice"), record("deleted"), timestamp=NOW)
    send(cluster, topic, 0, record("twice", 2), {"id": "deleted", "delete": True}, timestamp=NOW - 60_000)
    send(cluster, topic, 0, record("ahead"), record("ahead too"), timestamp=NOW + 1_800_000)
    send(cluster, topic, 1, record("expired"), record("behind"), timestamp=NOW - 7_200_000)
    admin.delete_records([Place(topic, 1, 1)])[Place(topic, 1, 1)].result()
    collection = cluster.create(name, 2, ttl=3600)
    cluster.submit("index", name, 2)
    return collection, topic


def test_the_later_offset_wins_whatever_the_producers_clocks_said(cluster, theirs):
    collection, topic = theirs
    collection.delete(["ahead"])
    until(lambda: lag(cluster, collection.name) == (0, 0))
    assert xs(collection, "twice", "deleted", "ahead", "ahead too", "behind") == [2, None, None, 1, 1]

    # As a tool that keeps topics in line with a file does.
    configure(cluster.settings.kafka, topic, "message.timestamp.type", "CreateTime")
    configure(cluster.settings.kafka, topic, "message.timestamp.after.max.ms", 2**63 - 1)
    send(cluster, topic, 2, record("in nanoseconds"), timestamp=NOW * 10**6)
    send(cluster, topic, 2, record("flipped", 1), record("gone"), timestamp=NOW + 1_800_000)
    await_receipt(
        cluster.settings.kafka, topic, send(cluster, topic, 2, record("flipped", 2), timestamp=NOW - 7_200_000), 2
    )
    await_receipt(
        cluster.settings.kafka,
        topic,
        send(cluster, topic, 0, {"id": "gone", "delete": True}, timestamp=NOW - 7_200_000),
    )
    configure(cluster.settings.kafka, topic, "message.timestamp.type", "LogAppendTime")
    assert xs(collection, "flipped", "gone", "in nanoseconds") == [2, None, 1]
    assert notices(collection) == []


def test_transactions_leave_no_lag_and_no_report_of_loss(cluster, admin, theirs):
    collection, topic = theirs
    producer = Producer({"bootstrap.servers": cluster.settings.kafka, "transactional.id": collection.name})
    producer.init_transactions(60)
    for id in ("kept", "aborted", "kept too", "aborted too"):
        producer.begin_transaction()
        last = send(cluster, topic, 3, record(id), producer=producer)
        (producer.commit_transaction if "kept" in id else producer.abort_transaction)(60)
    await_receipt(cluster.settings.kafka, topic, last + 1, 3)  # the last marker
    assert lag(cluster, collection.name) == (0, 0)
    admin.delete_records([Place(topic, 3, last + 2)])[Place(topic, 3, last + 2)].result()
    await_receipt(cluster.settings.kafka, topic, send(cluster, topic, 3, record("after")), 3)
    assert xs(collection, "kept", "aborted", "kept too", "aborted too", "after") == [1, None, 1, None, 1]
    assert notices(collection) == []


@pytest.fixture(scope="module")
def photos(cluster, admin):
    """A collection with both of its jobs, which started after some of its input had expired."""
    collection = cluster.create(fresh_name(), features="mpeg7")
    topic = f"mediastorm.{collection.name}.records"
    send(cluster, topic, 1, *({"id": id, "vector": [1] * 176} for id in ("expired", "expired too", "kept")))
    admin.delete_records([Place(topic, 1, 2)])[Place(topic, 1, 2)].result()
    for job in ("index", "extract"):
        cluster.submit(job, collection.name, 1)
    return collection


@pytest.mark.long
def test_input_that_expired_unread_is_reported_and_the_rest_is_indexed(cluster, photos):
    until(lambda: lag(cluster, photos.name) == (0, 0) and notices(photos))
    assert notices(photos) == [EXPIRED]
    assert xs(photos, "expired", "expired too", "kept") == [None, None, 1]


@pytest.mark.long
def test_what_follows_a_lost_tail_is_indexed_and_what_was_lost_is_no_success(cluster, theirs, photos):
    settings, (collection, topic) = cluster.settings, theirs
    images, image = f"mediastorm.{photos.name}.images", encoded(coffee())
    stored = cluster.catalog.open(collection.name)
    watch = JobWatch(settings, stored, stored.manifest().topic_epoch, ["index"], lambda *_: None)
    with Sender(settings) as sender:
        for partition in (1, 2, 3):
            for n in range(4):
                sender.send(topic, json.dumps(record(f"old {partition} {n}")).encode(), partition)
                sender.flush()
    watch.until_searchable(sender, "records")
    await_receipt(settings.kafka, images, send(cluster, images, 0, (image, "a"), (image, "b")))
    ends = {partition: last + 1 for (_, partition), (_, last) in sender.sent.items()}

    # Partition 1 grows back past where the job stands, 2 exactly to there, and 3 stays shorter.
    new = {1: 4, 2: 2, 3: 1}
    with accidents.paused(accidents.service(settings, "taskmanager")):
        cuts = {TopicPartition(topic, partition): 150 for partition in new}  # a message and part of another
        accidents.cut_logs(settings, cuts | {TopicPartition(images, 0): 1})
        for partition, count in new.items():
            last = send(cluster, topic, partition, *(record(f"new {partition} {n}") for n in range(count)))
            assert last == ends[partition] - 3 + count
        send(cluster, images, 0, (image, "c"), (image, "d"))
    cluster.up()
    with pytest.raises(MediastormError, match=r"Kafka lost .* run the same command again"):
        watch.until_searchable(sender, "records")
    added = [f"added {n}" for n in range(20)]
    collection.add([record(id) for id in added])
    assert all(xs(collection, *added))
    until(lambda: all(xs(collection, *(f"new {p} {n}" for p, count in new.items() for n in range(count)))))
    assert all(xs(collection, *(f"old {partition} {n}" for partition in new for n in range(4))))
    assert notices(collection) == [f"partition {partition} from offset {ends[partition] - 2}" for partition in new]
    assert xs(collection, "gone") == [None]
    until(lambda: all(photos.get(["a", "b", "c", "d"])), 120)
    assert set(notices(photos)) - {EXPIRED} == {"partition 0 from offset 1"}
    until(lambda: lag(cluster, collection.name) == lag(cluster, photos.name) == (0, 0))
