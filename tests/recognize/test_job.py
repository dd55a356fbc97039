"""The `recognize` job and its controller, on the real Kafka, HBase and Flink."""

import collections
import itertools
import time
from pathlib import Path

import cv2
import orjson
import psutil
import pytest

from mediastorm.io.kafka.client import Sender, Topics, topic_name
from mediastorm.recognize import api as recognize
from mediastorm.recognize.controller import decisions_path
from mediastorm.recognize.messages import encode_frame
from mediastorm.recognize.setups import Setup, load_setup
from mediastorm.recognize.submission import RecognizeJob
from support.homes import fresh_name
from support.jobs import Outputs
from support.video import backdrop, scene
from support.waiting import until

pytestmark = pytest.mark.stack

# The bound is generous, and the load is sleep, so that a busy machine changes nothing here.
BOUND = 8
SLOW = """
import pathlib, time

def slow(grey, frame):
    if frame.stream == "flood":
        time.sleep(0.5)
    while (frame.stream, frame.number) == ("stuck", 0) and not pathlib.Path(%r).exists():
        time.sleep(0.05)
    return [{"seen": True}]
"""


@pytest.fixture
def trial(fleet):
    """On the fleet's job, whose other frames have all had their outcomes."""
    driver = fleet["recognize"]
    with Sender(fleet.settings) as sender, Outputs(fleet.settings, driver.name, driver.outputs) as outputs:
        with Topics(fleet.settings) as topics:
            sent = topics.offsets(driver.topic, earliest=False)[0]
        yield Trial(fleet.home, driver.name, sender, outputs, sent)


def test_it_finds_objects_among_bad_frames(trial):
    trial.finds_objects_among_bad_frames()


def test_it_finds_a_gesture(fleet, trial):
    trial.finds_a_gesture(fleet["recognize"].clip)


def test_it_finds_a_new_object_once_its_gallerys_alias_is_moved(fleet, trial):
    fleet.home.alias(fleet["recognize"].alias, f"{trial.name}-more")
    trial.finds_the_new_object()


@pytest.mark.long
def test_the_controller_raises_a_slow_stage_and_a_stuck_frame_holds_up_no_other(cluster, tmp_path):
    settings, name = cluster.settings, fresh_name()
    (tmp_path / "own.py").write_text(SLOW % str(tmp_path / "go"))
    stages = {"shrink": {}, "slow": {"run": "own.py:slow", "via": "round-robin", "parallelism": [1, 2]}}
    recognize.set_up(settings, name, Setup({"latency": BOUND, "patience": 2, "stages": stages}, tmp_path / "t.toml"))
    try:
        cluster.submit("recognize", name)
        with Sender(settings) as sender, Outputs(settings, name, ["events", "outcomes", "refused"]) as outputs:
            trial = Trial(cluster, name, sender, outputs)
            trial.raises_the_slow_stage_and_loses_no_frame()
            trial.goes_on_without_a_stuck_frame(tmp_path / "go")
            trial.stops_with_its_controller()
    finally:
        (tmp_path / "go").touch()


