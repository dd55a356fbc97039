"""Work out from its first lines how a CSV or TSV file is laid out."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mediastorm.adapters.files import cells
from mediastorm.adapters.files.naming import Choice, is_field, lay_out, numbered_runs
from mediastorm.adapters.files.reader import MAX_LINE_CHARACTERS
from mediastorm.errors import InputError

EXPORT_HEADER = ["id", "vector", "vectors", "points", "tags"]

# A file of commas has no reason to hold the others in every row; with decimal commas, the reverse is usual.
_DELIMITERS = "\t;|, "
_SAMPLE_CELLS = 30_000


@dataclass(frozen=True)
class Sheet:
    delimiter: str
    padded: bool  # spaces around the delimiters are layout, not content
    first_line: int  # of the header, or else of the data
    header: list[str]  # as written, or empty
    width: int
    columns: list[tuple[int, str, Callable[[str], object]]]  # where a field or tag is, its name and how to read it
    spread: list[int]  # the columns of a vector that has one for each dimension
    mark: str | None  # the decimal mark in those


def split_rows(lines: Iterable[str], delimiter: str, padded: bool) -> Any:
    if csv.field_size_limit() < MAX_LINE_CHARACTERS:
        csv.field_size_limit(MAX_LINE_CHARACTERS)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=padded)


def is_blank(row: list[str]) -> bool:
    return not any(cell.strip().strip("\x1a\ufeff") for cell in row)


def rejoined(row: list[str], delimiter: str) -> list[str]:
    """Put together lists that were written without quotes, and so were split at their commas."""
    joined: list[list[str]] = []
    depth = 0
    for cell in row:
        if depth > 0:
            joined[-1].append(cell)
        else:
            joined.append([cell])
        if depth > 0 or cell.lstrip().startswith("["):
            depth += cell.count("[") - cell.count("]")
    return row if depth > 0 else [delimiter.join(parts) for parts in joined]


def survey(file: str, sample: str, choice: Choice) -> Sheet:
    stated = re.match(r'"?sep=(.)"?\s*[\r\n]', sample, re.IGNORECASE)
    delimiters = stated[1] if stated else [d for d in _DELIMITERS if d in sample] or ","
    tables = {delimiter: list(_sample_rows(sample, delimiter)) for delimiter in delimiters}
    problems = []
    # A header that shows the delimiter is the best evidence. One that is a single cell shows none.
    for find in (_named_header, _plain_header, _no_header, _lone_header):
        for delimiter, rows in tables.items():
            try:
                if (at := find(file, [row for _, row in rows], choice)) is not None:
                    return _sheet(file, sample, delimiter, rows, *at, choice)
            except InputError as problem:
                problems.append(problem)
        if problems:
            raise problems[0]
    raise InputError(
        f"{file} has neither a header that names a vector column nor rows of numbers; "
        "begin it with a line such as id,vector"
    )


def _sample_rows(sample: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = split_rows(io.StringIO(sample, newline=""), delimiter, padded=True)
    line, count, rows = 1, 0, 0
    for row in reader:
        if not is_blank(row) and not (line == 1 and row[0].lower().startswith("sep=")):
            row = rejoined(row, delimiter)
            yield line, row
            count, rows = count + len(row), rows + 1
        if count > _SAMPLE_CELLS and rows > 20:
            return
        line = reader.line_num + 1


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _is_data(row: list[str]) -> bool:
    numbers = sum(map(cells.is_number, row))
    return any(map(cells.is_list, row)) or (numbers > 1 and 2 * numbers > len(_filled(row)))


def _first_data(rows: list[list[str]]) -> int:
    return next((at for at, row in enumerate(rows) if _is_data(row)), len(rows))


def _usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0] if rows else 0


def _uncommented(row: list[str]) -> list[str]:
    return [row[0].removeprefix("# "), *row[1:]]  # numpy.savetxt writes its header as a comment


def _named_header(file: str, rows: list[list[str]], choice: Choice) -> tuple[int, bool] | None:
    """Each of these returns the index of the first row that counts, and whether it is a header."""
    scores = {}
    for at, row in enumerate(rows[: _first_data(rows) + 1]):
        row = _uncommented(row)
        words = [cell for cell in row if not cells.is_number(cell) and not cells.is_list(cell)]
        score = sum(is_field(cell, choice) for cell in row) + 2 * bool(numbered_runs(words))
        # A title can hold a field's name too, but is not as wide as the rows below it.
        fits = at + 1 == len(rows) or 2 * len(_filled(row)) > len(_filled(rows[at + 1])) or score > 1
        values = any(cells.is_list(cell) or (cells.is_number(cell) and not cell.strip().isdigit()) for cell in row)
        if score and len(_filled(row)) > 1 and fits and not values:
            scores[at] = score
    return (max(scores, key=scores.__getitem__), True) if scores else None


def _plain_header(file: str, rows: list[list[str]], choice: Choice) -> tuple[int, bool] | None:
    at = _first_data(rows)
    if at == len(rows):
        return None
    counted = [cell.strip() for cell in rows[at]]
    if len(counted) > 1 and counted[1:] == [str(n) for n in range(len(counted) - 1)] and not counted[0].isdigit():
        named = not counted[0] or (at + 1 < len(rows) and not all(cell.isdigit() for cell in rows[at + 1][1:]))
        return (at, True) if named else None
    if counted == [str(n) for n in range(len(counted))] and len(counted) > 1 and at + 1 < len(rows):
        if all(cell.strip().lstrip("-").isdigit() for row in rows[at + 1 :] for cell in row):
            raise InputError(
                f"{file} begins with 0, 1, ..., which may be a header, as pandas writes, or a vector; "
                "give it a header such as v0, v1, ..."
            )
        return at, True
    if at and len(rows[at - 1]) == len(rows[at]) and len(_filled(rows[at - 1])) >= max(2, len(_filled(rows[at])) - 1):
        return at - 1, True
    return None


def _no_header(file: str, rows: list[list[str]], choice: Choice) -> tuple[int, bool] | None:
    at = _first_data(rows)
    if at == len(rows) or (len(rows[at]) == 1 and at and is_field(rows[at - 1][0], choice)):
        return None
    if len(rows[at]) > 1 or (_usual_width(rows[at:]) == 1 and rows[at][0].lstrip()[0] in "[({"):
        # Rows above that hold any number are broken records, not titles.
        while at and len(rows[at - 1]) > 1 and any(map(cells.is_number, rows[at - 1])):
            at -= 1
        return at, False
    return None


def _lone_header(file: str, rows: list[list[str]], choice: Choice) -> tuple[int, bool] | None:
    found = (at for at, row in enumerate(rows) if len(_filled(row)) == 1 and is_field(row[0], choice))
    return next(((at, True) for at in found), None)


def _sheet(
    file: str, sample: str, delimiter: str, rows: list[tuple[int, list[str]]], at: int, headed: bool, choice: Choice
) -> Sheet:
    line, first = rows[at]
    data = [row for _, row in rows[at + headed :] if not headed or row != first]
    width = len(first) if headed else _usual_width(data)
    samples = [[row[column] for row in data if column < len(row)] for column in range(width)]
    names = _names(file, _uncommented(first), samples) if headed else _invented_names(file, samples)
    places = {name: column for column, name in enumerate(names) if name}
    lists = {name for name, column in places.items() if _mostly(cells.is_list, samples[column])}
    numbers = {name for name, column in places.items() if _mostly(cells.is_number, samples[column])}
    if not lists and not numbers:  # no vector in the sample, so only the names can tell
        numbers = {name for run in numbered_runs(list(places)) for name in run if not _filled(samples[places[name]])}
    layout = lay_out(file, list(places), lists, numbers, choice)
    spread = [places[name] for name in layout.spread]
    mark = cells.decimal_mark((cell for column in spread for cell in samples[column]), delimiter)
    written = sample.replace("\r\n", "\n").replace("\r", "\n").split("\n", line)[line - 1]
    padded = delimiter == " " or (headed and (f"{delimiter} " in written or f" {delimiter}" in written))
    exported = [name.lower() for name in names[: len(EXPORT_HEADER)]] == EXPORT_HEADER
    columns = []
    for name, field in layout.names.items():
        if field == "id":
            read: Callable[[str], object] = cells.unguard_text if exported else str
        elif field in ("vector", "vectors") or (field == "points" and "vectors" in layout.names.values()):
            read = _unless_missing(cells.number_list)
        elif field in ("tags", "version", "delete"):
            read = _unless_missing(str)
        else:
            read = cells.tag_reader(samples[places[name]], delimiter, mark)
        columns.append((places[name], field, read))
    return Sheet(delimiter, padded, line, [c.strip() for c in first] if headed else [], width, columns, spread, mark)


def _unless_missing(read: Callable[[str], object]) -> Callable[[str], object]:
    return lambda cell: None if len(cell) < 9 and cells.is_missing(cell) else read(cell)


def _mostly(test: Callable[[str], bool], sample: list[str]) -> bool:
    given = [cell for cell in sample[:50] if not cells.is_missing(cell)]
    return bool(given) and 2 * sum(map(test, given)) >= len(given)


def _names(file: str, header: list[str], samples: list[list[str]]) -> list[str]:
    """The name of each column, or "" for one that says nothing."""
    names = [" ".join(cell.strip("\ufeff").split()) for cell in header]
    for column, (name, sample) in enumerate(zip(names, samples, strict=True)):
        if name and name != "Unnamed: 0":
            continue
        counts = [int(cell) for cell in sample if cell.isdecimal() and len(cell) < 19 and not cells.is_code(cell)]
        if not _filled(sample) or (column == 0 and len(counts) == len(sample) and _is_row_count(counts)):
            names[column] = ""
        elif column == 0 and "id" not in map(str.lower, names):
            names[column] = "id"  # the index of a data frame
        else:
            names[column] = f"column {column + 1}"
    if twice := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"{file} has two columns named {twice[0]!r}; rename one")
    return names


def _is_row_count(values: list[int]) -> bool:
    return values[0] < 2 and values == list(range(values[0], values[0] + len(values)))


def _invented_names(file: str, samples: list[list[str]]) -> list[str]:
    names = []
    for column, sample in enumerate(samples):
        if not _filled(sample):
            names.append("")
        elif _mostly(cells.is_list, sample):
            names.append("vector")
        else:
            coded = not any(names) and any(re.match(r"\s*0\d", cell) for cell in sample)
            names.append(f"v{column}" if _mostly(cells.is_number, sample) and not coded else "id")
    used = [name for name in names if name]
    if len(used) == 2 and used[1] == "vector":
        names[names.index(used[0])] = used[0] = "id"
    if "id" in used[1:] or ("vector" in used and used not in (["vector"], ["id", "vector"])):
        raise InputError(f"{file} has no header, and more than an id and a vector in a row; add a line of column names")
    return names
