"""The command that starts the HTTP server."""

import typer

app = typer.Typer()
