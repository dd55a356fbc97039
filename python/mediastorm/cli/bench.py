"""`mediastorm bench`: each command prints a line a figure. The commands stand beside what they measure."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from mediastorm.bench.figures import Figure
from mediastorm.cli.output import emit

app = typer.Typer(help="Measure, beside the limit and the peers.", no_args_is_help=True)

Data = Annotated[Path, typer.Option(metavar="PATH", help="A folder of photos, or a file of vectors.")]
Plots = Annotated[Path | None, typer.Option(metavar="DIR", help="Write plots here.")]
Photos = Annotated[Path, typer.Option(metavar="DIR", help="Holds photos/, or is a folder of photos.")]


def show(figures: Iterable[Figure]) -> None:
    for figure in figures:
        emit(figure.to_json(), str(figure))
        sys.stdout.flush()
