"""Commands that start and stop jobs."""

from typing import Annotated

import typer

from mediastorm.cli.output import Name, command, emit, progress_bar, session

app = typer.Typer()
_PANEL = "Stack and jobs"

Job = Annotated[
    str,
    typer.Argument(
        metavar="JOB", help="index, search, extract, pivots, filter, shed or recognize.", show_default=False
    ),
]
Alpha = Annotated[float | None, typer.Option(help="Pivots lie this share of the largest distance apart. At first 0.4.")]
MaxPivots = Annotated[int | None, typer.Option(help="The most pivots. At first 64.")]
MaxDistance = Annotated[float | None, typer.Option(help="The largest distance, for pivots. Else it is estimated.")]


@command(app, panel=_PANEL)
def submit(
    job: Job,
    name: Name,
    parallelism: Annotated[
        int | None, typer.Option("--parallelism", "-p", help="Rescales a running job. Else the setting.")
    ] = None,
    auto_parallelism: Annotated[
        bool, typer.Option("--auto-parallelism", help="For pivots: enough that no stage is busy over half the time.")
    ] = False,
    alpha: Alpha = None,
    max_pivots: MaxPivots = None,
    max_distance: MaxDistance = None,
) -> None:
    """Run a job on the cluster, from its latest checkpoint or savepoint."""
    rule = {"alpha": alpha, "max_pivots": max_pivots, "max_distance": max_distance}
    options = {key: value for key, value in rule.items() if value is not None}
    options |= {"auto_parallelism": True} if auto_parallelism else {}
    with session.home() as home, progress_bar() as progress:
        result = home.submit(job, name, parallelism, progress, **options)
    already = f"The {job} job of {name} runs already."
    if options:
        already = f"The {job} job of {name} runs already, and now does so as you asked."
    emit(result, f"The {job} job of {name} is running ({result['id']})" if result["started"] else already)


@command(app, panel=_PANEL)
def stop(
    job: Job,
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Cancel it, and discard its saved state.")] = False,
) -> None:
    """Stop a job with a savepoint."""
    with session.home() as home:
        result = home.stop(job, name, force=force)
    emit(result, f"The {job} job of {name} {'has stopped' if result['stopped'] else 'was not running'}")
