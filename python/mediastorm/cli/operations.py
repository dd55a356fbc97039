"""Commands for those who run it."""

import sys
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from mediastorm.cli.output import Encoding, Name, command, emit, note, printable, session

app = typer.Typer()
_PANEL = "Operations"


@command(app, panel=_PANEL)
def doctor() -> None:
    """Check Python, Java, memory, disk, ports, versions and each service, and say how to mend what is wrong."""
    from mediastorm.api.doctor import examine

    failed = False
    for finding in examine(session.folder):
        failed |= finding.status == "failed"
        emit(finding, f"{finding.status:<8} {finding.check:<13}{printable(finding.detail)}")
        sys.stdout.flush()
    if failed:
        raise typer.Exit(1)


@command(app, panel=_PANEL)
def logs(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...", help="kafka, hbase, thrift, jobmanager, taskmanager or submit; else all."
        ),
    ] = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="How many of each log's last lines.")] = 20,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new lines.")] = False,
) -> None:
    """Print the end of the services' logs. The jobs' Python logs to taskmanager."""
    from mediastorm.api.logs import read_logs

    empty = True
    for source, line in read_logs(session.settings, sources or (), lines, follow):
        emit({"source": source, "line": line}, f"{source:<12}| {printable(line.rstrip().expandtabs(4))}")
        sys.stdout.flush()
        empty = False
    if empty and lines:
        note("Nothing has been logged yet.")


@command(app, panel=_PANEL)
def recall(
    name: Name,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="Vectors like your real queries. Else stored ones.")
    ] = None,
    k: Annotated[int, typer.Option("-k", help="Hits a query.")] = 10,
    queries: Annotated[int, typer.Option(help="How many to ask.")] = 200,
    where: Annotated[str | None, typer.Option(metavar="EXPR", help="As for search.")] = None,
    probes: Annotated[int | None, typer.Option(help="As for search.")] = None,
    window: Annotated[int | None, typer.Option(help="As for search.")] = None,
    encoding: Encoding = None,
) -> None:
    """Measure how much of the exact answer a search finds, on the collection as it is now."""
    from mediastorm.api.recall import measure_recall

    with session.home() as home:
        found = measure_recall(
            home.collection(name), file, k, queries, encoding, where=where, probes=probes, window=window
        )
    text = """\
        recall@{k} of {name}: {recall:.3f} ± {standard_error:.3f} over {queries:,} queries; the worst has {worst:.2f}
        a query takes {search_ms:.3g} ms, and {exact_ms:.3g} ms with --exact"""
    emit(found, textwrap.dedent(text).format(**found))
