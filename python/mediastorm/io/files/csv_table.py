"""The one reader of CSV and TSV: it finds a file's delimiter and header, and gives its rows as text."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator

from mediastorm.errors import InputError
from mediastorm.io.files.content import Content
from mediastorm.limits import MAX_LINE_CHARACTERS

# A file of commas has no reason to hold the others in its header; with decimal commas, the reverse is usual.
_DELIMITERS = "\t;|, "
_TOP_CHARACTERS, _TOP_ROWS = 2**18, 50

Top = list[tuple[int, list[str]]]  # the first rows that are not blank, each with its line


class CsvTable:
    """The header is the row, under any delimiter, in which `known` counts the most names that the caller looks for.

    It is never below a row that `is_data`. Without one, `line` is 0, and the caller may `begin` at a row of `tops`.
    """

    def __init__(
        self, content: Content, known: Callable[[list[str]], int], is_data: Callable[[list[str]], bool]
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        self.content, self.line = content, 0
        self._head: list[str] = []
        size = 0
        for line in content.lines(""):
            self._head.append(line)
            if (size := size + len(line.strip())) > _TOP_CHARACTERS:
                break
        stated = "".join(self._head[:1]).rstrip("\r\n").strip('"').lower()
        delimiters = stated[4] if stated.startswith("sep=") and len(stated) > 4 else _DELIMITERS
        self.tops = {delimiter: self._top(delimiter) for delimiter in delimiters}
        found = []
        for order, (delimiter, top) in enumerate(self.tops.items()):
            for at, (number, row) in enumerate(top):
                # A title can hold a known name too, but is not as wide as the rows below it.
                count, width = known(_names(row)), 1 + filled(row[1:])  # an index has no name
                below = max((other for _, other in top[at + 1 : at + 4]), key=len, default=row)
                fits = count > 1 or (len(below) > 1 and 2 * width > filled(below))
                wide = len(row) > 1 and (len(row) == len(below) if delimiter == " " else fits)
                if count and (wide or width == 1):
                    found.append(((wide, -order, count, width, -number), delimiter, number, row))
                if is_data(row):
                    break
        if found:
            self.begin(*max(found)[1:], headed=True)

    def _top(self, delimiter: str) -> Top:
        rows = _split(self._head, delimiter, padded=True)
        kept = ((line, _rejoined(row, delimiter)) for row, line, _ in rows if not row[0].lower().startswith("sep="))
        return list(itertools.islice(kept, _TOP_ROWS))

    def begin(self, delimiter: str, line: int, row: list[str], headed: bool) -> None:
        written = self._head[line - 1]
        if headed and (error := self.content.undecoded(written, f"{self.content.name} line {line}")):
            raise error
        self.delimiter, self.line, self.width = delimiter, line, len(row)
        self.header = _names(row) if headed else []
        # Then spaces around the delimiters are layout, and no part of an id.
        self.padded = delimiter == " " or (headed and (f"{delimiter} " in written or f" {delimiter}" in written))

    def rows(self, needed: int = 0) -> Iterator[tuple[list[str] | InputError, int, str]]:
        """Each row's cells or its fault, its line and its text. A last row of under `needed` cells was cut short."""
        header, width, content = self.header, self.width, self.content
        repeats = bool(header) and not header[0].isdigit()  # further down, 0, 1, 2 is a vector
        lines = itertools.islice(content.lines(""), self.line - 1, None)
        try:
            split = _split(lines, self.delimiter, self.padded, line := self.line)
            for row, line, text in itertools.islice(split, bool(header), None):
                if not text:
                    raise content.ends_early(f"inside a quote that opens on line {line}")
                if text[-1] not in "\r\n" and (content.damage or len(row) < needed):
                    raise content.ends_early(f"inside the row on line {line}")
                if repeats and header[0] in row[0] and _names(row) == header:  # as in files joined with cat
                    continue
                if len(row) == width and text.isascii():
                    yield row, line, text
                elif len(row) > width and filled((row := _rejoined(row, self.delimiter))[width:]):
                    advice = f"put a cell that holds {self.delimiter!r} in double quotes"
                    yield InputError(f"it has {len(row)} cells where the other rows have {width}; {advice}"), line, text
                else:
                    yield content.undecoded(text) or row + [""] * (width - len(row)), line, text
        except csv.Error as error:
            raise InputError(f"{content.name} after line {line}: {error}; look for an unclosed quote") from None
        if content.damage:
            raise content.ends_early(f"after line {line}")


def filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _names(row: list[str]) -> list[str]:
    return [" ".join(cell.split()).removeprefix("# ") for cell in row]  # numpy.savetxt writes its header as a comment


def _split(lines: Iterable[str], delimiter: str, padded: bool, line: int = 1) -> Iterator[tuple[list[str], int, str]]:
    """The rows that are not blank, each with its line and its text, which is empty if a quote was never closed."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for text in lines:
            taken.append(text)
            yield text
        taken.clear()

    for row in csv.reader(take(), delimiter=delimiter, skipinitialspace=padded):
        if any(map(str.strip, row)) and row[0] != "\x1a":
            yield row, line, "".join(taken)
        line += len(taken)
        taken.clear()


def _rejoined(row: list[str], delimiter: str) -> list[str]:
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
