"""The `filter` job on the real Kafka and Flink."""

import collections
import dataclasses
import json

import pytest

from mediastorm.api.home import Home
from mediastorm.bench.scratch_job import scratch_name
from mediastorm.filter import api as filter
from mediastorm.filter.model_file import FILES, chain_path, write_chain
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.records.parsing.images import parse_image_message
from mediastorm.stack.local import LocalStack
from support.jobs import Outputs, checkpoints, counters, kill_taskmanager, take_checkpoint
from support.waiting import until

pytestmark = [pytest.mark.stack, pytest.mark.long]


class Job(Outputs):
    def __init__(self, settings, name, sender):
        super().__init__(settings, name, ("accepted", "decisions", "refused", "status", "control"))
        self.name, self.sender, self.sent = name, sender, {}

    def send(self, photos):
        for photo in photos:
            self.sent[id := f"{photo.stem}-{len(self.sent)}"] = photo.read_bytes()
            self.sender.send(topic_name(self.name, "images"), self.sent[id], key=id.encode())
        self.sender.flush()

    @property
    def status(self):
        return self.got["status"][-1] if self.got["status"] else collections.defaultdict(int)

    @property
    def points(self):
        return [each for each in self.got["control"] if "interval" in each]

    def settled(self, others):
        ended = sum(self.status[count] for count in ("accepted", "rejected", "shed", "refused"))
        decided = {each["id"] for each in self.got["decisions"]}
        return self.status["read"] == ended == len(self.sent) + others and decided >= set(self.sent)


@pytest.fixture
def job(stack, shop):
    chain = shop.train("interval = 0.1\ndeadline = 60", "capacity = [12, 4]", labels=shop.photos(), features="mpeg7")
    first, second = chain.stages
    chain = dataclasses.replace(chain, stages=(dataclasses.replace(first, start=0.2), second))
    with scratch_name(stack, FILES) as name:
        write_chain(chain, chain_path(stack, name))
        assert filter.status(stack, name) is None
        filter.pin(stack, name, "not-apple", 0.25)
        with Sender(stack) as sender, Job(stack, name, sender) as job:
            yield job


def test_points_counts_and_learning_survive_bad_input_and_a_killed_taskmanager(stack, shop, job):
    photos = sorted((shop.folder / "photos").iterdir(), key=lambda photo: photo.stem[::-1])
    job.send(photos)  # before the job starts
    items, control = topic_name(job.name, "images"), topic_name(job.name, "control")
    job.sender.send_all(items, [b"no key", b'{"id": "gone", "delete": true}', b'{"id": "p", "path": "/no/photo.png"}'])
    job.sender.send(items, photos[0].read_bytes()[:60], key=b"cut")
    job.sender.send_all(control, [b"[]", b'{"stage": "frut", "point": 0.1}'])
    job.sender.flush()
    with Home(stack) as home:
        id = home.submit("filter", job.name)["id"]

    job.until(lambda: job.status["interval"] >= 8, "8 intervals", lambda: job.send(photos[len(job.sent) % 50 :][:7]))
    job.until(lambda: job.settled(others=4), "a decision on every item")
    before = job.status
    assert before["refused"] == 3
    assert before["shed"] > 0
    assert before["baseline"]["not-apple"]["pin"] == 0.25
    assert sorted(each["source"].split()[0] for each in job.got["refused"]) == [control] * 2 + [items] * 3
    assert len({each["point"] for each in job.got["decisions"] if each["stage"] == "fruit"}) > 1
    assert {each["replica"] for each in job.got["decisions"] if each["stage"] == "not-apple"} == {0, 1}

    take_checkpoint(stack, id)
    counted = {name: before[name] for name in ("read", "accepted", "rejected", "shed", "refused")}
    until(lambda: counters(stack, id) == counted, what=counted)
    before, decided = job.status, len(job.got["decisions"])
    kill_taskmanager(stack)
    job.send([photo for photo in photos if photo.stem[0] in "pl"][:10])  # too few to end an interval by themselves
    LocalStack(stack).up()
    job.until(lambda: job.settled(others=4), "a decision on every item")

    assert checkpoints(stack, id)["counts"]["restored"] > 0
    after = job.status
    assert after["interval"] - before["interval"] in (0, 1)
    assert after["baseline"] == before["baseline"] or after["interval"] > before["interval"]
    assert len(job.got["decisions"]) == decided + 10
    assert {each["point"] for each in job.got["decisions"][decided:] if each["stage"] == "not-apple"} == {0.25}
    sent = {each["stages"]["fruit"]["points"][0][0] for each in job.points if each["interval"] >= before["interval"]}
    assert {each["point"] for each in job.got["decisions"][decided:] if each["stage"] == "fruit"} <= sent
    job.until(lambda: len(job.got["accepted"]) == after["accepted"], "the accepted photos")
    accepted = {
        each.id: each for each in (parse_image_message(json.dumps(m).encode(), None) for m in job.got["accepted"])
    }
    assert set(accepted) == {each["id"] for each in job.got["decisions"] if each["outcome"] == "accepted"}
    assert accepted.pop("gone").delete
    assert all(photo.image == job.sent[id] for id, photo in accepted.items())
    assert sum(id.startswith("pear") for id in accepted) > len(accepted) / 2
    assert filter.status(stack, job.name)["read"] == after["read"]
