"""Jobs follow their load."""

import json

import pytest

from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.runtime.naming import autoscaler_log
from mediastorm.runtime.rest import Flink
from mediastorm.runtime.scaling import Progress, Scaler
from support.homes import fresh_name
from support.pictures import coffee, encoded
from support.waiting import until


def history(offered, can_do, lowers=True, most=8):
    """The subtasks in each period of a job that does `can_do(subtasks)` messages in one."""
    scaler, subtasks, arrived, done, seen = Scaler(2, lowers), 2, 0, 0, []
    for period, count in enumerate(offered):
        arrived += count
        done = min(arrived, done + can_do(subtasks))
        change = scaler.see(Progress(period, arrived, done), subtasks, most)
        seen.append(subtasks := change.parallelism if change else subtasks)
    return seen


def steps(seen):
    return [count for at, count in enumerate(seen) if not at or count != seen[at - 1]]


@pytest.mark.parametrize(("lowers", "expected"), [(True, [2, 4, 8, 4, 2]), (False, [2, 4, 8])])
def test_a_storm_raises_the_parallelism_and_calm_lowers_it(lowers, expected):
    assert steps(history([700] * 40 + [10] * 40, lambda subtasks: 100 * subtasks, lowers)) == expected


@pytest.mark.parametrize("load", range(50, 800, 70))
def test_no_steady_load_makes_it_swing(load):
    assert len(set(history([load] * 300, lambda subtasks: 100 * subtasks)[100:])) == 1


def test_it_gives_back_subtasks_that_gain_nothing_and_leaves_an_outage_and_the_limit_alone():
    assert steps(history([500] * 40, lambda _: 200)) == [2, 4, 2]
    assert steps(history([500] * 40, lambda _: 0)) == [2]
    assert steps(history([900] * 40, lambda subtasks: 100 * subtasks, most=5)) == [2, 4]


@pytest.mark.stack
@pytest.mark.long
def test_a_backlog_rescales_a_running_job_in_place_and_nothing_is_lost(configured):
    home, name = configured(max_parallelism=4, rescale_seconds=10), fresh_name()
    flink, photo, sent = Flink(home.settings.flink), encoded(coffee((1200, 800)), "JPEG", quality=30), 0
    collection = home.create(name, features="mpeg7")
    try:
        home.submit("index", name, 1)
        id = home.submit("extract", name)["id"]
        with Sender(home.settings) as sender:
            while flink.parallelism(id) != 4:
                assert sent < 30_000
                for number in range(sent, sent := sent + 250):
                    sender.send(topic_name(name, "images"), photo, key=b"%d" % number)
                until(lambda: collection.count() > sent - 1800 or flink.parallelism(id) == 4, pause=1)
            sender.flush()
        until(lambda: collection.count() == sent, 300, pause=2)
        assert not flink.job(id).ended
        first = json.loads(autoscaler_log(home.settings).read_text().splitlines()[0])
        assert (first["job"], first["name"], first["parallelism"]) == ("extract", name, 4)
    finally:
        home.drop(name)
