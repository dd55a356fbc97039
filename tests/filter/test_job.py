"""The `filter` job on the real Kafka and Flink."""

import collections
import dataclasses
import json
import time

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


def test_a_stage_learns_and_its_replicas_share_the_items(fleet):
    driver, got = fleet["filter"], fleet["filter"].got
    begun, decided = driver.status()["interval"], len(got["decisions"])

    def feed():
        driver.sent += 30
        block = [{"id": f"mixed-{driver.sent - row}", "vector": [row / 3 - 4, 3]} for row in range(30)]
        send_compressed(fleet.settings.kafka, driver.topic, [json.dumps(block)])
        time.sleep(0.2)

    fleet.until("filter", lambda: driver.status()["interval"] >= begun + 5, "5 intervals", feed)
    driver.send(last := ["last-0", "last-1", "last-2"])
    fleet.await_answers("filter", last)
    fleet.until("filter", driver.is_right, "the status")
    decisions = got["decisions"][decided:]
    assert len({one["point"] for one in decisions if one["stage"] == "learning"}) > 1
    assert {(one["replica"], one["point"]) for one in decisions if one["stage"] == "pinned"} == {(0, 0.25), (1, 0.25)}
    assert JOBS["filter"].status(fleet.settings, driver.name)["read"] == driver.sent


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
    chain = shop.train("interval = 0.1\ndeadline = 60", "capacity = [12, 4]", labels=shop.photos(), features="mpeg7")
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
