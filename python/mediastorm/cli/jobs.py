"""Commands that start and stop jobs."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from mediastorm.cli.output import Name, command, emit, progress_bar, session
from mediastorm.runtime.contract import JobOption
from mediastorm.runtime.registry import JOBS

app = typer.Typer()
_PANEL = "Stack and jobs"

Job = Annotated[str, typer.Argument(metavar="JOB", help=f"One of {', '.join(JOBS)}.", show_default=False)]


def with_options(options: Sequence[JobOption]) -> Callable[[Any], Any]:
    """Show these as the command's options. Its `**options` gets them all, as None where they are not given."""

    def add(function: Any) -> Any:
        *parameters, _ = inspect.signature(function).parameters.values()
        for name, kind, help in options:
            hint = Annotated[kind | None, typer.Option(f"--{name.replace('_', '-')}", help=help)]  # type: ignore[valid-type]
            parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint))
        function.__signature__ = inspect.Signature(parameters)
        return function

    return add


@command(app, panel=_PANEL)
@with_options(list({option.name: option for job in JOBS.values() for option in job.options}.values()))
def submit(
    job: Job,
    name: Name,
    parallelism: Annotated[
        int | None, typer.Option("--parallelism", "-p", help="Rescales a running job. Else the setting.")
    ] = None,
    **options: Any,
) -> None:
    """Run a job on the cluster, from its latest checkpoint or savepoint."""
    options = {key: value for key, value in options.items() if value is not None}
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
