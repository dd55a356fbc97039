"""Commands for the stack."""

from typing import Annotated, Any

import typer

from mediastorm.cli.output import command, emit, note, printable, progress_bar, session, table

app = typer.Typer()
_PANEL = "Stack and jobs"
_COLUMNS = ("job", "name", "state", "lag_records", "freshness", "read", "indexed", "refused", "shed", "restarts")


@command(app, panel=_PANEL)
def up(taskmanagers: Annotated[int | None, typer.Option(help="How many to run (at first, 1).")] = None) -> None:
    """Start local Kafka, HBase and Flink, or whichever has died, resume jobs, and move embedded collections."""
    with session.home() as home:
        with progress_bar() as progress:
            carried = home.up(progress, taskmanagers)
        for name, outcome in carried.items():
            note(f"{name}: {outcome}")
        _show(home.status() | {"carried": carried})


@command(app, panel=_PANEL)
def down() -> None:
    """Stop the local stack. Its data stays."""
    with session.home() as home:
        with progress_bar() as progress:
            home.down(progress)
        emit(
            home.status(),
            "No local stack is running. Its data stays, and `mediastorm up` starts it and its jobs again.",
        )


@command(app, panel=_PANEL)
def status() -> None:
    """Show the services, and each job's backlog, freshness and counts."""
    from mediastorm.api.monitoring import snapshot

    with session.home() as home:
        _show(snapshot(home))


def _show(status: dict[str, Any]) -> None:
    if status["store"] == "embedded" and not any(service["up"] for service in status["services"].values()):
        embedded = "This home uses the embedded store. `mediastorm up` starts Kafka, HBase and Flink for it."
        emit(status, "\n".join([embedded, *map(printable, status.get("problems", ()))]))
        return
    services = [
        (
            name,
            one["state"] if one["up"] else one["state"].upper(),
            one["address"],
            f"pid {one['pid']}" if one["pid"] else "",
        )
        for name, one in status["services"].items()
    ]
    columns = [name for name in _COLUMNS if any(name in job for job in status["jobs"])]
    titles = ["backlog" if name == "lag_records" else name for name in columns]
    jobs = table([titles, *([_cell(name, job[name]) for name in columns] for job in status["jobs"])])
    jobs += "\nThe backlog and the counts are in records." * bool(jobs and "lag_records" in columns)
    warnings = [printable(warning) for warning in status.get("problems", ())]
    none = "No jobs are running." if status["services"]["jobmanager"]["up"] else "Flink cannot be asked for its jobs."
    emit(status, "\n\n".join(filter(None, [table(services), jobs or none, "\n".join(warnings)])))


def _cell(column: str, value: Any) -> str:
    if value is None:
        return "-"
    if column == "freshness":
        return f"{value:.1f} s" if value < 600 else f"{value / 60:,.0f} min"
    return f"{value:,}" if isinstance(value, int) else value
