"""`bench shed`: error against the share shed for the four methods, and what planning and cameras cost."""

import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from mediastorm.bench.figures import Figure
from mediastorm.errors import UsageError
from mediastorm.shed.algorithm.shedder import METHODS, Shedder
from mediastorm.shed.bench import footage, setups, splits
from mediastorm.shed.bench.plots import Curves, plot
from mediastorm.shed.bench.round_robin import round_robin
from mediastorm.shed.bench.setups import Trial

SHARES = (20, 40, 50, 60, 80)
_AHEAD, _ROUND_ROBIN = "bff ahead", "round-robin"
_BASELINES = ("bayes", "tasks", "random", _ROUND_ROBIN)
_CAMERA_SEEDS = 5


def measure(data: Path | None, plots: Path | None, seed: int, steps: int) -> Iterator[Figure]:
    """Without `data`, only the synthetic set-up is measured."""
    for needed in ("series/traffic/los_speed.csv", "series/occupancy.csv", "video") if data else ():
        if data and not (data / needed).exists():
            raise UsageError(f"{data} has no {needed}; docs/jobs/shed.md lists the files")
    panels: dict[str, Curves] = {}
    yield from _synthetic(panels, seed, steps)
    yield from _scaling(min(steps, 200))
    if data:
        yield from _traffic(panels, setups.traffic(data / "series/traffic", seed))
        panels["Occupancy: error"] = _sweep(setups.occupancy(data / "series/occupancy.csv", seed), (50, 75))[0]
        yield from splits.measure(data / "series", seed)
        yield from _cameras(footage.footage(data / "video"), seed)
    if plots:
        plot(panels, plots / "shed.png")


def decisions(trial: Trial, method: str, shed: int) -> np.ndarray:
    if method == _ROUND_ROBIN:
        return round_robin(trial, (100 - shed) / 100)
    shedder = Shedder(trial.model, method.removesuffix(" ahead"))
    return np.array([shedder.step(row, (100 - shed) / 100, ahead=method == _AHEAD).decisions for row in trial.values])


def _sweep(trial: Trial, shares: Sequence[int]) -> tuple[Curves, Curves]:
    """Error, and disagreement with the decisions made with no shedding: method, then share shed."""
    unshed = decisions(trial, "random", 0)
    errors: Curves = {}
    changes: Curves = {}
    for method in (*METHODS, _AHEAD, _ROUND_ROBIN):
        decided = {0: unshed} | {shed: decisions(trial, method, shed) for shed in shares}
        errors[method] = {shed: float(np.mean(each != trial.truth)) for shed, each in decided.items()}
        changes[method] = {shed: float(np.mean(each != unshed)) for shed, each in decided.items()}
    return errors, changes


def _listed(title: str, curves: Curves, shares: Sequence[int]) -> Iterator[Figure]:
    for shed in shares:
        for method, curve in curves.items():
            yield Figure(f"{title}, {shed}% shed, {method}", 100 * curve[shed], "%")


def _against_random(curves: Curves, shed: int, method: str = "bff") -> float:
    return _ratio(curves[method][shed], curves["random"][shed])


def _ratio(ours: float, theirs: float) -> float:
    return ours / theirs if theirs else 1.0 if not ours else float("inf")


def _synthetic(panels: dict[str, Curves], seed: int, steps: int) -> Iterator[Figure]:
    errors = panels["Synthetic: error"] = _sweep(setups.synthetic(steps=steps, seed=seed), SHARES)[0]
    yield Figure("synthetic error, nothing shed", 100 * errors["bff"][0], "%")
    yield from _listed("synthetic error", errors, SHARES)
    for shed in (40, 50):
        yield Figure(f"synthetic error, {shed}% shed, bff / random", _against_random(errors, shed), at_most=0.3)
        yield Figure(f"synthetic error, {shed}% shed, bff ahead / random", _against_random(errors, shed, _AHEAD))
    closest = max(_ratio(errors["bff"][shed], errors[other][shed]) for shed in SHARES for other in _BASELINES)
    yield Figure("synthetic error, 20-80% shed, highest bff / best baseline", closest, at_most=1)
    fitted = setups.synthetic(steps=steps, seed=seed, fitted=True)
    for method, shed in (("bff", 0), ("bff", 50), ("random", 50)):
        error = float(np.mean(decisions(fitted, method, shed) != fitted.truth))
        yield Figure(f"synthetic error with fitted classifiers, {shed}% shed, {method}", 100 * error, "%")


def _scaling(steps: int) -> Iterator[Figure]:
    trials = {tasks: setups.synthetic(tasks, 500) for tasks in (100, 1000)}
    shedders = {tasks: Shedder(trial.model) for tasks, trial in trials.items()}
    seconds: dict[int, list[float]] = {tasks: [] for tasks in trials}
    for start in range(0, steps, 20):  # in turns, so that a busy machine slows both alike
        for tasks, trial in trials.items():
            started = time.process_time()
            for row in trial.values[start : start + 20]:
                shedders[tasks].step(row, 0.5)
            seconds[tasks].append((time.process_time() - started) / 20)
    typical = {tasks: statistics.median(each) for tasks, each in seconds.items()}
    for tasks, each in typical.items():
        yield Figure(f"planning a step at 50% shed, {tasks} tasks", 1000 * each, "ms")
    yield Figure("planning a step, 1000 tasks / 100 tasks", typical[1000] / typical[100], at_most=12)


def _traffic(panels: dict[str, Curves], trial: Trial) -> Iterator[Figure]:
    errors, changes = _sweep(trial, SHARES)
    panels["Traffic: error"], panels["Traffic: decisions changed by shedding"] = errors, changes
    yield Figure("traffic error, nothing shed", 100 * errors["bff"][0], "%")
    yield from _listed("traffic error", errors, (50, 80))
    yield from _listed("traffic decisions changed", changes, (50, 80))
    for shed, target in ((50, 0.35), (80, 0.5)):
        title = f"traffic decisions changed, {shed}% shed"
        yield Figure(f"{title}, bff / random", _against_random(changes, shed), at_most=target)
        yield Figure(f"{title}, bff ahead / random", _against_random(changes, shed, _AHEAD))
    yield Figure("traffic error, 80% shed, bff / random", _against_random(errors, 80), at_most=1)


def _cameras(video: footage.Footage, seed: int) -> Iterator[Figure]:
    cv2.setNumThreads(1)
    unshed, _ = footage.watch(video, "bff", 1, seed)
    cases = [("random", 0)] + [(method, shed) for shed in (50, 80) for method in ("bff", "random")]
    seconds: dict[tuple[str, int], list[float]] = {case: [] for case in cases}
    changed: dict[tuple[str, int], list[float]] = {case: [] for case in cases}
    for repeat in range(_CAMERA_SEEDS):
        for method, shed in cases:
            decided, spent = footage.watch(video, method, (100 - shed) / 100, seed + repeat)
            seconds[method, shed].append(spent)
            changed[method, shed].append(float(np.mean(decided != unshed)))
    full = statistics.median(seconds[cases[0]])
    yield Figure("cameras, processor time a frame, nothing shed", 1000 * full / len(video.jpegs), "ms")
    for method, shed in cases[1:]:
        saved = 1 - statistics.median(seconds[method, shed]) / full
        yield Figure(f"cameras, processor time saved, {shed}% shed, {method}", 100 * saved, "%")
        yield Figure(
            f"cameras, decisions changed, {shed}% shed, {method}", 100 * statistics.mean(changed[method, shed]), "%"
        )
