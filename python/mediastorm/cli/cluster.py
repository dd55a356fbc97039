"""Commands for the stack."""

from typing import Annotated, Any

import typer

from mediastorm.cli.output import command, emit, note, progress_bar, session, table

app = typer.Typer()
_PANEL = "Stack and jobs"


@command(app, panel=_PANEL)
def up(taskmanagers: Annotated[int | None, typer.Option(help="How many to run (at first, 1).")] = None) -> None:
    """Start local Kafka, HBase and Flink, or whichever has died, and move embedded collections over."""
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
        emit(home.status(), "No local stack is running. Its data stays, and `mediastorm up` starts it again.")


@command(app, panel=_PANEL)
def status() -> None:
    """Show the services and the jobs."""
    with session.home() as home:
        _show(home.status())


def _show(status: dict[str, Any]) -> None:
    if status["store"] == "embedded" and not any(service["up"] for service in status["services"].values()):
        emit(status, "This home uses the embedded store. `mediastorm up` starts Kafka, HBase and Flink for it.")
        return
    services = [
        (name, "up" if service["up"] else "DOWN", service["address"], f"pid {service['pid']}" if service["pid"] else "")
        for name, service in status["services"].items()
    ]
    jobs = [(job["job"], job["name"], job["state"], job["error"] or "") for job in status["jobs"]]
    emit(status, f"{table(services)}\n\n{table(jobs) or 'No jobs are running.'}")
