"""The demo command."""

import importlib
import pkgutil
import time
from pathlib import Path
from typing import Annotated

import typer

from mediastorm.api import demos
from mediastorm.cli.output import command, emit, progress_bar, session, table
from mediastorm.errors import UsageError

app = typer.Typer()

_MAIN = "search"
_JOBS = sorted({one.name for one in pkgutil.iter_modules(demos.__path__)} - {"material", _MAIN})


@command(app)
def demo(
    job: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help=f"{', '.join(_JOBS)}. Else search.", show_default=False)
    ] = None,
) -> None:
    """Index real photos through Flink, and find one from a cropped and turned copy; or see a companion job work."""
    if job is None:
        _search()
        return
    if job not in _JOBS:
        raise UsageError(f"there is no demo {job!r:.80}; choose from {', '.join(_JOBS)}, or leave it out")
    with session.home() as home, progress_bar() as progress:
        shown = importlib.import_module(f"mediastorm.api.demos.{job}").run(home, progress)
    advice = f"Edit the files in {shown.picture.parent} and run the demo again, or run its steps:"
    steps = "\n".join(f"  {line}" for line in shown.commands)
    emit(shown._asdict() | {"picture": str(shown.picture)}, f"{shown.summary}\nSee {shown.picture}\n{advice}\n{steps}")


def _search() -> None:
    from mediastorm.api.demos.search import NAME, run_demo

    started = time.monotonic()
    with session.home() as home, progress_bar() as progress:
        done = run_demo(home, progress)
    hits = table(("", f"{hit.distance:.2f}", Path(hit.id).name) for hit in done.hits)
    emit(
        {"photos": done.photos, "vectors": done.vectors, "hits": [hit._asdict() for hit in done.hits]}
        | {"query": str(done.query), "picture": str(done.picture)},
        f"Indexed {done.vectors:,} SIFT vectors of {done.photos} photos, and searched with {done.query}:\n{hits}\n"
        f"It is a part of {Path(done.hits[0].id).name}. See {done.picture}\n"
        f"That took {time.monotonic() - started:.0f} s. Try a photo of your own:\n"
        f"  mediastorm search {NAME} PHOTO --html hits.html",
    )
