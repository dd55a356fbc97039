"""The one way in which rivals are timed: each is warmed alike, and then they take turns."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mediastorm.progress import Report

TRIALS = 3


def in_turns(rivals: Mapping[str, Callable[[], Any]], warm: float, report: Report) -> dict[str, Any]:
    """The median of what each returns, be it a number or several. Each first runs once, or for `warm` seconds."""
    for name, run in rivals.items():
        report(f"Warming {name}")
        until = time.monotonic() + warm
        run()
        while time.monotonic() < until:
            run()
    report("Timing them in turns")
    trials = [[run() for run in rivals.values()] for _ in range(TRIALS)]
    return {name: np.median(own, axis=0).tolist() for name, own in zip(rivals, zip(*trials, strict=True), strict=True)}
