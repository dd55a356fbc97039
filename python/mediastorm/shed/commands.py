"""`mediastorm shed`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mediastorm.cli import bench
from mediastorm.cli.decisions import Output, WithJob, decisions_file, end_with_refusals, number_or_word
from mediastorm.cli.output import Encoding, command, emit, note, printable, session, table
from mediastorm.shed.declaration import JOB

app = typer.Typer(help="When not every source can be read, read the ones that matter.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The model.", show_default=False)]
Table = Annotated[Path, typer.Argument(metavar="TABLE", help="CSV or TSV: a row for each time, a column a source.")]
Dates = Annotated[
    str | None, typer.Option(metavar="ORDER", help="day-first or month-first, for dates like 01/02/2024.")
]

_TASKS_SHOWN = 20


@command(app)
def train(
    name: Name,
    readings: Table,
    tasks: Annotated[Path, typer.Option(metavar="FILE", help="The TOML file of tasks and their sources.")],
    encoding: Encoding = None,
) -> None:
    """Fit each task's classifier and each source's Markov model."""
    from mediastorm.shed import api

    result = api.train(session.settings, name, readings, tasks, encoding)
    sizes = f"tasks: {len(result['tasks'])}, sources: {result['sources']}"
    emit(result, f"Trained {name} on {result['steps']:,} steps of {result['step']:g} s ({sizes})\n{result['model']}")
    end_with_refusals(result["refusals"], result["refused"])


@command(app)
def run(
    name: Name,
    readings: Table,
    budget: Annotated[float | None, typer.Option(help="The share, 0 to 1, of the cost of reading everything.")] = None,
    output: Output = None,
    method: Annotated[str, typer.Option(help="bff, or a baseline: bayes, tasks or random.")] = "bff",
    ahead: Annotated[bool | None, typer.Option(help="Choose a step's sources before seeing any of them.")] = None,
    seed: Annotated[int | None, typer.Option(help="Else the task file's.")] = None,
    dates: Dates = None,
    encoding: Encoding = None,
) -> None:
    """Decide every task at every step of a table, within a budget."""
    from mediastorm.shed import api

    options = _given(ahead=ahead, seed=seed, dates=dates)
    steps = api.ShedRun(session.settings, name, readings, budget, method, encoding, **options)
    with decisions_file(output, ("time", "task", "decision", "risk", "observed"), readings) as write:
        for step in steps:
            for decision in step.decisions:
                emit(decision)
                write(_cells(decision, steps.dated))
    summary = steps.summary()
    emit(summary, _describe(summary))
    if not (output or session.json):
        note("Add --output FILE or --json for the decisions themselves.")
    end_with_refusals(summary["refusals"], summary["refused"])


@command(app)
def send(name: Name, readings: Table, dates: Dates = None, encoding: Encoding = None) -> None:
    """Put a table on the job's `readings` topic."""
    from mediastorm.shed import api

    result = api.send(session.settings, name, readings, encoding, **_given(dates=dates))
    emit(result, f"Sent {result['steps']:,} steps to mediastorm.{name}.readings")
    end_with_refusals(result["refusals"], result["refused"])


@command(app, "budget")
def set_budget(
    name: Name, share: Annotated[str, typer.Argument(metavar="SHARE", help="0 to 1, or auto to follow the backlog.")]
) -> None:
    """Set the job's budget, through its `control` topic."""
    from mediastorm.shed import api

    budget = number_or_word(share)
    api.set_budget(session.settings, name, budget)
    emit({"name": name, "budget": budget}, f"The budget of {name} is now {budget}")


@command(app)
def status(name: Name) -> None:
    """Show the job's last step, its counts, and the sources that it wants next."""

    if not (found := JOB.status(session.settings, name)):
        emit({}, f"The shed job of {name} has decided nothing yet; `submit` starts it")
        return
    wanted = ", ".join(found["plan"][:_TASKS_SHOWN]) + (", ..." if len(found["plan"]) > _TASKS_SHOWN else "")
    step = "Step {step} spent {spent:.0%} of the full cost, on a budget of {budget:.0%}".format(**found)
    emit(found, f"{step}\nSo far: {_counts(found['counts'])}\nWanted next: {printable(wanted) or 'nothing'}")


@command(bench.app, "shed")
def benchmark(
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Holds series/ and video/.")] = None,
    plots: bench.Plots = Path(),
    seed: Annotated[int, typer.Option(min=0)] = 0,
    steps: Annotated[int, typer.Option(min=50, help="Of the synthetic set-up, to train and again to test.")] = 5000,
    job: WithJob = True,
) -> None:
    """Load shedding: error against the share shed, for four methods."""
    from mediastorm.shed.bench import on_stack, suite

    bench.show(suite.measure(data, plots, seed, steps))
    if job:
        bench.show(on_stack.measure_job(session.settings, seed, note))


def _given(**options: object) -> dict[str, object]:
    return {key: value for key, value in options.items() if value is not None}


def _cells(decision: dict[str, Any], dated: bool) -> tuple[object, ...]:
    from mediastorm.shed.times import as_date

    time = as_date(decision["time"]) if dated else f"{decision['time']:.15g}"
    return time, decision["task"], decision["decision"], decision["risk"], "|".join(decision["observed"])


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)


def _describe(summary: dict[str, Any]) -> str:
    tasks = [
        (name, f"{task['risk']:.4f}", "no labels" if task["error"] is None else f"{task['error']:.2%}")
        for name, task in summary["tasks"].items()
    ]
    more = [f"and {len(tasks) - _TASKS_SHOWN} more tasks"] if len(tasks) > _TASKS_SHOWN else []
    totals = f"{summary['steps']:,} steps at {summary['spent']:.0%} of the full cost: {_counts(summary['counts'])}"
    return "\n".join([table([("task", "mean risk", "error"), *tasks[:_TASKS_SHOWN]]), *more, totals])
