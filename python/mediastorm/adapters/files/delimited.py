"""CSV and TSV files, as spreadsheets and scripts write them."""

import csv
import math
from collections.abc import Iterator
from typing import IO

from mediastorm.adapters.files import cells
from mediastorm.adapters.files.content import Content
from mediastorm.adapters.files.json_files import Rows, bounded_lines
from mediastorm.adapters.files.naming import Choice
from mediastorm.adapters.files.reader import Block, Reader, text_blocks
from mediastorm.adapters.files.sheet import is_blank, rejoined, split_rows, survey
from mediastorm.errors import InputError

_SAMPLE_CHARACTERS = 2**20


class DelimitedReader(Reader):
    def __init__(self, content: Content, choice: Choice) -> None:
        super().__init__(content, choice)
        with content.open_text("") as text:
            sample = text.read(_SAMPLE_CHARACTERS)
            sample += next(bounded_lines(text, content), "")
        self._empty = not sample.strip()
        if not self._empty:
            self._sheet = survey(content.name, sample, choice)
            self.width = len(self._sheet.spread) or None
            if self.width:
                self.width_advice = (
                    ", or name the vector's columns with --vector-column A,B,..."
                    if self._sheet.header
                    else ", or add a header such as id,v0,v1,... if some columns are not part of the vector"
                )

    def blocks(self) -> Iterator[Block]:
        if not self._empty:
            with self.content.open_text("") as text:
                yield from text_blocks(self.content, self._rows(text))

    def _rows(self, text: IO[str]) -> Rows:
        sheet, lines = self._sheet, _Lines(text, self.content)
        totals = _Totals()
        for _ in range(sheet.first_line - 1):
            next(lines)
        while True:
            number, start = lines.count + 1, lines.characters
            try:
                row = next(split_rows(lines, sheet.delimiter, sheet.padded), None)
            except csv.Error as error:
                raise InputError(f"{self.content.name} line {number}: {error}; look for an unclosed quote") from None
            if row is None:
                return
            if lines.exhausted:
                raise self.content.ends_early(f"inside a quote that opens on line {number}")
            if is_blank(row) or (sheet.header and number == sheet.first_line) or self._is_header(row):
                continue
            if len(row) > sheet.width:
                row = rejoined(row, sheet.delimiter)
            if not lines.last.endswith(("\n", "\r")) and (self.content.damage or self._lacks_values(row)):
                raise self.content.ends_early(f"inside the row on line {number}")
            yield totals.checked(self._record(row)), number, lines.characters - start

    def _is_header(self, row: list[str]) -> bool:
        """True for a repeat of the header, which files joined with cat have."""
        header = self._sheet.header
        if header and header[0].isdigit():
            return False  # 0, 1, 2 further down is a vector
        return (
            bool(header) and row[0].strip("\ufeff").strip() == header[0] and list(map(str.strip, row[1:])) == header[1:]
        )

    def _lacks_values(self, row: list[str]) -> bool:
        needed = [*self._sheet.spread, *(at for at, name, _ in self._sheet.columns if name in ("id", "vector"))]
        return len(row) <= max(needed, default=0)

    def _record(self, row: list[str]) -> object:
        sheet = self._sheet
        if len(row) > sheet.width and not is_blank(row[sheet.width :]):
            return InputError(
                f"it has {len(row)} cells where the other rows have {sheet.width}; "
                f"put a cell that holds {sheet.delimiter!r} in double quotes"
            )
        row += [""] * (sheet.width - len(row))
        try:
            record = {name: read(row[at].strip() if sheet.padded else row[at]) for at, name, read in sheet.columns}
            if sheet.spread and any(values := [row[at] for at in sheet.spread]):
                record["vector"] = cells.numbers(values, sheet.mark)
        except InputError as error:
            return error
        return record


class _Totals:
    """Finds a spreadsheet's row of sums, which would pass for a vector. The name alone may be a word's embedding."""

    def __init__(self) -> None:
        self._sum = 0.0

    def checked(self, record: object) -> object:
        vector = record.get("vector") if isinstance(record, dict) else None
        if isinstance(record, dict) and isinstance(vector, list) and vector and isinstance(vector[0], int | float):
            named = str(record.get("id")).strip(" :").lower() in ("total", "totals", "grand total", "sum")
            if named and self._sum and math.isclose(vector[0], self._sum, rel_tol=1e-3):
                return InputError("it is the total of the rows above, not a record; delete the row")
            self._sum += vector[0]
        return record


class _Lines:
    """The lines of a text, and how far they have been read."""

    def __init__(self, text: IO[str], content: Content) -> None:
        self._lines = bounded_lines(text, content)
        self.count = self.characters = 0
        self.last = ""
        self.exhausted = False

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        line = next(self._lines, None)
        if line is None:
            self.exhausted = True
            raise StopIteration
        self.count, self.characters, self.last = self.count + 1, self.characters + len(line), line
        return line
