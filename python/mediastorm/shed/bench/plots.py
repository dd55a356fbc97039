"""The plot of `bench shed`."""

from pathlib import Path

from matplotlib.ticker import PercentFormatter

from mediastorm.bench.figures import plot_file

Curves = dict[str, dict[int, float]]

_LINES = {
    "random": ("Random", "#777777", "x-"),
    "round-robin": ("Round-robin", "#cc79a7", "d-"),
    "tasks": ("Whole tasks", "#e69f00", "s-"),
    "bayes": ("Bayes risk", "#009e73", "^-"),
    "bff ahead": ("Best Feature First, planned ahead", "#56b4e9", "o--"),
    "bff": ("Best Feature First", "#0050a0", "o-"),
}


def plot(panels: dict[str, Curves], path: Path) -> None:
    columns = min(len(panels), 2)
    rows = -(-len(panels) // columns)
    with plot_file(path, 5.5 * columns, 3.8 * rows) as figure:
        for place, (title, curves) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, place)
            for method, (label, colour, style) in _LINES.items():
                axes.plot(list(curves[method]), list(curves[method].values()), style, color=colour, label=label, ms=4)
            highest = max(max(curve.values()) for curve in curves.values())
            axes.set(title=title, xlabel="Share of readings shed", ylim=(0, 1.1 * highest))
            axes.xaxis.set_major_formatter(PercentFormatter())
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(alpha=0.3)
        figure.axes[0].legend()
