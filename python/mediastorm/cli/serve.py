"""The command that starts the HTTP server, and its benchmark."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mediastorm.cli import bench
from mediastorm.cli.output import command, emit, note, session

app = typer.Typer()


@command(app, panel="Stack and jobs")
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8700,
    host: Annotated[str, typer.Option(metavar="IP", help="Any but loopback needs a token.")] = "127.0.0.1",
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds the token that may write. Else $MEDIASTORM_TOKEN.")
    ] = None,
    read_token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Holds a read-only token. Else $MEDIASTORM_READ_TOKEN.")
    ] = None,
) -> None:
    """Serve the HTTP API and the web page, until Ctrl-C."""
    from mediastorm.server import access, listening

    def announce(url: str) -> None:
        emit({"url": url}, f"The page is at {url}, and the API's manual at {url}/docs. Ctrl-C stops the server.")
        sys.stdout.flush()

    listening.serve(session.settings, host, port, access.Tokens.load(token_file, read_token_file), announce)


@command(bench.app, "serve")
def bench_serve(
    data: bench.Data,
    count: Annotated[int, typer.Option(min=1000, help="Vectors in the collection.")] = 1_000_000,
    seconds: Annotated[float, typer.Option(min=1, help="Of the load during an ingest.")] = 60,
    load: Annotated[bool, typer.Option(help="Also run that load, on a stack of its own if the home has none.")] = True,
) -> None:
    """The HTTP server: one client against the empty route, and 32 clients during an ingest."""
    from mediastorm.bench import serve

    bench.show(serve.measure(session.settings, data, count, seconds if load else 0, note))
