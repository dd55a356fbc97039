"""Commands for video."""

import typer

app = typer.Typer()
