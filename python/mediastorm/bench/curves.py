"""Recall against queries a second."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mediastorm.bench.datasets import Truth
from mediastorm.bench.figures import plot_file
from mediastorm.bench.turns import TRIALS
from mediastorm.progress import Report
from mediastorm.search.results import Results

_ENOUGH_RECALL = 0.992
_MOST_EFFORT = 1024


class Point(NamedTuple):
    effort: int
    recall: float
    rate: float


Curve = list[Point]
Search = Callable[[int], tuple[Results | np.ndarray, float]]  # an effort -> what was found, and queries a second


def sweep(search: Search, truth: Truth, effort: int = 4) -> Curve:
    """Raise the effort until recall is nearly whole, or has stopped rising."""
    curve: Curve = []
    while effort <= _MOST_EFFORT:
        found, rate = search(effort)
        curve.append(Point(effort, truth.recall(found), rate))
        if curve[-1].recall >= _ENOUGH_RECALL or (len(curve) > 2 and curve[-1].recall - curve[-3].recall < 0.002):
            break
        effort = max(effort + 1, effort * 3 // 2)
    return curve


def race(
    searches: Mapping[str, Search], truth: Truth, recalls: Sequence[float], report: Report, first: int = 4
) -> dict[str, Curve]:
    """Each one's curve. The sweep warms it, and the points that decide its rate at these recalls are timed in turns."""
    curves = {name: sweep(search, truth, 10 if "HNSW" in name else first) for name, search in searches.items()}
    return retimed(searches, curves, recalls, report)


def retimed(
    searches: Mapping[str, Search], curves: Mapping[str, Curve], recalls: Sequence[float], report: Report
) -> dict[str, Curve]:
    """At each recall, only the settings that could be the best of their family are timed."""
    deciding = set[tuple[str, int]]()
    for recall, own in itertools.product(recalls, families(curves).values()):
        rates = {name: rate for name in own if not math.isnan(rate := rate_at(recall, [curves[name]]))}
        close = [name for name in sorted(rates, key=rates.__getitem__)[-2:] if rates[name] > 0.8 * max(rates.values())]
        deciding |= {(name, at) for name in close for at in enclosing(recall, curves[name])}
    report("Timing them in turns")
    points, timed = sorted(deciding), {name: list(curve) for name, curve in curves.items()}
    trials = [[searches[name](curves[name][at].effort)[1] for name, at in points] for _ in range(TRIALS)]
    for (name, at), rate in zip(points, np.median(trials, axis=0).tolist(), strict=True):
        timed[name][at] = timed[name][at]._replace(rate=rate)
    return timed


def families(curves: Mapping[str, Curve]) -> dict[str, list[str]]:
    """The names that differ only in a refinement factor."""
    grouped = defaultdict(list)
    for name in curves:
        grouped[name.split(" x")[0]].append(name)
    return grouped


def best_rates(recall: float, curves: Mapping[str, Curve]) -> dict[str, float]:
    """Of each family that gets there."""
    rates = {family: rate_at(recall, map(curves.__getitem__, own)) for family, own in families(curves).items()}
    return {family: rate for family, rate in rates.items() if not math.isnan(rate)}


def enclosing(recall: float, curve: Curve) -> list[int]:
    """The places of the efforts on either side of a recall. None if the curve ends below it."""
    past = next((at for at, point in enumerate(curve) if point.recall >= recall), None)
    return [] if past is None else [max(0, past - 1), past]


def rate_at(recall: float, curves: Iterable[Curve]) -> float:
    """The best rate at this recall, between the two efforts that enclose it. NaN if no curve gets there."""
    rates = []
    for curve in curves:
        if places := enclosing(recall, curve):
            low, high = (curve[at] for at in places)
            share = (recall - low.recall) / (high.recall - low.recall) if places[1] else 1
            rates.append(low.rate ** (1 - share) * high.rate**share)
    return max(rates, default=math.nan)


def plot(curves: dict[str, Curve], title: str, path: Path) -> None:
    from matplotlib import colormaps

    with plot_file(path, 9.5, 5) as figure:
        axes = figure.subplots()
        axes.set_prop_cycle(color=[colormaps["tab20"](number) for number in (*range(0, 20, 2), *range(1, 20, 2))])
        for name, curve in curves.items():
            _, recalls, rates = zip(*curve, strict=True)
            ours = name.startswith("mediastorm")
            axes.plot(recalls, rates, "o-" if ours else ".--", label=name, linewidth=2.2 if ours else 1, markersize=4)
        axes.set(title=title, xlabel="Recall@10", ylabel="Queries a second", yscale="log", xlim=(0.8, 1))
        axes.grid(alpha=0.3, which="both")
        figure.legend(loc="outside right upper", fontsize=8)
