"""The job's rules, on messages and a clock that the test controls. test_job.py runs the job itself."""

import base64
import collections
import dataclasses
import json

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mediastorm.shed import decider
from mediastorm.shed.algorithm.model import Camera
from mediastorm.shed.algorithm.shedder import Shedder
from mediastorm.shed.stream import ShedMessage, Stream, topic_partition
from support.shedding import coin, model_of, vote, walks

NOW = 1_800_000_000


class Feed:
    def __init__(self, model):
        self.now, self.state, self.ends, self.unread = float(NOW), {}, collections.Counter(), []
        self.out = collections.defaultdict(list)
        self.restart(model)

    def restart(self, model):
        self.stream = Stream(model, self.state, lambda: dict(self.ends), lambda: self.now)

    def send(self, document, partition=0, kind="readings"):
        payload = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.unread.append(
            ShedMessage(kind, kind, partition, self.ends[topic_partition(kind, partition)], self.now, payload)
        )
        self.ends[topic_partition(kind, partition)] += 1

    def row(self, time, partition=0, **values):
        self.send({"time": time, "values": values}, partition)

    def turn(self, wait=0.0, held=lambda message: False):
        self.now += wait
        batch = [message for message in self.unread if not held(message)]
        self.unread = [message for message in self.unread if held(message)]
        for kind, payload in self.stream.turn(batch):
            self.out[kind].append(json.loads(payload))
        return [summary["step"] for summary in self.out["steps"]]

    @property
    def counts(self):
        return {name: count for name, count in self.out["steps"][-1]["counts"].items() if count}


def three(**options):
    tasks = [vote(f"t{name}", **{name: 0.9}) for name in "abc"]
    return model_of(map(coin, "abc"), tasks, **{"budget": 1, **options})


def named(values):
    return {f"s{index}": value for index, value in enumerate(values)}


@pytest.mark.parametrize("ahead", [False, True])
def test_decisions_equal_the_librarys_across_restarts(ahead):
    trial = walks(budget=0.4, ahead=ahead, prune=True)
    feed, library = Feed(trial.model), Shedder(trial.model)
    for step, values in enumerate(trial.values[:40]):
        wanted = feed.out["plan"][-1]["sources"] if ahead and step else list(named(values))
        for index, name in enumerate(wanted):
            feed.send({"time": step, "source": name, "value": named(values)[name]}, partition=index % 3)
            if index == 2:
                feed.turn()
                feed.restart(trial.model)
        assert feed.turn()[-1] == step
        expected = library.step(values, 0.4, ahead=ahead)
        decisions = feed.out["decisions"][-3:]
        assert [each["decision"] for each in decisions] == ["-+"[label] for label in expected.decisions]
        assert [each["risk"] for each in decisions] == pytest.approx(expected.risks, abs=1e-6)
        assert {name for each in decisions for name in each["observed"]} == {f"s{i}" for i in expected.observed}
    assert not feed.out["refused"]
    assert set(feed.state) == {"head", "memory"}


def test_each_kind_of_bad_reading_is_counted_and_costs_the_others_nothing():
    feed = Feed(three())
    feed.row(0, a=1, b="warm", zebra=1)
    feed.row(0, a=0, c=None)
    for junk in (b"\xff\xd8\n\x00\n", b"", b"[1]", b'{"time": true, "values": {}}', b'{"time": 0}'):
        feed.send(junk)
    feed.row(NOW * 10, a=1)
    assert feed.turn() == [0]
    assert [each["observed"] for each in feed.out["decisions"]] == [["a"], [], []]
    assert feed.out["decisions"][0]["decision"] == "1"
    feed.row(0, b=1)
    feed.send(b'{"time": 1, "source": "a", "value": NaN}\n{"time": "1", "values": {"a": "1", "b": true, "c": 1e30}}')
    assert feed.turn() == [0, 1]
    faults = {"late": 1, "repeated": 1, "not_numeric": 1, "unknown": 1, "unreadable": 7}
    assert feed.counts == {"observed": 4, "missing": 2, **faults}
    assert collections.Counter(each["count"] for each in feed.out["refused"]) == faults
    assert feed.out["refused"][0]["source"] == "readings, partition 0, offset 0"


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("0123456789 -+:/.TZapm\xe9", max_size=25),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abz"), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(["time", "source", "value", "image", "values", "budget", "from"]), ANY_JSON))
@example({"time": "2024-01-01 10:00 +99:00", "values": {"a": 1}})
@example({"time": -1e13, "values": {"a": 10**400}})
@example(b"[" * 1020 + b"]" * 1020)
def test_no_message_stops_the_job(document):
    feed = Feed(three())
    feed.row(NOW - 2, a=1, b=1, c=1)
    feed.turn()
    for kind in ("readings", "control"):
        feed.send(document, kind=kind)
    feed.row(NOW - 1, a=1, b=1, c=1)
    assert feed.turn() == [NOW - 2, NOW - 1]


def test_a_turn_tallies_each_reading_once():
    feed = Feed(three(budget=0.34))
    feed.row(0, a=1, b=0, c=None, zebra=1)
    feed.send(b"{oops")
    feed.send(b"{oops", kind="control")
    feed.turn()
    assert feed.stream.tally == {"read": 4, "accepted": 1, "shed": 1, "refused": 2}
    feed.turn()
    assert not +feed.stream.tally


