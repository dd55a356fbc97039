"""The `mediastorm` command. Commands import what they need when they run, so that --help is quick."""

import importlib.metadata
import os
import sys
from typing import Annotated

import typer

from mediastorm.cli import (
    bench,
    bench_index,  # noqa: F401 (it adds its commands to `bench`)
    cluster,
    collections,
    demo,
    jobs,
    operations,
    records,
    serve,
)
from mediastorm.cli.output import HomeOption, JsonOption, note, session
from mediastorm.duplicates import commands as duplicates
from mediastorm.errors import MediastormError, UsageError
from mediastorm.filter import commands as filter
from mediastorm.pivots import commands as pivots
from mediastorm.recognize import commands as recognize
from mediastorm.shed import commands as shed

app = typer.Typer(
    help="Make a flood of images or descriptors searchable within seconds.",
    epilog="Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but some records were refused.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (demo, records, duplicates, pivots, collections, recognize, cluster, jobs, serve, operations):
    app.add_typer(commands.app)
app.add_typer(filter.app, name="filter")
app.add_typer(shed.app, name="shed")
app.add_typer(bench.app, name="bench")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mediastorm {importlib.metadata.version('mediastorm')}")
        raise typer.Exit


@app.callback()
def _options(
    home: HomeOption = None,
    json: JsonOption = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    session.folder, session.json = home, json


def main() -> None:
    try:
        try:
            app(prog_name="mediastorm")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (MediastormError, OSError) as error:
        note(f"error: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
