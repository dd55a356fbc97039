"""What every command shares: the home, `--json`, progress bars, and text that is safe for a terminal."""

import contextlib
import dataclasses
import functools
import inspect
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer

import mediastorm
from mediastorm.progress import Progress
from mediastorm.settings import Settings

if TYPE_CHECKING:
    from mediastorm.api.home import Home

SOME_REFUSED = 3

HomeOption = Annotated[
    Path | None,
    typer.Option(
        "--home", metavar="DIR", help="Holds settings, data and logs. Else $MEDIASTORM_HOME, else .mediastorm."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object a line, and nothing else.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of text that is not UTF-8: utf-16, cp1252, ...")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The collection.", show_default=False)]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass
class Session:
    """The options that may stand before the command or after it."""

    folder: Path | None = None
    json: bool = False

    def take(self, folder: Path | None, json: bool) -> None:
        self.folder, self.json = folder or self.folder, json or self.json

    @property
    def settings(self) -> Settings:
        return Settings.load(self.folder)

    def home(self) -> "Home":
        return mediastorm.open(self.folder)


session = Session()


def command(app: typer.Typer, name: str | None = None, panel: str | None = None) -> Callable:
    """Like `app.command`, adding --home and --json."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def run(*arguments: Any, home_: Path | None = None, json_: bool = False, **options: Any) -> None:
            session.take(home_, json_)
            function(*arguments, **options)

        signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        shared = [
            inspect.Parameter("home_", keyword, default=None, annotation=HomeOption),
            inspect.Parameter("json_", keyword, default=False, annotation=JsonOption),
        ]
        run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *shared])  # type: ignore[attr-defined]
        run.__annotations__ = function.__annotations__ | {"home_": HomeOption, "json_": JsonOption}
        app.command(name, rich_help_panel=panel)(run)
        return function

    return register


def printable(value: object) -> str:
    """An id or a tag cannot move the cursor or fake a line."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def emit(value: Any, text: str | None = None) -> None:
    """A result: `value` under --json, else `text`."""
    if session.json:
        sys.stdout.buffer.write(orjson.dumps(value, _plain, orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY))
    elif text is not None:
        print(text)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else dataclasses.asdict(value)


def note(text: str) -> None:
    """For people, on standard error."""
    print("\n".join(map(printable, text.splitlines())), file=sys.stderr)


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal. Elsewhere, a line for each stage that is reached after the first second."""
    from rich import progress
    from rich.console import Console

    if not sys.stderr.isatty():
        started, shown = time.monotonic(), [""]

        def print_stage(stage: str, _: float | None) -> None:
            if stage != shown[0] and time.monotonic() - started > 1:
                note(stage)
                shown[0] = stage

        yield print_stage
        return
    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
    timing = progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    with progress.Progress(
        *columns, *timing, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:

        def show(stage: str, done: float | None) -> None:
            if not bar.tasks or bar.tasks[0].description != stage:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(stage, total=None if done is None else 1)
            bar.update(bar.task_ids[0], completed=done or 0)

        yield show
