"""The demo command."""

import time
from pathlib import Path

import typer

from mediastorm.cli.output import command, emit, progress_bar, session, table

app = typer.Typer()


@command(app)
def demo() -> None:
    """Index real photos through Flink, and find one from a cropped and turned copy."""
    from mediastorm.api.demo import NAME, run_demo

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
