"""The part of `bench shed` that runs the job, and compares it with the library."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import orjson

from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import cluster, scratch_name
from mediastorm.bench.job_driver import JobDriver
from mediastorm.io.kafka.client import topic_name
from mediastorm.progress import Report, ignore
from mediastorm.settings import Settings
from mediastorm.shed.algorithm.shedder import Shedder
from mediastorm.shed.bench.setups import synthetic
from mediastorm.shed.model_file import model_path, write_model

_STEPS = 2000
_WARM_UP = 200
_BUDGET = 0.5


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

    def decide(driver: JobDriver, steps: range) -> float:
        """The seconds that the job takes for them."""
        started = time.monotonic()
        for step in steps:
            driver.sender.send(topic_name(driver.name, "readings"), messages[step], partition=0)
        driver.sender.flush()
        for message in driver.answers(lambda: steps.stop * len(model.tasks) - len(got)):
            each = orjson.loads(message.value)
            got[each["step"], each["task"]] = each["decision"], each["risk"]
        return time.monotonic() - started

    with cluster(settings, report) as home:
        write_model(model, model_path(home.settings, name := scratch_name()))
        with JobDriver(home, "shed", name, ["decisions"]) as driver:
            decide(driver, range(_WARM_UP))
            seconds = decide(driver, range(_WARM_UP, _STEPS))

    library, different = Shedder(model), 0
    for step, row in enumerate(trial.values):
        outcome = library.step(row, _BUDGET)
        for task, decision, risk in zip(model.tasks, outcome.decisions, outcome.risks.tolist(), strict=True):
            different += got.get((step, task.name)) != (task.classes[decision], round(risk, 6))
    yield Figure(f"job, decisions of {len(got):,} that differ from the library's", different, at_most=0)
    yield Figure("job, steps of 25 tasks and 100 readings, Kafka to Kafka", (_STEPS - _WARM_UP) / seconds, "steps/s")
