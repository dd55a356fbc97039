"""The simulated part of `bench filter`: how near each learner comes to a grid search, and how soon."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure as Plot
from matplotlib.ticker import PercentFormatter

from mediastorm.bench.figures import Figure
from mediastorm.filter.algorithm.planner import PLANNED
from mediastorm.filter.algorithm.simulator import World, best_utility, simulate
from mediastorm.filter.bench.chains import Query

_START = (0.01, 0.5, 0.5)
_CAPACITY = 20.0
_SHIFT_AT = 100
_COLOURS = {PLANNED: "#0050a0", "probit": "#cc79a7", "local": "#e69f00", "drift": "#009e73", "safe": "#777777"}


@dataclass(frozen=True)
class _Scenario:
    title: str
    world: World
    targets: dict[int, float | None]  # intervals from the start or the shift: the least median share of the best
    before: World | None = None
    noise: float = 0.0


def _scenarios(data: Query) -> list[_Scenario]:
    def offered(times: float) -> World:
        world = data.trained.world(times * _CAPACITY)
        return dataclasses.replace(world, capacities=[[math.inf], [_CAPACITY], [_CAPACITY]])

    five, ten = offered(5), offered(10)
    fruity = five.arrivals * np.where(five.kinds[:, 0], 4, 1)
    fruity *= five.arrivals.sum() / fruity.sum()
    streams = dataclasses.replace(five, arrivals=np.vstack([five.arrivals, fruity]), weights=np.array([2.0, 1.0]))
    return [
        _Scenario("5x load", five, {50: 0.9, 100: 0.95}),
        _Scenario("10x load", ten, {50: 0.9, 100: 0.95}),
        _Scenario("5x load, 5% noise", five, {100: 0.9}, noise=0.05),
        _Scenario("load 5x to 15x", offered(15), {100: 0.95}, before=five),
        _Scenario("load 15x to 5x", five, {100: 0.95}, before=offered(15)),
        _Scenario("odds of fruit x4", dataclasses.replace(five, arrivals=fruity), {100: 0.95}, before=five),
        _Scenario("replicas", dataclasses.replace(ten, capacities=[[math.inf], [14, 6], [4, 10]]), {500: 0.9}),
        _Scenario("2 streams, sum", streams, {200: None}),
        _Scenario("2 streams, product", dataclasses.replace(streams, objective="product"), {200: None}),
    ]


def measure(data: Query, plots: Path | None, seeds: int) -> Iterator[Figure]:
    plot = Plot(figsize=(12, 8.4), layout="constrained")
    for scenario, axes in zip(_scenarios(data), plot.subplots(3, 3, sharey=True).flat, strict=True):
        lead = [scenario.before] * _SHIFT_AT if scenario.before else []
        length = max(scenario.targets)
        best = np.repeat([best_utility(lead[0]) if lead else 1, best_utility(scenario.world)], [len(lead), length])
        for learner, colour in _COLOURS.items():
            start = [stage.start for stage in data.trained.stages] if learner == PLANNED else _START
            history = simulate(lead + [scenario.world] * length, learner, start, range(seeds), scenario.noise)
            baseline, played = history.baseline / best, (history.played / best).mean(axis=0)
            label, ours = f"{scenario.title}, {learner}", learner == "probit"
            for at, target in scenario.targets.items():
                median = float(np.median(baseline[:, len(lead) + at - 1]))
                yield Figure(f"{label}: median baseline after {at}", median, "of best", target if ours else None)
            yield Figure(f"{label}: mean played in the last 50", float(played[-50:].mean()), "of best")
            intervals = np.arange(len(best)) + 1
            axes.plot(intervals, played, color=colour, label=learner, lw=1.5 if learner == PLANNED else 0.7)
        axes.set(title=scenario.title, xlabel="Interval", ylim=(-0.03, 1.03))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
    plot.axes[0].legend(loc="lower right")
    plot.supylabel("Share of the best utility, as played")
    if plots:
        plots.mkdir(parents=True, exist_ok=True)
        plot.savefig(plots / "filter-learners.png", dpi=80)
