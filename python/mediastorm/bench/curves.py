"""Recall against queries a second."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mediastorm.bench.datasets import Truth
from mediastorm.bench.figures import plot_file
from mediastorm.search.results import Results

_ENOUGH_RECALL = 0.992
_MOST_EFFORT = 512


class Point(NamedTuple):
    effort: int
    recall: float
    rate: float


Curve = list[Point]


def sweep(search: Callable[[int], tuple[Results | np.ndarray, float]], truth: Truth, effort: int = 4) -> Curve:
    """Raise the effort until recall is nearly whole, or has stopped rising."""
    curve: Curve = []
    while effort <= _MOST_EFFORT:
        found, rate = search(effort)
        curve.append(Point(effort, truth.recall(found), rate))
        if curve[-1].recall >= _ENOUGH_RECALL or (len(curve) > 2 and curve[-1].recall - curve[-3].recall < 0.002):
            break
        effort = effort * 3 // 2
    return curve


def rate_at(recall: float, curves: Iterable[Curve]) -> float:
    """The best rate at this recall, between the two efforts that enclose it. NaN if no curve gets there."""
    rates = []
    for curve in curves:
        rates += [point.rate for point in curve if point.recall >= recall]
        for low, high in pairwise(curve):
            if low.recall < recall < high.recall:
                share = (recall - low.recall) / (high.recall - low.recall)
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
