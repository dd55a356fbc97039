"""What the commands of `filter` and `shed` share: a file of decisions, and the list of what was refused."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from mediastorm.cli.output import SOME_REFUSED, note
from mediastorm.errors import UsageError

Output = Annotated[Path | None, typer.Option(metavar="FILE", help="Write every decision here, as CSV or TSV.")]
WithJob = Annotated[bool, typer.Option(help="Also run the job, on a stack of its own if the home has none.")]

_REFUSALS_SHOWN = 20
_OTHER_FORMATS = (".arrow", ".gz", ".json", ".jsonl", ".parquet", ".xlsx")
# After a sign, a spreadsheet needs one of these marks to call a function, a program or another file.
_FORMULA = re.compile(r"\s*(=|[-+@].*[(|!])", re.DOTALL)


@contextlib.contextmanager
def decisions_file(path: Path | None, header: Sequence[str], read: Path) -> Iterator[Callable[[Iterable], object]]:
    """Yields what writes a row. `read` is the command's input. Cells stay as they are, so that ids join."""
    if path is None:
        yield lambda _: None
        return
    if path.exists() and read.exists() and path.samefile(read):
        raise UsageError(f"--output would overwrite {read}; name another file")
    if path.suffix.lower() in _OTHER_FORMATS:
        raise UsageError(
            f"--output writes CSV or TSV, not {path.suffix}; end its name with .csv or .tsv, or use --json"
        )
    formulas = 0

    def inert(cell: object) -> object:
        nonlocal formulas
        if isinstance(cell, str) and _FORMULA.match(cell):
            formulas += 1
            return f"'{cell}"
        return cell

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(header)
        yield lambda row: writer.writerow(map(inert, row))
    if formulas:
        note(f"{path}: a spreadsheet would run {formulas:,} cells, so each got a ' in front. --json changes nothing")


def end_with_refusals(reasons: Sequence[str], count: int) -> None:
    """List the first of `count` refusals, and exit with the code that says there were some."""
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
