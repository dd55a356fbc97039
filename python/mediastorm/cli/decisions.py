"""What the commands of `filter` and `shed` share: a file of decisions, and the list of what was refused."""

import contextlib
import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from mediastorm.cli.output import SOME_REFUSED, note
from mediastorm.errors import UsageError

Output = Annotated[Path | None, typer.Option(metavar="FILE", help="Write every decision here, as CSV.")]
WithJob = Annotated[bool, typer.Option(help="Also run the job, on a stack of its own if the home has none.")]

_REFUSALS_SHOWN = 20


@contextlib.contextmanager
def decisions_file(path: Path | None, header: Sequence[str], read: Path) -> Iterator[Callable[[Iterable], object]]:
    """Yields what writes a row. `read` is the command's input."""
    if path is None:
        yield lambda _: None
        return
    if path.exists() and read.exists() and path.samefile(read):
        raise UsageError(f"--output would overwrite {read}; name another file")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        yield writer.writerow


def end_with_refusals(reasons: Sequence[str], count: int) -> None:
    for reason in reasons[:_REFUSALS_SHOWN]:
        note(reason)
    if (more := count - len(reasons[:_REFUSALS_SHOWN])) > 0:
        note(f"and {more:,} more")
    if count:
        raise typer.Exit(SOME_REFUSED)


def number_or_word(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
