"""Train a load shedder, run it on a table, and feed and steer its job."""

import base64
import collections
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mediastorm.errors import InputError, UsageError
from mediastorm.index.namespace import free_path
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.runtime.control_topics import send_control
from mediastorm.runtime.registry import JOBS
from mediastorm.settings import Settings
from mediastorm.shed.algorithm.model import Model
from mediastorm.shed.cameras import load_frame
from mediastorm.shed.decider import Decider, Step
from mediastorm.shed.fitting import fit_model
from mediastorm.shed.model_file import FILES, model_path, read_model, write_model
from mediastorm.shed.table import ReadingsTable, class_numbers
from mediastorm.shed.task_file import checked_options, read_task_file

__all__ = ["ShedRun", "send", "set_budget", "train"]

_Path = str | os.PathLike[str]
_OF_A_TABLE = {"time", "dates"}


def train(settings: Settings, name: str, table: _Path, tasks: _Path, encoding: str | None = None) -> dict[str, Any]:
    """Fit the model of a task file and keep it under `name`, in place of any earlier one."""
    path = free_path(settings, FILES, name)
    model, rows = fit_model(read_task_file(Path(tasks)), Path(table), encoding)
    write_model(model, path)
    return {
        "model": str(path),
        "steps": len(rows.steps),
        "step": model.options.step,
        "sources": len(model.sources),
        "tasks": {task.name: list(task.classes) for task in model.tasks},
        "refused": rows.counts.total(),
        "refusals": rows.refusals,
    }


class ShedRun:
    """Iterate, once, for the steps of a table; then see `summary`. `options` replace those of the task file."""

    def __init__(
        self,
        settings: Settings,
        name: str,
        table: _Path,
        budget: float | None = None,
        method: str = "bff",
        encoding: str | None = None,
        **options: Any,
    ) -> None:
        _only("run", options, {*_OF_A_TABLE, "step", "ahead", "max_wait", "memory", "prune", "samples", "seed"})
        if options.get("prune") and method != "bff":
            raise UsageError(f"prune belongs to the method bff, not to {method}; leave it out")
        model = _model(settings, name, options if budget is None else {**options, "budget": budget})
        if model.options.budget == "auto":
            raise UsageError("a file has no backlog to follow; give a budget, such as --budget 0.5")
        self._budget = float(model.options.budget)
        self._decider = Decider(model, load_frame, method)
        self._table, self._columns = _read(model, Path(table), encoding)
        self.dated = self._table.dated
        self._truth = {
            task.name: (task.classes, class_numbers(self._table.labels(task.label), task.classes))
            for task in model.tasks
            if self._table.has(task.label)
        }
        self._wrong: collections.Counter[str] = collections.Counter()
        self._risk: dict[str, float] = collections.defaultdict(float)
        self._steps, self._spent = 0, 0.0

    def __iter__(self) -> Iterator[Step]:
        following = None
        for slot, step in enumerate(self._table.steps.tolist()):
            for empty in self._decider.catch_up(following, step):
                yield self._tally(empty, None)
            readings = {name: column[slot] for name, column in self._columns.items()}
            yield self._tally(self._decider.decide(step, readings, self._budget), slot)
            following = step + 1

    def summary(self) -> dict[str, Any]:
        """A task's `error` is the share of its labelled steps that it got wrong, or None without labels."""
        steps = max(self._steps, 1)
        labelled = {name: int(np.sum(numbers != -1)) for name, (_, numbers) in self._truth.items()}
        tasks = {
            name: {"risk": risk / steps, "error": self._wrong[name] / labelled[name] if labelled.get(name) else None}
            for name, risk in self._risk.items()
        }
        counts = self._decider.counts | self._table.counts
        return {
            "steps": self._steps,
            "spent": self._spent / steps,
            "tasks": tasks,
            "counts": counts,
            "refused": self._table.counts.total(),
            "refusals": self._table.refusals,
        }

    def _tally(self, step: Step, slot: int | None) -> Step:
        self._steps, self._spent = self._steps + 1, self._spent + step.spent
        for camera, reason in step.unreadable.items():
            self._table.note("unreadable", f"{self._columns[camera][slot or 0]}: {reason}")
        for task, reason in step.faults.items():
            self._table.note("unreadable", f"task {task} at step {step.step}: {reason}")
        for each in step.decisions:
            self._risk[each["task"]] += each["risk"]
            if slot is not None and each["task"] in self._truth:
                classes, numbers = self._truth[each["task"]]
                self._wrong[each["task"]] += int(numbers[slot]) not in (-1, classes.index(each["decision"]))
        return step


def send(settings: Settings, name: str, table: _Path, encoding: str | None = None, **options: Any) -> dict[str, Any]:
    """Put a table on the `readings` topic, a message a step."""
    _only("send", options, _OF_A_TABLE)
    model = _model(settings, name, options)
    JOBS["shed"].bind(settings, name)
    rows, columns = _read(model, Path(table), encoding)
    limit = SizeLimit(settings, topic_name(name, "readings"))
    with Sender(settings) as sender:
        for slot, step in enumerate(rows.steps.tolist()):
            # A null tells the job not to wait for that source.
            values = {source.name: None for source in model.sources}
            values |= {source: _sendable(column[slot], rows) for source, column in columns.items()}
            message = orjson.dumps({"time": step * model.options.step, "values": values})
            if limit.admits(len(message)):
                sender.send(limit.topic, message, partition=0)
            else:
                rows.note("unreadable", f"step {step}: {limit.too_large(len(message))}")
        sender.flush()
    return {"steps": len(rows.steps), "refused": rows.counts.total(), "refusals": rows.refusals}


def set_budget(settings: Settings, name: str, budget: float | str) -> None:
    """A share from 0 to 1, or "auto"."""
    _model(settings, name, {"budget": budget})
    JOBS["shed"].bind(settings, name)
    send_control(settings, name, {"budget": budget})


def _only(verb: str, options: dict[str, Any], acting: set[str]) -> None:
    if idle := sorted(options.keys() - acting):
        raise UsageError(f"{idle[0]} does nothing in `shed {verb}`, which takes {', '.join(sorted(acting))}")


def _model(settings: Settings, name: str, options: dict[str, Any]) -> Model:
    model = read_model(model_path(settings, name))
    return dataclasses.replace(model, options=checked_options(name, options, model.options))


def _read(model: Model, path: Path, encoding: str | None) -> tuple[ReadingsTable, dict[str, list[Any]]]:
    table = ReadingsTable(
        path, {source.name: source.camera is not None for source in model.sources}, model.options, encoding
    )
    table.align(model.options)
    columns = {}
    for source in model.sources:
        if table.has(source.name):
            columns[source.name] = table.readings(source.name)
        else:
            table.note("unreadable", f"{path} has no column {source.name!r}, so that source is missing at every step")
    return table, columns


def _sendable(reading: Any, table: ReadingsTable) -> Any:
    try:
        return base64.b64encode(load_frame(reading)).decode() if isinstance(reading, str) else reading
    except InputError as error:
        table.note("unreadable", f"{reading}: {error}")
        return None
