"""JSON Lines, and JSON files: an array of records, an object around one, or one value after another."""

import dataclasses
import functools
import json
import re
from collections.abc import Iterator

from mediastorm.errors import InputError
from mediastorm.io.files.content import Content
from mediastorm.io.files.naming import Choice, lay_out
from mediastorm.io.files.reader import Block, Reader, Rows, text_blocks
from mediastorm.limits import MAX_LINE_CHARACTERS
from mediastorm.records.parsing.fields import find_fields, text_name
from mediastorm.records.parsing.json_text import parse_json

_CHUNK = 2**20
_NUMBERS = (int, float)
_DECODER = json.JSONDecoder()
_GAP = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_ARRAY_OF_ROWS = re.compile(r"\[\s*(\{|\[|\]|$)")


class JsonReader(Reader):
    def __init__(self, content: Content, choice: Choice, by_line: bool) -> None:
        super().__init__(content, choice)
        with content.open_text() as text:
            first, _, rest = text.read(_CHUNK).lstrip("\ufeff").strip().partition("\n")
        # Programs put either form under either extension. By line, a broken record costs only itself.
        spread = first.strip() in ("{", "[") or _ARRAY_OF_ROWS.match(first)
        self._by_line = not spread and (by_line or (bool(rest) and isinstance(_parsed(content, first), dict)))

    def blocks(self) -> Iterator[Block]:
        rows = _lines(self.content) if self._by_line else _values(self.content)
        return text_blocks(self.content, ((self._record(value), line, size) for value, line, size in rows))

    def _record(self, value: object) -> object:
        chosen = self.choice.names_any
        if type(value) is list:
            return InputError("it is a bare vector, which has no columns to name") if chosen else {"vector": value}
        if type(value) is not dict or (not chosen and "id" in value and "vector" in value):
            return value
        lists = tuple(name for name, item in value.items() if type(item) is list and item and type(item[0]) in _NUMBERS)
        names = _names(tuple(value), lists, self.choice)
        return names if isinstance(names, InputError) else {new: value[old] for old, new in names.items()}


@functools.lru_cache(1024)
def _names(keys: tuple[str, ...], lists: tuple[str, ...], choice: Choice) -> dict[str, str] | InputError:
    if ("delete" in find_fields(keys) or "update" in keys) and choice.vector_column not in keys:
        choice = dataclasses.replace(choice, vector_column=None)
    # Each record has its own keys, so one that lacks a column is no mistake.
    choice = dataclasses.replace(choice, renamed=tuple(pair for pair in choice.renamed if pair[0] in keys))
    try:
        return lay_out("it", keys, lists, (), choice)[0]
    except InputError as error:
        return {name: name for name in keys} if not choice.names_any and not lists else error


def _parsed(content: Content, text: str) -> object:
    try:
        return parse_json(text.encode())
    except UnicodeEncodeError:
        return content.not_text("it")


def _lines(content: Content) -> Rows:
    for number, line in enumerate(content.lines(), 1):
        if body := line.strip().strip("\x1a"):
            value = _parsed(content, body)
            if isinstance(value, InputError) and not line.endswith(("\n", "}")) and (number > 1 or content.damage):
                raise content.ends_early(f"inside the record on line {number}")
            yield value, number, len(line)


def _values(content: Content) -> Rows:
    """One at a time, so that an array of any size can be read. Streaming parsers refuse the NaN that Python writes."""
    buffer, at, line, in_array, more = "", 0, 1, False, True
    with content.open_text() as text:
        while True:
            start = end = _GAP.match(buffer, at).end()  # type: ignore[union-attr]
            begins, ready = line + buffer.count("\n", at, start), not more or len(buffer) - start > 1024
            if ready and (buffer.startswith("]", start) if in_array else _ARRAY_OF_ROWS.match(buffer, start)):
                in_array, end = not in_array, start + 1
            elif not more and start == len(buffer) and not in_array:
                return
            elif ready and (found := _value(content, buffer, start, begins, more)):
                value, end = found
                rows = [value] if in_array else _wrapped_records(value)
                if not buffer.isascii() and content.undecoded(buffer[start:end]):
                    rows = [content.undecoded(json.dumps(row, ensure_ascii=False, default=str)) or row for row in rows]
                for row in rows:
                    yield row, begins, (end - start) // len(rows)
            if end > start:
                at, line = end, begins + buffer.count("\n", start, end)
            elif len(buffer) - at > MAX_LINE_CHARACTERS:
                raise content.too_long(f"line {begins if ready else line}")
            else:
                chunk = text.read(max(_CHUNK, len(buffer) - at))
                buffer, at, more = buffer[at:] + chunk, 0, bool(chunk)


def _value(content: Content, buffer: str, start: int, line: int, more: bool) -> tuple[object, int] | None:
    """The value at `start` and its end, or None if it goes on in the `more` that follows the buffer."""
    try:
        value, end = _DECODER.raw_decode(buffer, start)
    except json.JSONDecodeError as error:
        line, rest = line + buffer.count("\n", start, error.pos), buffer[error.pos : error.pos + 64]
        if not error.msg.startswith("Unterminated") and (len(rest) > 16 or re.search(r"[\]}]", rest)):
            fault = f"is not valid JSON ({error.msg}: {rest[:20]!r})"
            raise InputError(f"{content.name} line {line} {fault}; mend it, as nothing after it can be read") from None
        if more:
            return None
        raise content.ends_early(f"on line {line}, inside a record or an array") from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{content.name} line {line} nests too deeply or has a number of thousands of digits"
        ) from None
    inexact = type(value) is dict and type(value.get("id")) is float
    return _parsed(content, buffer[start:end]) if inexact else value, end


def _wrapped_records(value: object) -> list:
    """The records of {"records": [...]}, whatever the key, or of a pandas frame, or else the value alone."""
    if isinstance(value, dict) and (rows := _frame_rows(value)):
        return rows
    if isinstance(value, dict) and not {"vector", "vectors"} & set(find_fields(tuple(value))) and not text_name(value):
        arrays = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
        if len(arrays) == 1:
            return arrays[0]
    return [value]


def _frame_rows(columns: dict) -> list[dict]:
    """pandas writes an object for each column, with the index as its keys. An index of text names the rows."""
    index: dict = next(iter(columns.values()), {})
    if not all(type(cells) is dict and cells.keys() == index.keys() for cells in columns.values()):
        return []
    if all(key.isdigit() for key in index):
        return [{name: cells[key] for name, cells in columns.items()} for key in index]
    if "vector" in find_fields(tuple(index)):  # each object is a record, under its id
        return [
            record if "id" in find_fields(tuple(record)) else {"id": id, **record} for id, record in columns.items()
        ]
    label = "index" if "id" in find_fields(tuple(columns)) else "id"
    return [{label: key} | {name: cells[key] for name, cells in columns.items()} for key in index]
