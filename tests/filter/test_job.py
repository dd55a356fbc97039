"""The `filter` job on the real Kafka and Flink."""

import collections
import dataclasses
import json

import pytest

from mediastorm.filter import api as filter
from mediastorm.filter.model_file import chain_path, write_chain
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.records.parsing.images import parse_image_message
from mediastorm.runtime.registry import JOBS
from support.homes import fresh_name
from support.jobs import Outputs
from support.topics import send_compressed

pytestmark = pytest.mark.stack


def test_what_a_storm_sheds_is_worked_off_and_never_undoes_a_delete(fleet):
    driver, got = fleet["filter"], fleet["filter"].got
    decided, ids = len(got["decisions"]), []

    def storm():
        ids.extend(block := [f"storm-{len(ids) + row}" for row in range(300)])
        records = [{"id": id, "vector": [3 + row / 100, 3]} for row, id in enumerate(block)]
        send_compressed(fleet.settings.kafka, driver.topic, [json.dumps([*records, {"id": block[-2], "delete": True}])])
        driver.sent += len(block) + 1

    def last():
        return {one["id"]: one for one in got["decisions"][decided:]}

    def reasons():
        return {one.get("reason") for one in got["decisions"][decided:]}

    while "tightened" not in reasons():
        assert len(ids) < 6000
        storm()
        fleet.until("filter", lambda: ids[-1] in last(), "the storm's decisions")
    deleted = ids[298::300]
    fleet.until(
        "filter", lambda: all(last()[id]["outcome"] == "accepted" for id in {*ids} - {*deleted}), "the overflow"
    )
    driver.send(after := ["after-0", "after-1", "after-2"])
    fleet.await_answers("filter", after)
    fleet.until("filter", lambda: driver.is_right() and not driver.status()["waiting"], "the status")
    decisions, status = got["decisions"][decided:], JOBS["filter"].status(fleet.settings, driver.name)
    assert status["superseded"] > 0 < status["retried"]
    assert not [one for one in decisions if one["id"] in deleted and "retried" in one]
    assert {(one["replica"], one["point"]) for one in decisions if one["stage"] == "pinned"} == {(0, 0.25), (1, 0.25)}


def test_labels_on_their_topic_score_the_chain(fleet):
    driver = fleet["filter"]
    labelled = [
        {"id": str(at), "vector": [at * 30 - 25, 3], "wanted": wanted} for at, wanted in enumerate([1, 1, 0, "?"])
    ]
    send_compressed(fleet.settings.kafka, topic_name(driver.name, "labels"), [json.dumps(labelled)])
    tally = {"count": 3, "detections": 1, "false_alarms": 1, "misses": 1}
    fleet.until("filter", lambda: driver.status().get("labels") == tally, "the score")
    fleet.until("filter", lambda: any("true or false" in one["reason"] for one in driver.got["refused"]), "the refusal")


class Job(Outputs):
    def __init__(self, settings, name, sender):
        super().__init__(settings, name, ("accepted", "decisions", "refused", "status"))
        self.name, self.sender, self.sent = name, sender, {}

    def send(self, photos):
        for photo in photos:
            self.sent[id := f"{photo.stem}-{len(self.sent)}"] = photo.read_bytes()
            self.sender.send(topic_name(self.name, "images"), self.sent[id], key=id.encode())
        self.sender.flush()

    @property
    def status(self):
        return self.got["status"][-1] if self.got["status"] else collections.defaultdict(int)

    def settled(self, others):
        ended = sum(self.status[count] for count in ("accepted", "rejected", "shed", "refused"))
        decided = {each["id"] for each in self.got["decisions"]}
        return self.status["read"] == ended == len(self.sent) + others and decided >= set(self.sent)


@pytest.fixture
def job(stack, cluster, shop):
    chain = shop.train(
        "interval = 0.1\ndeadline = 60\noverflow = false", "capacity = [12, 4]", labels=shop.photos(), features="mpeg7"
    )
    first, second = chain.stages
    chain = dataclasses.replace(chain, stages=(dataclasses.replace(first, start=0.2), second))
    write_chain(chain, chain_path(stack, name := fresh_name()))
    assert JOBS["filter"].status(stack, name) is None
    filter.pin(stack, name, "not-apple", 0.25)
    with Sender(stack) as sender, Job(stack, name, sender) as job:
        yield job


@pytest.mark.long
def test_a_filter_of_photos_sheds_what_it_has_no_capacity_for(cluster, shop, job):
    photos = sorted((shop.folder / "photos").iterdir(), key=lambda photo: photo.stem[::-1])
    job.send(photos)  # before the job starts
    items, control = topic_name(job.name, "images"), topic_name(job.name, "control")
    job.sender.send_all(items, [b"no key", b'{"id": "gone", "delete": true}', b'{"id": "p", "path": "/no/photo.png"}'])
    job.sender.send(items, photos[0].read_bytes()[:60], key=b"cut")
    job.sender.send_all(control, [b"[]", b'{"stage": "frut", "point": 0.1}'])
    job.sender.flush()
    cluster.submit("filter", job.name)

    job.until(lambda: job.status["interval"] >= 8, "8 intervals", lambda: job.send(photos[len(job.sent) % 50 :][:7]))
    job.until(lambda: job.settled(others=4), "a decision on every item")
    status = job.status
    assert status["refused"] == 3
    assert status["shed"] > 0
    assert status["baseline"]["not-apple"]["pin"] == 0.25
    assert sorted(each["source"].split()[0] for each in job.got["refused"]) == [control] * 2 + [items] * 3
    job.until(lambda: len(job.got["accepted"]) == status["accepted"], "the accepted photos")
    accepted = {
        each.id: each for each in (parse_image_message(json.dumps(m).encode(), None) for m in job.got["accepted"])
    }
    assert set(accepted) == {each["id"] for each in job.got["decisions"] if each["outcome"] == "accepted"}
    assert accepted.pop("gone").delete
    assert all(photo.image == job.sent[id] for id, photo in accepted.items())
    assert sum(id.startswith("pear") for id in accepted) > len(accepted) / 2
