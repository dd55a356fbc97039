"""Watch a running job, and break it."""

import collections
import contextlib
import json
import time

import psutil
import pytest
from kafka import TopicPartition

import mediastorm
from mediastorm.io.kafka.client import consumer, topic_name
from mediastorm.runtime.rest import Flink
from mediastorm.stack.local import LocalStack
from support.waiting import until


class Outputs(contextlib.AbstractContextManager):
    """The JSON lines of a job's topics, each of one partition."""

    def __init__(self, settings, name, kinds):
        self.got, self._reader = collections.defaultdict(list), consumer(settings)
        self._reader.assign([TopicPartition(topic_name(name, kind), 0) for kind in kinds])

    def __exit__(self, *_):
        self._reader.close()

    def until(self, condition, what, meanwhile=lambda: None):
        def poll():
            meanwhile()
            for place, messages in self._reader.poll(50, max_records=10_000).items():
                lines = [line for message in messages for line in message.value.splitlines()]
                self.got[place.topic.rsplit(".", 1)[1]] += map(json.loads, lines)
            return condition()

        until(poll, 120, what)


def checkpoints(settings, id):
    return Flink(settings.flink).request("GET", f"/jobs/{id}/checkpoints")


def take_checkpoint(settings, id):
    """Returns when one that began after this call is complete."""
    begun = max((each["id"] for each in checkpoints(settings, id)["history"]), default=0)
    Flink(settings.flink).request("POST", f"/jobs/{id}/checkpoints", {})
    until(lambda: (checkpoints(settings, id)["latest"]["completed"] or {"id": 0})["id"] > begun, what="a checkpoint")


def restores(settings, id):
    return checkpoints(settings, id)["counts"]["restored"]


def pids(settings):
    return {name: state.pid for name, state in LocalStack(settings).services().items()}


def kill(settings, service):
    psutil.Process(pids(settings)[service]).kill()
    until(lambda: pids(settings)[service] is None, what=f"the end of {service}")


def failed_write(settings, name):
    """Why a write fails while a service is down. The promise is 15 s; the rest allows for a busy machine."""
    start = time.monotonic()
    with mediastorm.open(settings.home) as home, pytest.raises(mediastorm.ServiceError) as raised:
        home.collection(name).delete("nobody")
    assert time.monotonic() - start < 30
    return str(raised.value)
