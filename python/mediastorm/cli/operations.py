"""Commands for those who run it."""

import typer

app = typer.Typer()
