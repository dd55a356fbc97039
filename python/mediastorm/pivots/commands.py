"""`mediastorm pivots` and its benchmark."""

from typing import Annotated, Any

import typer

from mediastorm.cli import bench
from mediastorm.cli.bench import Photos
from mediastorm.cli.jobs import with_options
from mediastorm.cli.output import Name, command, emit, note, progress_bar, session, table
from mediastorm.errors import UsageError
from mediastorm.pivots.declaration import RULE

app = typer.Typer()


@command(app, panel="Collections")
@with_options(RULE)
def pivots(
    name: Name,
    build: Annotated[bool, typer.Option("--build", help="First choose pivots and fill their table, here.")] = False,
    **rule: Any,
) -> None:
    """Show the pivots that speed up exact search, and how busy their job is."""
    from mediastorm.api import pivots

    if not build and any(value is not None for value in rule.values()):
        raise UsageError("--alpha, --max-pivots and --max-distance go with --build, or with `submit pivots`")
    with session.home() as home:
        if build:
            with progress_bar() as progress:
                pivots.build(home.collection(name), progress, **rule)
        found = pivots.describe(home.collection(name))
    emit(found, _pivots_text(found))


def _pivots_text(found: dict[str, Any]) -> str:
    from mediastorm.index.pivots.selection import SAMPLE

    name = found["name"]
    lines = [
        f"{name} has {found['pivots']} pivots of at most {found['max_pivots']}, at least {found['alpha']:g} x "
        f"{found['max_distance']:.4g} apart. {found['filled']:.0%} of their table is computed."
        if found["pivots"]
        else f"{name} has no pivots, so exact search scans. `pivots {name} --build` or `submit pivots {name}` "
        f"chooses them once there are {SAMPLE} vectors."
    ]
    if found["stages"]:
        rows = [
            (
                one["stage"],
                one["subtasks"],
                f"{one['service_ms']:.3g} ms",
                f"{one['utilisation']:.0%}",
                one["parallelism"],
            )
            for one in found["stages"]
        ]
        lines.append(table([("stage", "subtasks", "service time", "utilisation", "subtasks for 50%"), *rows]))
        lines.append(f"`submit pivots {name} --auto-parallelism` runs the job with {found['parallelism']}.")
    return "\n".join(lines)


@command(bench.app, "pivots")
def bench_pivots(
    data: Photos,
    count: Annotated[int, typer.Option(min=1000, help="Descriptors, of photos and their crops.")] = 100_000,
) -> None:
    """Exact search through pivots, against our own scan and against random pivots."""
    from mediastorm.pivots.bench import speed

    bench.show(speed.measure(data, count, note))
