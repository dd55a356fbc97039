"""The part of `bench shed` that runs the job, and compares it with the library."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import orjson
from kafka.structs import TopicPartition

from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import cluster
from mediastorm.bench.photo_vectors import Report
from mediastorm.bench.scratch_job import scratch_name
from mediastorm.errors import ServiceError
from mediastorm.io.kafka.client import Sender, consumer, topic_name
from mediastorm.settings import Settings
from mediastorm.shed import api
from mediastorm.shed.algorithm.shedder import Shedder
from mediastorm.shed.bench.setups import synthetic
from mediastorm.shed.model_file import FILES, model_path, write_model
from mediastorm.stack.locking import ignore

_STEPS = 2000
_WARM_UP = 200
_BUDGET = 0.5
_PATIENCE_SECONDS = 120


def measure_job(settings: Settings, seed: int, report: Report = ignore) -> Iterator[Figure]:
    """On the home's cluster, or on a stack of its own if the home has none."""
    trial = synthetic(steps=_STEPS, seed=seed)
    model = dataclasses.replace(trial.model, options=dataclasses.replace(trial.model.options, budget=_BUDGET))
    names = [source.name for source in model.sources]
    messages = [
        orjson.dumps({"time": step, "values": dict(zip(names, row, strict=True))})
        for step, row in enumerate(trial.values.tolist())
    ]
    got: dict[tuple[int, str], Any] = {}
    with cluster(settings, report) as home, scratch_name(home.settings, FILES) as name:
        settings = home.settings
        write_model(model, model_path(settings, name))
        api.submit(settings, name)
        with Sender(settings) as sender, contextlib.closing(consumer(settings)) as reader:
            reader.assign([TopicPartition(topic_name(name, "decisions"), 0)])
            for part in (range(_WARM_UP), range(_WARM_UP, _STEPS)):
                started = time.monotonic()
                for step in part:
                    sender.send(topic_name(name, "readings"), messages[step], partition=0)
                sender.flush()
                while len(got) < part.stop * len(model.tasks):
                    if time.monotonic() - started > _PATIENCE_SECONDS:
                        raise ServiceError(f"the shed job gave only {len(got)} decisions; see {settings.logs}")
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
