"""What training found: figures for each stage, and a page with the curves."""

import base64
import html
import io
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import ndtri

from mediastorm.filter.fitting import Fit

_TICKS = (0.002, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95)
_COLUMNS = {"stage": "", "auc": ".3f", "prior": ".3f", "start": ".4g", "detection": ".3f", "ms": ".3g"}


def summary(fit: Fit) -> dict[str, Any]:
    """All rates are of the held-out rows, at the starting points."""
    from sklearn.metrics import roc_auc_score

    stages, passed = [], np.ones(fit.scores.shape[1], bool)
    for stage, scores, positive, rows in zip(fit.chain.stages, fit.scores, fit.positive, fit.judged, strict=True):
        passing = scores >= stage.curve.threshold(stage.start)
        passed &= passing
        auc, detection = float(roc_auc_score(positive[rows], scores[rows])), float(passing[rows & positive].mean())
        figures = stage.name, auc, stage.prior, stage.start, detection, 1000 * stage.seconds
        stages.append(dict(zip(_COLUMNS, figures, strict=True)))
    wanted = fit.positive.all(axis=0)
    return {
        "trained": fit.trained,
        "held_out": len(wanted),
        "stages": stages,
        "wanted": int(wanted.sum()),
        "detections": int((passed & wanted).sum()),
        "false_alarms": int((passed & ~wanted).sum()),
    }


def summary_rows(figures: dict[str, Any]) -> list[list[str]]:
    return [list(_COLUMNS)] + [[format(row[key], form) for key, form in _COLUMNS.items()] for row in figures["stages"]]


def summary_sentence(figures: dict[str, Any]) -> str:
    return (
        "Of {held_out:,} held-out rows, {wanted:,} are wanted. "
        "The starting points pass {detections:,} of those, and {false_alarms:,} others."
    ).format(**figures)


def write_report(name: str, fit: Fit, figures: dict[str, Any], path: Path) -> None:
    rows = "".join(
        "<tr>" + "".join(f"<td>{html.escape(cell)}</td>" for cell in row) + "</tr>" for row in summary_rows(figures)
    )
    path.write_text(
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>filter {html.escape(name)}</title>'
        "<style>body{font-family:sans-serif;margin:2em}td{padding:.2em 1em}tr:first-child{font-weight:bold}</style>"
        f"<h1>filter {html.escape(name)}</h1><p>{summary_sentence(figures)}</p><table>{rows}</table>"
        "<p>prior: the share that should pass. start: the false-alarm rate at first, marked with a dot. "
        "detection: the share of positives that pass there. ms: what an item costs.</p>"
        f'<img alt="DET curves and calibration" src="data:image/png;base64,{base64.b64encode(plot(fit)).decode()}">',
        encoding="utf-8",
    )


def plot(fit: Fit) -> bytes:
    from matplotlib.figure import Figure
    from sklearn.calibration import calibration_curve

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    errors, calibration = figure.subplots(1, 2)
    calibration.plot([0, 1], [0, 1], ":", color="grey")
    lines = []
    for stage, scores, positive, rows in zip(fit.chain.stages, fit.scores, fit.positive, fit.judged, strict=True):
        lines += errors.plot(stage.curve.false_alarms, -stage.curve.detections)
        errors.plot(ndtri(stage.start), -ndtri(stage.curve.detection(stage.start)), "o", color=lines[-1].get_color())
        shares, means = calibration_curve(positive[rows], scores[rows], n_bins=8, strategy="quantile")
        calibration.plot(means, shares, ".-", color=lines[-1].get_color())
    for axis in (errors.xaxis, errors.yaxis):
        axis.set_ticks(ndtri(_TICKS), [f"{100 * tick:g}%" for tick in _TICKS])
    errors.set(title="DET curves", xlabel="False alarms", ylabel="Misses", xlim=(-3.1, 2), ylim=(-3.1, 2))
    errors.legend(lines, [stage.name for stage in fit.chain.stages])
    errors.grid(alpha=0.3)
    calibration.set(title="Calibration", xlabel="Score", ylabel="Share that should pass")
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    return image.getvalue()
