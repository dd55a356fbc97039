"""The part of `bench shed` that runs the job, and compares it with the library."""

import contextlib
import dataclasses
import tempfile
import time
import uuid
from collections.abc import Iterator
from typing import Any

import orjson
from kafka.structs import TopicPartition

from mediastorm.adapters.kafka import Sender, Topics, consumer, topic_name
from mediastorm.adapters.shedding.model_file import model_path, write_model
from mediastorm.adapters.stack.local import LocalStack
from mediastorm.api import shed
from mediastorm.api.jobs import Jobs
from mediastorm.bench.figures import Figure
from mediastorm.bench.shed_data import synthetic
from mediastorm.errors import ServiceError
from mediastorm.methods.shedding.shedder import Shedder
from mediastorm.settings import Settings

_STEPS = 2000
_WARM_UP = 200
_BUDGET = 0.5
_PATIENCE_SECONDS = 120


def measure_job(settings: Settings, seed: int) -> Iterator[Figure]:
    """On the home's cluster, or on a stack of its own if the home has none."""
    trial = synthetic(steps=_STEPS, seed=seed)
    model = dataclasses.replace(trial.model, options=dataclasses.replace(trial.model.options, budget=_BUDGET))
    names = [source.name for source in model.sources]
    messages = [
        orjson.dumps({"time": step, "values": dict(zip(names, row, strict=True))})
        for step, row in enumerate(trial.values.tolist())
    ]
    got: dict[tuple[int, str], Any] = {}
    with _cluster(settings) as cluster, _scratch_name(cluster) as name:
        write_model(model, model_path(cluster, name))
        shed.submit(cluster, name)
        with Sender(cluster) as sender, contextlib.closing(consumer(cluster)) as reader:
            reader.assign([TopicPartition(topic_name(name, "decisions"), 0)])
            for part in (range(_WARM_UP), range(_WARM_UP, _STEPS)):
                started = time.monotonic()
                for step in part:
                    sender.send(topic_name(name, "readings"), messages[step], partition=0)
                sender.flush()
                while len(got) < part.stop * len(model.tasks):
                    if time.monotonic() - started > _PATIENCE_SECONDS:
                        raise ServiceError(f"the shed job gave only {len(got)} decisions; see {cluster.logs}")
                    for batch in reader.poll(200, max_records=10_000).values():
                        for each in (orjson.loads(message.value) for message in batch):
                            got[each["step"], each["task"]] = each["decision"], each["risk"]
            seconds = time.monotonic() - started

    library, different = Shedder(model), 0
    for step, row in enumerate(trial.values):
        outcome = library.step(row, _BUDGET)
        for task, decision, risk in zip(model.tasks, outcome.decisions, outcome.risks.tolist(), strict=True):
            different += got.get((step, task.name)) != (task.classes[decision], round(risk, 6))
    yield Figure(f"job, decisions of {len(got):,} that differ from the library's", different, at_most=0)
    yield Figure("job, steps of 25 tasks and 100 readings, Kafka to Kafka", (_STEPS - _WARM_UP) / seconds, "steps/s")


@contextlib.contextmanager
def _cluster(settings: Settings) -> Iterator[Settings]:
    if not settings.embedded:
        yield settings
        return
    with tempfile.TemporaryDirectory(prefix="mediastorm-bench-") as home:
        stack = LocalStack(Settings.load(home))
        try:
            yield stack.up()
        finally:
            stack.down()


@contextlib.contextmanager
def _scratch_name(settings: Settings) -> Iterator[str]:
    name = f"bench-shed-{uuid.uuid4().hex[:8]}"
    try:
        yield name
    finally:
        model_path(settings, name).unlink(missing_ok=True)
        Jobs(settings).remove(name)
        with Topics(settings) as topics:
            topics.delete_all(name)
