"""`mediastorm bench`: each command prints a line a figure."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from mediastorm.bench.figures import Figure
from mediastorm.cli.output import command, emit, note, session

app = typer.Typer(help="Measure, beside the limit and the peers.", no_args_is_help=True)

Data = Annotated[Path, typer.Option(metavar="PATH", help="A folder of photos, or a file of vectors.")]
Plots = Annotated[Path | None, typer.Option(metavar="DIR", help="Write plots here.")]


def show(figures: Iterable[Figure]) -> None:
    for figure in figures:
        emit(figure.to_json(), str(figure))
        sys.stdout.flush()


@command(app)
def shed(
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Holds series/ and video/.")] = None,
    plots: Plots = Path(),
    seed: Annotated[int, typer.Option(min=0)] = 0,
    steps: Annotated[int, typer.Option(min=50, help="Of the synthetic set-up, to train and again to test.")] = 5000,
    job: Annotated[bool, typer.Option(help="Also run the job, on a stack of its own if the home has none.")] = True,
) -> None:
    """Load shedding: error against the share shed, for four methods."""
    from mediastorm.bench import shed, shed_job

    show(shed.measure(data, plots, seed, steps))
    if job:
        show(shed_job.measure_job(session.settings, seed))


@command(app, "filter")
def filter_(
    data: Annotated[Path, typer.Option(metavar="DIR", help="Holds photos/, with grocery.csv and objects.csv.")],
    plots: Plots = Path(),
    seeds: Annotated[int, typer.Option(min=1, help="Of each simulation.")] = 20,
    job: Annotated[bool, typer.Option(help="Also run the job, on a stack of its own if the home has none.")] = True,
) -> None:
    """Classifier chains: the learners against a grid search, and the job against fixed thresholds."""
    from mediastorm.bench import filter

    show(filter.measure(session.settings, data, plots, seeds, job, note))
