"""Read and write the text of one cell of a CSV or TSV file."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

import orjson

from mediastorm.errors import InputError

MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-"))

_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' \u00a0\u202f\u2019])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?", re.ASCII)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_CODE = re.compile(r"[+-]?0\d|\+|\d+[eE]\d+$|\d{20}")  # 007, +4930123, 12E4 and long digits are names, not amounts
_TYPESET = {0x2212: "-"} | {0xFEE0 + ord(plain): plain for plain in "+-.,0123456789"}  # minus, and full width
_WRAPPERS = re.compile(r"np\.\w+\(|^\w+\(|,?\s*dtype=[\w.]+|[][(){}]")
_CHANGED_BY_SPREADSHEETS = re.compile(
    r"[\W\d_]|(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d", re.IGNORECASE
)


def guard_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from taking the text for a formula, a number or a date."""
    return f"'{text}" if _CHANGED_BY_SPREADSHEETS.match(text) else text


def unguard_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _CHANGED_BY_SPREADSHEETS.match(cell, 1) else cell


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_number(cell: str) -> bool:
    cell = _trimmed(cell)
    return bool(_PLAIN.fullmatch(cell) or _GROUPED.fullmatch(cell))


def mostly(test: Callable[[str], bool], sample: list[str]) -> bool:
    given = [cell for cell in sample[:50] if not is_missing(cell)]
    return bool(given) and 2 * sum(map(test, given)) >= len(given)


def is_code(cell: str) -> bool:
    return bool(_CODE.match(cell.strip()))


def is_list(cell: str) -> bool:
    cell = cell.strip()
    return bool(re.match(r"(array\(|tensor\()?[\[({][\s\[]*(np\.\w+\()?[+-]?\.?\d", cell)) and cell[-1] in "])}"


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that these numbers use, or None if they do not show it."""
    marks, doubtful = set(), set()
    for cell in map(_trimmed, cells):
        if either := _EITHER_WAY.fullmatch(cell):
            doubtful.add(either[1])
        elif grouped := _GROUPED.fullmatch(cell):
            marks.add(grouped[2][0] if grouped[2] else {".": ",", ",": "."}.get(grouped[1], ""))
        elif _PLAIN.fullmatch(cell):
            marks.add("," if "," in cell else "." if "." in cell else "")
    marks.discard("")
    if not marks and delimiter == ";" and doubtful == {","}:
        return ","  # semicolons are what spreadsheets write where the comma is the decimal mark
    return marks.pop() if len(marks) == 1 else None


def number(cell: str, mark: str | None) -> int | float | str:
    """The cell's number, or else its text."""
    text = _trimmed(cell)
    either = _EITHER_WAY.fullmatch(text)
    if either and mark is None and either[1] == ",":
        raise InputError(
            f"it has {text}, which may mean {text.replace(',', '')} or {text.replace(',', '.')}; "
            "write numbers with a decimal point and no thousands separator"
        )
    if (grouped := _GROUPED.fullmatch(text)) and not (either and mark in (None, either[1])):
        text = text.replace(grouped[1], "")
    elif not _PLAIN.fullmatch(text):
        return cell
    return int(text) if len(text) < 21 and text.lstrip("+-").isdigit() else float(text.replace(",", "."))


def numbers(cells: Sequence[str], mark: str | None) -> list:
    """A vector. A cell that is no number stays text, for the record's refusal to show."""
    try:
        if mark != ",":
            return list(map(float, cells))
        if "." not in (joined := "\0".join(cells)):
            return list(map(float, joined.replace(",", ".").split("\0")))
    except ValueError:
        pass
    return [number(cell, mark) for cell in cells]


def text(cell: str) -> str | None:
    return None if len(cell) < 9 and is_missing(cell) else cell


def vector(cell: str) -> object:
    """A list as JSON, NumPy, PostgreSQL or a person writes it."""
    if text(cell) is None:
        return None
    try:
        value = orjson.loads(cell)
        return value if isinstance(value, list) else [value]
    except orjson.JSONDecodeError:
        pass
    if "..." in cell:
        raise InputError("its vector was shortened with ... when it was printed; write it with .tolist()")
    bare = _WRAPPERS.sub("", cell.strip()).strip()
    if re.search(r"[;|]", bare):
        parts = re.split(r"[;|]", bare)
    elif re.search(r"[^,\s]\s+[^,\s]", bare):
        parts = bare.split()
    else:
        parts = re.split(r",\s+" if re.search(r"\d,\d", bare) and ", " in bare and "." not in bare else ",", bare)
    return numbers(parts, "," if any("," in part for part in parts) else ".")


def tag_reader(sample: Sequence[str], delimiter: str, file_mark: str | None) -> Callable[[str], object]:
    """A column is of booleans or of numbers if most of its sample is. Any cell that then is not stays text."""
    given = [cell.strip() for cell in sample if not is_missing(cell)]
    if 2 * sum(cell.lower() in ("true", "false") for cell in given) > len(given):
        return lambda cell: None if is_missing(cell) else {"true": True, "false": False}.get(cell.strip().lower(), cell)
    amounts = [cell for cell in given if is_number(cell)]
    if 2 * len(amounts) > len(given) and not any(map(is_code, amounts)):
        mark = decimal_mark(given, "") or file_mark or decimal_mark(given, delimiter)
        return lambda cell: None if is_missing(cell) else _tag_number(cell, mark)
    return lambda cell: cell.strip() or None


def _tag_number(cell: str, mark: str | None) -> object:
    value = cell if is_code(cell) else number(cell, mark)
    return cell if isinstance(value, float) and math.isinf(value) else value


def _trimmed(cell: str) -> str:
    return cell.strip() if cell.isascii() else cell.strip().translate(_TYPESET)
