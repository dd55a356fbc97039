"""The named columns of a CSV or TSV file, as text."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from mediastorm.adapters.files.sheet import is_blank, split_rows
from mediastorm.adapters.files.text import read_text
from mediastorm.adapters.files.toml_keys import advise
from mediastorm.errors import InputError

_DELIMITERS = "\t;,| "
_TITLE_ROWS = 50


def name_key(name: str) -> str:
    """Names are matched whatever their case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


@dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    header: list[str]
    places: dict[str, list[int]]  # name_key: columns
    rows: list[list[str]]  # each as wide as the header
    lines: list[int]
    too_wide: list[int]  # lines that were left out

    def has(self, name: str) -> bool:
        return name_key(name) in self.places

    def column(self, name: str) -> list[str]:
        places = self.places.get(name_key(name), [])
        if len(places) > 1:
            places = [place for place in places if self.header[place] == name] or places
        if len(places) > 1:
            raise InputError(f"{self.path} has two columns named {name!r}; rename one")
        if not places:
            raise InputError(f"{self.path} has no column {name!r}; {advise(name, filter(None, self.header))}")
        return [row[places[0]].strip() for row in self.rows]


def read_sheet(path: Path, wanted: Iterable[str]) -> Sheet:
    """The header is the row, under any delimiter, that has the most of the `wanted` names."""
    text = read_text(path)
    keys = {name_key(name) for name in wanted}
    best, delimiter, titles = 0, ",", 0
    top = list(itertools.islice(io.StringIO(text), _TITLE_ROWS))
    for candidate in _DELIMITERS:
        for index, line in enumerate(top):
            found = len(keys.intersection(map(name_key, _names(next(split_rows([line], candidate, True), [])))))
            if found > best:
                best, delimiter, titles = found, candidate, index
    if not best:
        raise InputError(f"{path} has no header with a column such as {min(keys)!r}; add a line of column names")

    reader = split_rows(itertools.islice(io.StringIO(text), titles, None), delimiter, True)
    header = _names(next(reader))
    sheet = Sheet(path, delimiter, header, {}, [], [], [])
    for place, name in enumerate(header):
        sheet.places.setdefault(name_key(name), []).append(place)
    line = titles + reader.line_num + 1
    try:
        for row in reader:
            if titles + reader.line_num > line + _TITLE_ROWS:
                raise csv.Error("a cell runs on for many lines")
            if not is_blank(row[len(header) :]):
                sheet.too_wide.append(line)
            elif not is_blank(row) and not row[0].startswith("# ") and _names(row) != header:
                sheet.rows.append(row + [""] * (len(header) - len(row)))
                sheet.lines.append(line)
            line = titles + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path} line {line}: {error}; look for an unclosed quote") from None
    return sheet


def _names(row: list[str]) -> list[str]:
    return [cell.strip().removeprefix("# ") for cell in row]
