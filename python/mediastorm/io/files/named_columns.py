"""A whole table of labels or readings, with its columns by name."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from mediastorm.errors import InputError
from mediastorm.io.files.content import Content
from mediastorm.io.files.csv_table import CsvTable
from mediastorm.limits import MAX_TEXT_FILE_BYTES
from mediastorm.toml_schema import advise

_MOST_CELL_LINES = 50


def name_key(name: str) -> str:
    """Names are matched whatever their case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


class Sheet:
    """`rows` begin on `lines`, and `faults` says why each other line was left out. `advice` is for a wrong header."""

    def __init__(self, path: Path, wanted: Iterable[str], encoding: str | None, advice: str = "") -> None:
        self.path, keys = path, dict.fromkeys(map(name_key, wanted))
        self.rows: list[list[str]] = []
        self.lines: list[int] = []
        self.faults: dict[int, str] = {}
        try:
            with Content(path, encoding) as content:
                _check_text(content)
                table = CsvTable(content, lambda names: len(keys.keys() & map(name_key, names)), lambda _: False)
                if not table.line:
                    example = f"a column such as {next(iter(keys))!r}"
                    raise InputError(f"{path} has no header with {example}; add a line of column names{advice}")
                for row, line, text in table.rows():
                    if text.count("\n") > _MOST_CELL_LINES:
                        raise InputError(f"{path} line {line}: a cell runs on for many lines; close its quote")
                    if isinstance(row, InputError):
                        self.faults[line] = str(row)
                    elif not text.startswith("# "):
                        self.rows.append(row)
                        self.lines.append(line)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        self.delimiter, self._header = table.delimiter, table.header
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self._header):
            self._places.setdefault(name_key(name), []).append(place)

    def has(self, name: str) -> bool:
        return name_key(name) in self._places

    def column(self, name: str) -> list[str]:
        if not (places := self._places.get(name_key(name))):
            raise InputError(f"{self.path} has no column {name!r}; {advise(name, filter(None, self._header))}")
        place, *others = [place for place in places if self._header[place] == name] or places
        if others:
            raise InputError(f"{self.path} has two columns named {name!r}; rename one")
        return [row[place].strip() for row in self.rows]


def _check_text(content: Content) -> None:
    """Of the whole file, since a model would be skewed if only the rows with accents were left out."""
    if content.head(4) in (b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{content.name} is a workbook or another binary file; save it as CSV")
    size = 0
    with content.open_text() as text:
        while chunk := text.read(2**20):
            if content.undecoded(chunk) or chunk.count("\0") > len(chunk) / 4:
                raise content.not_text(content.name)
            if (size := size + len(chunk)) > MAX_TEXT_FILE_BYTES:
                raise InputError(f"{content.name} holds more than {MAX_TEXT_FILE_BYTES // 2**20} MiB; use a part of it")
