"""What a benchmark reports."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def target(self) -> float | None:
        return self.at_most if self.at_least is None else self.at_least

    @property
    def met(self) -> bool:
        return bool(
            (self.at_least is None or self.value >= self.at_least)
            and (self.at_most is None or self.value <= self.at_most)
        )

    def to_json(self) -> dict[str, Any]:
        line = {"measure": self.measure, "value": float(self.value), "unit": self.unit}
        bound = "at most" if self.at_least is None else "at least"
        return line if self.target is None else line | {"target": self.target, "bound": bound, "met": self.met}

    def __str__(self) -> str:
        value = f"{self.value:,.0f}" if abs(self.value) >= 1000 else f"{self.value:.3g}"
        verdict = ""
        if self.target is not None:
            verdict = f"  ({self.to_json()['bound']} {self.target:,g}: {'met' if self.met else 'MISSED'})"
        return f"{self.measure:<72} {value:>10} {self.unit}".rstrip() + verdict


@contextlib.contextmanager
def plot_file(path: Path, width: float, height: float) -> Iterator[Any]:
    """Yields a Matplotlib figure of so many inches, and saves it afterwards."""
    from matplotlib.figure import Figure as Plot

    yield (plot := Plot(figsize=(width, height), layout="constrained"))
    path.parent.mkdir(parents=True, exist_ok=True)
    plot.savefig(path, dpi=90)
