"""`demo shed`: watch four made-up cold rooms, with one reading a minute for all of them."""

import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import lfilter

from mediastorm.api.demos.material import DemoResult, command, made_once
from mediastorm.api.home import Home
from mediastorm.progress import Progress
from mediastorm.shed.api import ShedRun, train

NAME = "demo-shed"

_ROOMS = ("dairy", "fish", "fruit", "meat")
_LIMIT, _BUDGET = 6, 0.25
_MINUTES = {"last-week.csv": 5000, "today.csv": 600}


def run(home: Home, progress: Progress) -> DemoResult:
    folder = made_once(home.settings.home / "demo" / "shed", _make)
    (past, today), tasks = (folder / name for name in _MINUTES), folder / "tasks.toml"
    progress("Training, and choosing what to read", None)
    train(home.settings, NAME, past, tasks)
    steps = ShedRun(home.settings, NAME, today, _BUDGET)
    observed = [{source for one in step.decisions for source in one["observed"]} for step in steps]
    errors = [task["error"] for task in steps.summary()["tasks"].values() if task["error"] is not None]
    return DemoResult(
        f"Took {steps.summary()['spent']:.0%} of the readings, and {1 - np.mean(errors):.1%} of decisions were right.",
        _draw(folder / "result.png", today, observed),
        [
            command("shed", "train", NAME, past, "--tasks", tasks),
            command("shed", "run", NAME, today, "--budget", _BUDGET),
        ],
    )


def _make(folder: Path) -> None:
    random = np.random.default_rng(1)
    for name, minutes in _MINUTES.items():
        degrees = (4 + lfilter([1], [1, -0.99], random.normal(0, 0.25, (minutes, len(_ROOMS))), axis=0)).round(2)
        header = ",".join(["time", *_ROOMS, *(f"{room}-warm" for room in _ROOMS)])
        table = np.column_stack([60 * np.arange(minutes), degrees, degrees > _LIMIT])
        np.savetxt(folder / name, table, "%g", ",", header=header, comments="")
    (folder / "tasks.toml").write_text("\n".join(f'[tasks.{room}-warm]\nsources = ["{room}"]\n' for room in _ROOMS))


def _draw(path: Path, table: Path, observed: list[set[str]]) -> Path:
    with table.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    figure, sources = Figure(figsize=(10, 6), layout="constrained"), sorted(set().union(*observed))
    for axes, source in zip(figure.subplots(len(sources), squeeze=False, sharex=True).flat, sources, strict=True):
        values = np.genfromtxt([row.get(source) or "nan" for row in rows])
        read = [at for at, names in enumerate(observed[: len(rows)]) if source in names]
        axes.plot(values, color="#999999", lw=1)
        axes.plot(read, values[read], ".", color="#0050a0", ms=4)
        axes.axhline(_LIMIT, color="#d55e00", lw=1)
        axes.set_ylabel(source)
    figure.suptitle("The dots are the readings that it chose. They gather where a room is near its limit.")
    figure.supxlabel("Minutes")
    figure.savefig(path, dpi=100)
    return path
