"""The `shed` job on the real Kafka and Flink."""

import base64
import contextlib
import dataclasses
import json
import time
import uuid

import cv2
import numpy as np
import psutil
import pytest
from kafka import TopicPartition

from mediastorm.adapters.kafka import Sender, Topics, consumer, topic_name
from mediastorm.adapters.shedding.decider import Decider
from mediastorm.adapters.shedding.model_file import model_path, write_model
from mediastorm.adapters.stack.local import LocalStack
from mediastorm.api import shed
from mediastorm.api.jobs import Jobs
from mediastorm.methods.shedding.model import Camera
from support.shedding import coin, vote, walks

pytestmark = pytest.mark.stack


def until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Outputs:
    def __init__(self, settings, name):
        self.got = {kind: [] for kind in ("decisions", "plan", "steps", "refused")}
        self.reader = consumer(settings)
        self.reader.assign([TopicPartition(topic_name(name, kind), 0) for kind in self.got])

    def poll(self):
        for place, messages in self.reader.poll(50, max_records=10_000).items():
            self.got[place.topic.rsplit(".", 1)[1]] += [json.loads(message.value) for message in messages]
        return self.got

    def through(self, step):
        kinds = ("decisions", "steps", "plan")
        until(lambda: all(any(each["step"] >= step for each in self.poll()[kind]) for kind in kinds), f"step {step}")


@pytest.fixture
def name(stack):
    name = f"shed-{uuid.uuid4().hex[:8]}"
    yield name
    Jobs(stack).remove(name)
    with Topics(stack) as topics:
        topics.delete_all(name)
    model_path(stack, name).unlink(missing_ok=True)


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

    jobs = Jobs(stack)
    shed.set_budget(stack, name, 0.4)
    send(range(30))  # before the job starts: a backlog
    job, _ = shed.submit(stack, name)
    outputs = Outputs(stack, name)
    with contextlib.closing(outputs.reader):
        outputs.through(29)
        with Sender(stack) as sender:
            sender.send_all(topic_name(name, "readings"), [b"{oops", b'{"time": 3, "values": {"s0": 1, "zebra": 1}}'])
            sender.flush()
        send(range(30, 60))
        outputs.through(59)

        def checkpoints():
            return jobs.flink.request("GET", f"/jobs/{job}/checkpoints")

        begun = checkpoints()["counts"]["total"]
        until(lambda: (checkpoints()["latest"]["completed"] or {"id": 0})["id"] > begun, "a checkpoint")
        send(range(60, 90))
        outputs.through(89)
        taskmanager = psutil.Process(LocalStack(stack).services()["taskmanager"].pid)
        taskmanager.kill()
        send(range(90, 120))
        until(lambda: not taskmanager.is_running() or taskmanager.status() == psutil.STATUS_ZOMBIE, "its end")
        LocalStack(stack).up()
        outputs.through(119)
        assert checkpoints()["counts"]["restored"] > 0

        assert jobs.stop("shed", name)
        shed.set_budget(stack, name, 0.7)
        send(range(120, 160))
        shed.submit(stack, name)
        outputs.through(159)
        until(lambda: outputs.poll()["plan"][-1]["step"] == 160, "the last plan")
        until(lambda: sum(each["step"] == 159 for each in outputs.poll()["decisions"]) == 4, "the last decisions")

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
