"""Train a chain of classifiers, run or simulate it here, and feed and steer its job."""

import contextlib
import math
import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.filter import report
from mediastorm.filter.algorithm import simulator
from mediastorm.filter.algorithm.learners import LEARNERS
from mediastorm.filter.algorithm.planner import PLANNED
from mediastorm.filter.control import checked_pin
from mediastorm.filter.fitting import fit_chain
from mediastorm.filter.inputs import read_items
from mediastorm.filter.model import Chain
from mediastorm.filter.model_file import FILES, chain_path, read_chain, write_chain
from mediastorm.filter.stage_file import VECTOR, read_stage_file
from mediastorm.index.namespace import free_path
from mediastorm.index.storage.catalog import Catalog
from mediastorm.io.kafka.client import Sender, topic_name
from mediastorm.io.kafka.size_limit import SizeLimit
from mediastorm.io.stores import open_store
from mediastorm.progress import Progress, no_progress
from mediastorm.records.answers import Refusal
from mediastorm.runtime.control_topics import send_control
from mediastorm.runtime.registry import JOBS
from mediastorm.settings import Settings

__all__ = ["pin", "send", "simulate", "train"]

_Path = str | os.PathLike[str]


def train(
    settings: Settings,
    name: str,
    labels: _Path,
    stages: _Path,
    progress: Progress = no_progress,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Fit the chain of a stage file and keep it under `name`, in place of any earlier one, with a report."""
    path = free_path(settings, FILES, name)
    options, specs = read_stage_file(Path(stages))
    if options.into == name:
        raise UsageError(f"{stages}: into = {name!r} would feed the filter its own output; give it another name")
    kind, unused = ("vectors", "file") if specs[0].features == VECTOR else ("photos", "versioned")
    if getattr(options, unused):
        raise UsageError(f"{stages}: {unused} does nothing for a filter of {kind}; take it out")
    fit = fit_chain(Path(labels), options, specs, progress, encoding)
    figures, page = report.summary(fit), path.with_suffix(".html")
    write_chain(fit.chain, path)
    report.write_report(name, fit, figures, page)
    return {"model": str(path), "report": str(page), **figures, "refused": len(fit.refusals), "refusals": fit.refusals}


def simulate(
    settings: Settings,
    name: str,
    rate: float,
    intervals: int = 200,
    seeds: int = 20,
    learner: str | None = None,
    noise: float = 0.0,
) -> dict[str, Any]:
    """Tune the chain in the queueing simulator. Utilities are for each interval: medians, or means if played."""
    chain = read_chain(chain_path(settings, name))
    learner = learner or chain.options.learner
    if learner not in (known := (PLANNED, *LEARNERS)):
        raise UsageError(f"there is no learner {learner!r}; choose one of {', '.join(known)}")
    if intervals < 1 or seeds < 1 or not 0 <= noise <= 1:
        raise UsageError("give at least one interval and one seed, and a noise from 0 to 1")
    checked_rate(rate)
    world, first = chain.world(rate), chain.stages[0].name
    if rate >= (most := sum(world.capacities[0])):
        raise UsageError(f"the first stage, {first}, sees every item and takes {most:,.0f} a second; give a lower rate")
    starts, seed = [stage.start for stage in chain.stages], chain.options.seed
    history = simulator.simulate([world] * intervals, learner, starts, range(seed, seed + seeds), noise)
    plan, utility = history.plans[np.argsort(history.baseline[:, -1])[len(history.plans) // 2]], history.baseline
    return {
        "best": max(simulator.best_utility(world), float(utility.max())),
        "utility": np.median(utility, axis=0).tolist(),
        "played": history.played.mean(axis=0).tolist(),
        "baseline": {
            stage.name: {"points": plan.points[at].tolist(), "routes": plan.routes[at].tolist(), "pin": None}
            | {"keeps": plan.keep(at).tolist()}
            for at, stage in enumerate(chain.stages)
        },
        "reason": None if np.median(utility[:, -1]) > 0 else _why_nothing(chain, learner, world.loads(plan)),
    }


def _why_nothing(chain: Chain, learner: str, loads: list[float]) -> str:
    if max(loads) < 1:
        return "its false alarms cost as much as its detections earn; lower the stages' `start`, or train on more"
    advice = "lower the `bounds` of the stages before it" if learner == PLANNED else f'use the learner "{PLANNED}"'
    stage = chain.stages[loads.index(max(loads))].name
    return f"the stage {stage} still gets {max(loads):.1f} times what it can take; raise its capacity, or {advice}"


def send(
    settings: Settings, name: str, path: _Path, rate: float | None = None, encoding: str | None = None
) -> dict[str, Any]:
    """Put the photos of a folder, or the records of a file, on the job's input, at most `rate` a second."""
    chain = read_chain(chain_path(settings, name))
    JOBS["filter"].bind(settings, name)
    sent, refused, started = 0, [], time.monotonic()
    limit = SizeLimit(settings, topic_name(name, chain.input))
    with Sender(settings) as sender:
        for batches, refusals in read_items(chain, Path(path), checked_rate(rate), encoding):
            refused += refusals
            for batch in batches:
                time.sleep(max(started + batch.arrived - time.monotonic(), 0))
                for count, message in batch.messages(chain, limit):
                    if isinstance(message, Refusal):
                        refused.append(message)
                    else:
                        sender.send(limit.topic, message, partition=0)
                        sent += count
        sender.flush()
    return {"topic": limit.topic, "sent": sent, "refused": len(refused), "refusals": refused}


def pin(settings: Settings, name: str, stage: str, point: float | str) -> None:
    """Hold a stage at a false-alarm rate, or with "auto" let it learn again."""
    chain = read_chain(chain_path(settings, name))
    checked_pin(chain, stage, point)
    JOBS["filter"].bind(settings, name)
    send_control(settings, name, {"stage": stage, "point": point})


def check_into(settings: Settings, chain: Chain) -> None:
    """Refuse a collection that would take nothing of what the filter accepts. It need not exist yet."""
    if not (into := chain.options.into):
        return
    with contextlib.closing(open_store(settings)) as store:
        catalog = Catalog(store)
        if target := catalog.alias_target(into):
            raise UsageError(f"into = {into!r} is an alias, which has no topics; train with into = {target!r}")
        if not (stored := catalog.find(into)):
            return
    spec, advice = stored.spec, "change the stage file and train again"
    if spec.dim != chain.dim if chain.dim else not spec.of_photos:
        passed = f"vectors of {chain.dim} dimensions" if chain.dim else "photos"
        raise UsageError(f"the filter passes {passed}, and into = {into!r} holds vectors of {spec.dim}; {advice}")
    if chain.dim and spec.versioned != chain.options.versioned:
        raise UsageError(f"into = {into!r} needs versioned = {str(spec.versioned).lower()}; {advice}")


def checked_rate(rate: float | None) -> float | None:
    if rate is not None and not 0 < rate < math.inf:
        raise UsageError(f"the rate is {rate}; give items a second, above 0")
    return rate
