"""The `shed` job on the real Kafka and Flink."""

import base64
import dataclasses
import json

import cv2
import numpy as np
import pytest

from mediastorm.bench.scratch_job import scratch_name
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.runtime.jobs import Jobs
from mediastorm.shed import api as shed
from mediastorm.shed.algorithm.model import Camera
from mediastorm.shed.decider import Decider
from mediastorm.shed.model_file import FILES, model_path, write_model
from mediastorm.stack.local import LocalStack
from support.jobs import Outputs, checkpoints, counters, kill_taskmanager, take_checkpoint
from support.shedding import coin, vote, walks
from support.waiting import until

pytestmark = [pytest.mark.stack, pytest.mark.long]


@pytest.fixture
def name(stack):
    with scratch_name(stack, FILES) as name:
        yield name


def test_the_job_decides_as_the_library_does_through_bad_input_a_crash_and_a_savepoint(stack, name):
    trial = walks(budget=1)
    camera = dataclasses.replace(coin("camera"), camera=Camera("brightness"))
    model = dataclasses.replace(
        trial.model, sources=(*trial.model.sources, camera), tasks=(*trial.model.tasks, vote("lit", camera=0.9))
    )
    write_model(model, model_path(stack, name))
    shades = [cv2.imencode(".jpg", np.full((48, 64, 3), shade, np.uint8))[1].tobytes() for shade in (0, 255)]
    rows = [
        {f"s{index}": float(value) for index, value in enumerate(values)}
        | {"camera": base64.b64encode(shades[step // 3 % 2]).decode()}
        for step, values in enumerate(trial.values[:160])
    ]
    for row in rows[20:30]:  # partition 1 falls silent
        for source in list(row)[1::4]:
            del row[source]
    places = {source.name: index % 4 for index, source in enumerate(model.sources)}

    def send(steps, keep=lambda source: True):
        with Sender(stack) as sender:
            for step in steps:
                for source, value in filter(lambda item: keep(item[0]), rows[step].items()):
                    reading = {"time": step, "source": source, "image" if source == "camera" else "value": value}
                    sender.send(topic_name(name, "readings"), json.dumps(reading).encode(), places[source])
            sender.flush()

    def through(step):
        def done():
            decided = {each["task"] for each in outputs.got["decisions"] if each["step"] == step}
            last = [max((each["step"] for each in outputs.got[kind]), default=-1) for kind in ("steps", "plan")]
            return len(decided) == 4 and last == [step, step + 1]

        outputs.until(done, f"step {step}")

    assert shed.status(stack, name) is None
    shed.set_budget(stack, name, 0.4)
    send(range(30))  # before the job starts: a backlog
    job, _ = shed.submit(stack, name)
    with Outputs(stack, name, ("decisions", "plan", "steps", "refused")) as outputs:
        through(29)
        with Sender(stack) as sender:
            sender.send_all(topic_name(name, "readings"), [b"{oops", b'{"time": 3, "values": {"s0": 1, "zebra": 1}}'])
            sender.flush()
        send(range(30, 60))
        through(59)
        take_checkpoint(stack, job)
        counts = outputs.got["steps"][-1]["counts"]
        read = sum(map(len, rows[:60])) + 3
        counted = {"read": read, "accepted": counts["observed"], "shed": counts["shed"], "refused": 3}
        until(lambda: counters(stack, job) == counted, what=counted)
        send(range(60, 90))
        through(89)
        kill_taskmanager(stack)
        send(range(90, 120))
        LocalStack(stack).up()
        through(119)
        assert checkpoints(stack, job)["counts"]["restored"] > 0

        assert Jobs(stack).stop("shed", name)
        shed.set_budget(stack, name, 0.7)
        send(range(120, 160))
        shed.submit(stack, name)
        through(159)

    library = Decider(model, base64.b64decode)
    expected = {}
    for step, row in enumerate(rows):
        for decision in library.decide(step, row, 0.4 if step < 120 else 0.7).decisions:
            expected[step, decision["task"]] = decision
    got = outputs.got
    assert {(each["step"], each["task"]) for each in got["decisions"]} == set(expected)
    assert all(each == expected[each["step"], each["task"]] for each in got["decisions"])
    assert sum(each["step"] == 59 for each in got["steps"]) == 1  # it was restored, not started again
    assert got["steps"][-1]["counts"] == library.counts | {"late": 1, "unknown": 1, "unreadable": 1}
    assert sorted(each["count"] for each in got["refused"]) == ["late", "unknown", "unreadable"]
    assert got["plan"][-1] == {"step": 160, "time": 160, "budget": 0.7, "sources": library.plan(0.7)}
    assert shed.status(stack, name) == got["steps"][-1] | {"plan": library.plan(0.7)}
