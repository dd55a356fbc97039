"""Recall against queries a second."""

import math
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
_MOST_EFFORT = 512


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
        effort = effort * 3 // 2
    return curve


def race(
    searches: Mapping[str, Search], truth: Truth, recalls: Sequence[float], report: Report, first: int = 4
) -> dict[str, Curve]:
    """Each one's curve. The sweep warms it, and the points that decide its rate at these recalls are timed in turns."""
    curves = {name: sweep(search, truth, 10 if "HNSW" in name else first) for name, search in searches.items()}
    deciding = []
    for name, curve in curves.items():
        firsts = [next((at for at, point in enumerate(curve) if point.recall >= recall), None) for recall in recalls]
        places = {at for past in firsts if past is not None for at in (max(0, past - 1), past)}
        deciding += [(name, at) for at in sorted(places)]
    report("Timing them in turns")
    trials = [[searches[name](curves[name][at].effort)[1] for name, at in deciding] for _ in range(TRIALS)]
    for (name, at), rate in zip(deciding, np.median(trials, axis=0).tolist(), strict=True):
        curves[name][at] = curves[name][at]._replace(rate=rate)
    return curves


def rate_at(recall: float, curves: Iterable[Curve]) -> float:
    """The best rate at this recall, between the two efforts that enclose it. NaN if no curve gets there."""
    rates = []
    for curve in curves:
        if (at := next((at for at, point in enumerate(curve) if point.recall >= recall), None)) is not None:
            low, high = curve[max(0, at - 1)], curve[at]
            share = (recall - low.recall) / (high.recall - low.recall) if at else 1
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
