"""Commands for pivots and duplicates."""

import typer

app = typer.Typer()