def test_a_silent_partition_delays_a_step_by_the_lateness_and_no_more():
    feed = Feed(three())
    feed.row(0, partition=1, b=1, c=1)
    for step in range(4):
        feed.row(step, a=1)
    assert feed.turn(4.9) == [0]
    assert feed.turn(0.2) == [0, 1, 2, 3]
    assert (len(feed.out["decisions"]), feed.counts["missing"]) == (12, 6)
    assert not feed.stream.waiting


def test_a_partition_that_is_only_unread_is_waited_for():
    feed = Feed(three())
    for step in range(30):
        feed.row(step, a=1, b=1)
        feed.row(step, partition=1, c=1)
    assert feed.turn(3600, held=lambda message: message.partition == 1) == []
    assert feed.turn(10) == list(range(30))
    assert feed.counts == {"observed": 90}


def test_a_long_backlog_with_a_dead_source_is_decided_as_it_is_read():
    feed = Feed(three())
    for step in range(100):
        feed.row(step, a=1, b=1)
    assert feed.turn(60, held=lambda message: message.offset > 50) == list(range(40))


def test_an_offset_with_no_message_behind_it_is_given_up_on():
    feed = Feed(three())
    feed.ends.update(["readings:3", "control:0"])
    feed.row(0, a=1)
    assert [feed.turn(8) for _ in range(7)][-1] == [0]


def test_a_live_step_stays_open_until_it_is_over_whatever_one_fast_clock_says():
    feed = Feed(three(step=300))
    for ahead in (0, 300, 600):
        feed.row(NOW + ahead, a=1)
    assert feed.turn(250) == []
    feed.row(NOW + 250, b=1)
    assert feed.turn(54) == []
    assert feed.turn(2) == [NOW // 300]


@pytest.mark.parametrize(("wrong", "sources"), [(50, "a"), (10**6, "abc")])
def test_one_wrong_time_does_not_make_the_next_readings_late(wrong, sources):
    feed = Feed(three())
    feed.row(0, a=1, b=1, c=1)
    feed.row(wrong, **dict.fromkeys(sources, 1))
    assert feed.turn(600) == [0]
    feed.row(1, a=1, b=1, c=1)
    assert feed.turn() == [0, 1]


def test_a_short_pause_gets_decisions_and_a_long_one_is_counted():
    feed = Feed(three())
    for step in (0, 3, 1004, 1005):
        feed.row(step, a=1, b=1, c=1)
    assert feed.turn(6) == [0, 1, 2, 3, 1004, 1005]
    assert feed.counts == {"observed": 12, "missing": 6, "skipped_steps": 1000}


def test_the_control_topic_sets_the_budget_at_once_or_from_a_time():
    feed = Feed(three())
    for control in ({"budget": 0.34}, {"budget": 0, "from": "1970-01-01T00:00:02Z"}, {"budget": 50}):
        feed.send(control, kind="control")
    for step in range(3):
        feed.row(step, a=1, b=1, c=1)
    assert feed.turn(held=lambda message: message.kind == "control") == []
    feed.turn()
    feed.restart(three())
    feed.row(3, a=1, b=1, c=1)
    feed.turn()
    assert [each["spent"] for each in feed.out["steps"]] == [0.333333, 0.333333, 0, 0]
    assert "share from 0 to 1" in feed.out["refused"][0]["reason"]


def test_an_automatic_budget_follows_the_backlog_and_not_a_wait_for_a_silent_source():
    feed = Feed(three(budget="auto"))
    for step, delay in enumerate([0, 6, 60, 1]):
        feed.row(step, a=1, b=1, c=1)
        feed.turn(delay)
    feed.row(4, a=1)
    feed.turn()
    feed.turn(6)
    assert [each["budget"] for each in feed.out["steps"]] == [1, 0.5, 0.05, 1, 1]


def test_a_model_trained_again_keeps_its_place_and_its_open_readings():
    feed = Feed(three())
    feed.row(0, a=1, b=1, c=1)
    feed.row(1, a=1)
    feed.turn()
    feed.restart(model_of([coin("a"), coin("d")], [vote("new", a=0.9, d=0.6)], budget=1))
    feed.row(0, a=0)
    feed.row(1, d=0)
    assert feed.turn() == [0, 1]
    assert (feed.out["decisions"][-1]["observed"], feed.counts["late"]) == (["a", "d"], 1)


def test_a_shed_frame_is_never_decoded_and_a_damaged_one_is_counted(monkeypatch):
    decoded = []
    decode = decider.read_pixels
    monkeypatch.setattr(decider, "read_pixels", lambda data: decoded.append(data) or decode(data))
    model = three(budget=1 / 3)
    cameras = tuple(dataclasses.replace(source, camera=Camera("brightness")) for source in model.sources)
    feed = Feed(dataclasses.replace(model, sources=cameras))
    white = cv2.imencode(".jpg", np.full((60, 80, 3), 255, np.uint8))[1].tobytes()
    for step in range(30):
        for name, frame in {"a": white, "b": white, "c": white[:-30]}.items():
            feed.send({"time": step, "source": name, "image": base64.b64encode(frame).decode()})
    feed.turn()
    assert len(decoded) == 30 == feed.counts["observed"] + feed.counts["unreadable"]
    assert {each["id"] for each in feed.out["refused"]} == {"c"}
    assert {each["decision"] for each in feed.out["decisions"] if each["observed"]} == {"1"}
