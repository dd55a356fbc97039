"""Collections that read a user's own topics, on the real stack. test_manual.py runs the guide's Avro topic."""

import json

import pytest
from confluent_kafka import Producer

from mediastorm import UsageError
from mediastorm.api.monitoring import snapshot
from mediastorm.io.kafka.client import Topics
from mediastorm.runtime.jobs import Jobs
from mediastorm.stack.local import LocalStack
from support.homes import drop_all, fresh_name
from support.jobs import kill, restores, take_checkpoint
from support.server import photo
from support.topics import consume, own_topic, produce
from support.waiting import until

pytestmark = [pytest.mark.stack, pytest.mark.long]


def send(address, topic, *messages, **options):
    """(key, value, headers) in one transaction, whose marker is no message."""
    producer = Producer({"bootstrap.servers": address, "transactional.id": topic, **options})
    producer.init_transactions(60)
    producer.begin_transaction()
    for key, value, *headers in messages:
        producer.produce(topic, value and json.dumps(value), key, headers=headers[0] if headers else None)
    producer.commit_transaction(60)


def test_two_collections_read_one_topic(configured, stack, cluster):
    topic, names = f"user.{fresh_name()}", [fresh_name(), fresh_name()]
    mapping = {"topic": topic, "tags": {"shop": "header.x-shop"}}
    home = configured(
        parallelism=1,
        topics={name: mapping | {"collection": name, "vector": at} for name, at in zip(names, "uv", strict=True)},
    )
    with own_topic(stack.kafka, topic, **{"cleanup.policy": "compact"}):
        send(stack.kafka, topic, *((id, {"u": [1, 2], "v": [3, 4, 5]}, {"x-shop": "s"}) for id in "abc"), ("b", None))
        first, second = (home.create(name, dim) for name, dim in zip(names, (2, 3), strict=True))
        assert [home.attach(name) for name in names] == [
            {"name": name, "topics": [topic], "notes": []} for name in names
        ]
        home.submit("index", first.name, 2)
        send(stack.kafka, topic, ("d", {"u": [5, 6], "v": [1]}))
        assert first.update(["a", "b"], {"seen": True}).refused == 1
        assert second.delete(where="id = 'c'").indexed == 1
        assert dict(first.records()) == {"a": {"shop": "s", "seen": True}, "c": {"shop": "s"}, "d": {}}
        assert (dict(second.records()), second.get("a")[0].vector.tolist()) == ({"a": {"shop": "s"}}, [3, 4, 5])
        assert [one.source.split()[0] for one in second.refused()] == [topic]
        consume(stack.kafka, f"mediastorm.{first.name}.receipts", lambda seen: topic in {one["topic"] for one in seen})
        (seen,) = (one for one in snapshot(home)["collections"] if one["name"] == first.name)
        assert (seen["lag"], seen["arrived"] > 5) == (0, True)
        assert home.attach(second.name, remove=topic)["topics"] == []
        home.stop("index", first.name, force=True)  # so that it reads these only after the writes that follow them
        send(stack.kafka, topic, ("a", None), *((id, {"u": [1, 2]}) for id in "efg"))
        first.update(["e", "g"], {"blocked": True}, wait=False)
        first.delete("f", wait=False)
        send(stack.kafka, topic, ("g", {"u": [1, 2]}))
        first.update("c", {"seen": True})
        assert [one and one.tags for one in first.get([*"aefg"])] == [None, {"blocked": True}, None, {}]
        assert second.update("a", {"still": True}).indexed == 1
    assert home.attach(first.name, remove=topic)["topics"] == []
    assert first.update("c", {"after": "its topic is gone"}).indexed == 1
    with pytest.raises(UsageError, match="Kafka has no topic"):
        home.attach(second.name)


def test_a_buckets_events_and_a_change_of_model(configured, stack, cluster, bucket):
    topic, old, new, alias = f"events.{fresh_name()}", fresh_name(), fresh_name(), fresh_name()
    home = configured(parallelism=1, topics={topic: {"collection": alias, "envelope": "s3"}}, **bucket.settings)
    variables = {"ENABLE": "on", "BROKERS": stack.kafka, "TOPIC": topic}
    with own_topic(stack.kafka, topic):
        bucket.server.stop()
        bucket.server.start(**{f"MINIO_NOTIFY_KAFKA_{key}_T": value for key, value in variables.items()})
        rule = {"QueueArn": "arn:minio:sqs::T:kafka", "Events": ["s3:ObjectCreated:*", "s3:ObjectRemoved:*"]}
        bucket.server.client.put_bucket_notification_configuration(
            Bucket=bucket.name, NotificationConfiguration={"QueueConfigurations": [rule]}
        )
        urls = [bucket.put(f"in/{name} ü.jpg", photo(name)) for name in ("coffee", "rocket")]
        photos = home.create(old, features="mpeg7")
        home.alias(alias, old)
        home.attach(alias)
        until(lambda: photos.count() == 2)
        produce(
            stack.kafka, f"mediastorm.{old}.images", {"id": "own", "path": urls[0]}, {"id": "own", "update": {"n": 1}}
        )
        until(lambda: dict(photos.records()).get("own") == {"n": 1})
        assert home.reindex(alias, new, features="sift")["aliases"] == [alias]
        home.drop(old)
        bucket.remove("in/rocket ü.jpg")
        produce(stack.kafka, f"mediastorm.{old}.images", {"id": "later", "path": urls[0]})
        produce(
            stack.kafka, f"mediastorm.{old}.records", {"id": "later", "update": {"n": 2}}, {"id": "own", "delete": True}
        )
        until(lambda: dict(home.collection(alias).records()) == {urls[0]: {}, "later": {"n": 2}})
        assert home.collection(alias).search(photo("coffee", 300), where="n = 2")[0][0].id == "later"
        drop_all(home, [alias, new])
        bucket.server.stop()
        bucket.server.start()
    with Topics(stack) as topics:
        assert [place for place in topics.partitions() if old in place.topic] == []


def test_a_job_resumes_from_its_checkpoint_in_s3(configured, stack, cluster, bucket):
    home, name = configured(parallelism=1, checkpoints=f"{bucket.url}/in/checkpoints", **bucket.settings), fresh_name()
    try:
        for service in ("jobmanager", "taskmanager"):
            kill(stack, service)
        LocalStack(home.settings).up()
        home.collection(name).add({"id": "a", "vector": [1, 2]})
        take_checkpoint(stack, Jobs(stack).running(name)[0][0].id)
        assert any(key.endswith("/_metadata") for key in bucket.listed())
        kill(stack, "jobmanager")
        home.up()
        assert restores(stack, Jobs(stack).running(name)[0][0].id) == 1
        assert home.collection(name).update("a", {"n": 1}).indexed == 1
    finally:
        drop_all(home, [name])
    assert bucket.listed() == []
