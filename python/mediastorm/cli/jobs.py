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


@command(app, panel=_PANEL)
def submit(
    job: Job,
    name: Name,
    parallelism: Annotated[int | None, typer.Option("--parallelism", "-p", help="Else the setting.")] = None,
) -> None:
    """Run a job on the cluster, resuming where it stopped."""
    with session.home() as home, progress_bar() as progress:
        result = home.submit(job, name, parallelism, progress)
    already = f"The {job} job of {name} runs already. To change it, `stop` it first."
    emit(result, f"The {job} job of {name} is running ({result['id']})" if result["started"] else already)


@command(app, panel=_PANEL)
def stop(
    job: Job,
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Cancel it, with no savepoint.")] = False,
) -> None:
    """Stop a job with a savepoint."""
    with session.home() as home:
        result = home.stop(job, name, force=force)
    emit(result, f"The {job} job of {name} {'has stopped' if result['stopped'] else 'was not running'}")
