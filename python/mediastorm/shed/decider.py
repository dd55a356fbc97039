"""From a step's readings by name to its decisions by name. Files and the job both go through here."""

import dataclasses
import io
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mediastorm.errors import InputError
from mediastorm.shed.algorithm.model import LONGEST_PAUSE, Model
from mediastorm.shed.algorithm.shedder import Shedder
from mediastorm.shed.cameras import measures, read_pixels
from mediastorm.shed.classifiers import own_classifiers

# A number; for a camera, text that leads to its frame; or None, for a source that sent nothing usable.
Readings = Mapping[str, float | str | None]

COUNTS = ("observed", "shed", "missing", "late", "repeated", "not_numeric", "unknown", "unreadable", "skipped_steps")


@dataclass(frozen=True)
class Step:
    """One step's results. `decisions` has a dictionary for each task, as on the `decisions` topic."""

    step: int
    time: float
    budget: float
    spent: float
    decisions: list[dict[str, Any]]
    unreadable: dict[str, str]  # camera: why its frame gave no number
    faults: dict[str, str]  # task: why it was decided by its stand-in, and not by the user's classifier


class Decider:
    """Steps must be given in rising order. `load` turns a camera's reading into the bytes of its frame."""

    def __init__(self, model: Model, load: Callable[[str], bytes], method: str = "bff") -> None:
        self.model = model
        self.counts = dict.fromkeys(COUNTS, 0)
        self._load = load
        self._shedder = Shedder(model, method, own_classifiers(model))
        self._measures = measures(model)
        self._names = [source.name for source in model.sources]
        self._total_cost = sum(source.cost for source in model.sources)

    def catch_up(self, next_step: int | None, step: int) -> Iterator[Step]:
        """Pass the steps from `next_step` up to `step`, which had no readings."""
        if next_step is None:
            return
        if step - next_step > LONGEST_PAUSE:
            self._shedder.skip(step - next_step)
            self.counts["skipped_steps"] += step - next_step
        else:
            yield from (self.decide(empty, {}, 0.0) for empty in range(next_step, step))

    def decide(self, step: int, readings: Readings, budget: float) -> Step:
        sent = [readings.get(name) for name in self._names]
        unreadable: dict[str, str] = {}

        def observe(index: int) -> float:
            source = self.model.sources[index]
            try:
                return self._measures[source.name](read_pixels(self._load(str(sent[index]))))
            except InputError as error:
                unreadable[source.name] = str(error)
                return math.nan

        ahead = self.model.options.ahead
        values = np.array([math.nan if value is None or isinstance(value, str) else value for value in sent])
        costly = np.array([isinstance(value, str) for value in sent])
        outcome = self._shedder.step(values, budget, costly=costly, observe=observe, ahead=ahead)

        missing = len(outcome.failed) - len(unreadable) if ahead else sent.count(None)
        self.counts["observed"] += len(outcome.observed)
        self.counts["missing"] += missing
        self.counts["unreadable"] += len(unreadable)
        self.counts["shed"] += len(sent) - len(outcome.observed) - missing - len(unreadable)
        time = round(step * self.model.options.step, 6)
        observed = {self._names[index] for index in outcome.observed.tolist()}
        results = zip(self.model.tasks, outcome.decisions.tolist(), outcome.risks.tolist(), strict=True)
        decisions = [
            {
                "step": step,
                "time": time,
                "task": task.name,
                "decision": task.classes[decision],
                "risk": round(risk, 6),
                "observed": [name for name in task.sources if name in observed],
            }
            for task, decision, risk in results
        ]
        faults = {self.model.tasks[task].name: reason for task, reason in outcome.faults.items()}
        return Step(step, time, budget, outcome.spent / self._total_cost, decisions, unreadable, faults)

    def plan(self, budget: float) -> list[str]:
        return [self._names[index] for index in self._shedder.plan(budget)]

    def save_memory(self) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, **vars(self._shedder.memory))
        return buffer.getvalue()

    def load_memory(self, data: bytes) -> None:
        with np.load(io.BytesIO(data), allow_pickle=False) as saved:
            fields = {name: each if each.ndim else each.item() for name, each in saved.items()}
        self._shedder.memory = dataclasses.replace(self._shedder.memory, **fields)