class Trial:
    def __init__(self, cluster, name, sender, outputs, sent=0):
        self.cluster, self.name, self.sender, self.outputs, self.got = cluster, name, sender, outputs, outputs.got
        self.job, self.sent = RecognizeJob(cluster.settings, name), sent
        self.id = self.job.find()

    def send(self, stream, number, rgb):
        self.send_raw(encode_frame(stream, number, number / 10, rgb))

    def send_raw(self, payload):
        self.sender.send(topic_name(self.name, "frames"), payload)
        self.sender.flush()
        self.sent += 1

    def settle(self):
        self.outputs.until(lambda: len(self.got["outcomes"]) >= self.sent, "an outcome for every frame")

    def statuses(self, stream):
        return sorted((one["frame"], one["status"]) for one in self.got["outcomes"] if one["stream"] == stream)

    def events(self, stream, count):
        def own():
            return [event for event in self.got["events"] if event["stream"] == stream]

        self.outputs.until(lambda: len(own()) >= count, f"the events of {stream}")
        return own()

    def finds_objects_among_bad_frames(self):
        (coffee, outline, side), first = scene("coffee"), self.sent
        for step in (
            lambda: self.send("door", 0, coffee),
            lambda: self.send_raw(encode_frame("door", 1, 0.1, coffee)[:-3000] + b'"}'),
            lambda: self.send("door", 4, cv2.resize(scene("camera")[0], None, fx=1.5, fy=1.5)),
            lambda: self.send("door", 3, coffee),
            lambda: self.send("door", 5, scene("chelsea")[0]),
            lambda: self.send("door", 6, coffee),
        ):
            step()
            self.settle()
        assert [status for _, status in self.statuses("door")] == [
            "processed",
            "refused",
            "dropped",
            *["processed"] * 3,
        ]
        events = self.events("door", 3)
        assert [(one["frame"], Path(one["object"]).stem) for one in events] == [
            (0, "coffee"),
            (4, "camera"),
            (6, "coffee"),
        ]
        assert abs(events[0]["outline"] - outline).max() < 0.05 * side
        source = f"mediastorm.{self.name}.frames partition 0 offset {first + 1}"
        self.outputs.until(lambda: source in [one["source"] for one in self.got["refused"]], "the refusal")

    def finds_a_gesture(self, clip):
        self.sent += recognize.send(self.cluster.settings, self.name, [clip], ["left"], speed=0.5)["sent"]
        assert [event["gesture"] for event in self.events("left", 1)] == ["swipe"]
        self.settle()
        assert self.events("left", 1)[0] in list(recognize.events(self.cluster.settings, self.name))

    def finds_the_new_object(self):
        numbers, cat = itertools.count(), scene("chelsea")[0]

        def is_found():
            self.send("cat", next(numbers), cat)
            self.settle()
            return self.got["outcomes"][-1].get("events")

        until(is_found, what="the cat")
        assert self.job.find() == self.id

    def raises_the_slow_stage_and_loses_no_frame(self):
        numbers, tiny = itertools.count(), backdrop((32, 24))

        def flood():
            self.send("flood", next(numbers), tiny)
            time.sleep(0.1)

        self.outputs.until(lambda: self.job.find() not in (self.id, None), "a new job", flood)
        self.settle()
        decision = next(one for one in self.decisions() if one["action"] == "raise")
        assert decision["reason"].startswith("slow from 1 to 2")
        assert load_setup(self.cluster.settings, self.name).parallelism == decision["parallelism"]
        vertices = self.job.flink.request("GET", f"/jobs/{self.job.find()}")["vertices"]
        assert [vertex["parallelism"] for vertex in vertices if "STAGE slow" in vertex["name"]] == [2]
        assert self.job.flink.request("GET", f"/jobs/{self.job.find()}/checkpoints")["counts"]["restored"] == 1
        assert [frame for frame, _ in self.statuses("flood")] == list(range(next(numbers)))
        assert set(collections.Counter(status for _, status in self.statuses("flood"))) == {"processed", "dropped"}

    def goes_on_without_a_stuck_frame(self, release):
        self.cluster.submit("recognize", self.name)  # returns once the controller's change is over
        self.send("stuck", 0, scene("coffee")[0])
        self.send("stuck", 1, scene("camera")[0])
        assert [event["frame"] for event in self.events("stuck", 1)] == [1]
        release.touch()
        self.settle()
        assert self.statuses("stuck") == [(0, "dropped"), (1, "processed")]
        assert len(self.got["outcomes"]) == self.sent

    def stops_with_its_controller(self):
        def controllers():
            return [
                one
                for one in psutil.Process().children()
                if self.name in " ".join(one.as_dict(["cmdline"])["cmdline"] or ())
            ]

        assert controllers()
        assert self.cluster.stop("recognize", self.name)["savepoint"]
        until(lambda: not controllers(), what="the controller's end")
        assert self.job.find() is None

    def decisions(self):
        return [
            orjson.loads(line) for line in decisions_path(self.cluster.settings, self.name).read_bytes().splitlines()
        ]
