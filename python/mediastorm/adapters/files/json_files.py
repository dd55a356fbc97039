"""JSON Lines, and JSON files: an array of records, an object around one, or one value after another."""

import json
import re
from collections.abc import Iterator
from typing import IO

from mediastorm.adapters.files.content import Content
from mediastorm.adapters.files.naming import Choice, lay_out
from mediastorm.adapters.files.reader import MAX_LINE_CHARACTERS, Block, Reader, text_blocks
from mediastorm.errors import InputError
from mediastorm.methods.parsing.fields import find_fields
from mediastorm.methods.parsing.json_text import parse_json

Rows = Iterator[tuple[object, int, int]]  # a value, its line and its length

_CHUNK = 2**20
_GAP = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_ARRAY_OF_ROWS = re.compile(r"\[\s*(\{|\[|\]|$)")
_MAX_LAYOUTS = 1024
_NO_CHOICE = Choice()


class JsonReader(Reader):
    def __init__(self, content: Content, choice: Choice, by_line: bool) -> None:
        super().__init__(content, choice)
        with content.open_text(None) as text:
            lines = [line.strip() for line in text.read(_CHUNK).split("\n") if line.strip()][:20]
        # Programs put either form under either extension. By line, a broken record costs only itself.
        if lines and (lines[0] in ("{", "[") or _ARRAY_OF_ROWS.match(lines[0])):
            self._by_line = False
        else:
            whole = [isinstance(parse_json(_utf8(line)), dict) for line in lines]
            self._by_line = by_line or (len(whole) > 1 and whole[0])
        self._names: dict[tuple, dict[str, str] | InputError] = {}

    def blocks(self) -> Iterator[Block]:
        with self.content.open_text(None) as text:
            rows = self._lines(text) if self._by_line else _Values(text, self.content).rows()
            yield from text_blocks(self.content, ((self._record(value), line, size) for value, line, size in rows))

    def _lines(self, text: IO[str]) -> Rows:
        for number, line in enumerate(bounded_lines(text, self.content), 1):
            if not (body := line.strip().strip("\ufeff\x1a")):
                continue
            value = parse_json(_utf8(body))
            if isinstance(value, InputError) and not line.endswith("\n") and (number > 1 or self.content.damage):
                raise self.content.ends_early(f"inside the record on line {number}")
            yield value, number, len(line)

    def _record(self, value: object) -> object:
        if type(value) is list:
            return {"vector": value}
        if type(value) is not dict or (self.choice == _NO_CHOICE and "id" in value and "vector" in value):
            return value
        lists = tuple(name for name, item in value.items() if _is_vector(item))
        if (names := self._names.get(keys := (tuple(value), lists))) is None:
            if len(self._names) > _MAX_LAYOUTS:
                self._names.clear()
            names = self._names[keys] = self._lay_out(value, lists)
        return names if isinstance(names, InputError) else {new: value[old] for old, new in names.items()}

    def _lay_out(self, record: dict, lists: tuple[str, ...]) -> dict[str, str] | InputError:
        choice = self.choice
        if "delete" in find_fields(tuple(record)) and choice.vector_column not in record:
            choice = Choice(None, choice.id_column)
        try:
            return lay_out("it", list(record), lists, (), choice).names
        except InputError as error:
            return {name: name for name in record} if choice == _NO_CHOICE and not lists else error


def bounded_lines(text: IO[str], content: Content) -> Iterator[str]:
    number = 0
    while line := text.readline(MAX_LINE_CHARACTERS + 1):
        number += 1
        if len(line) > MAX_LINE_CHARACTERS:
            raise _too_long(content, number)
        yield line


def _too_long(content: Content, line: int) -> InputError:
    return InputError(
        f"{content.name} line {line} begins a value of more than {MAX_LINE_CHARACTERS} characters; "
        "write a record on each line"
    )


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def _is_vector(values: object) -> bool:
    return isinstance(values, list) and bool(values) and type(values[0]) in (int, float)


class _Values:
    """Takes values from the front of a text one at a time, so that an array of any size can be read."""

    def __init__(self, text: IO[str], content: Content) -> None:
        self._text = text
        self._content = content
        self._decode = json.JSONDecoder().raw_decode
        self._buffer = ""
        self._at = 0
        self._line = 1

    def rows(self) -> Rows:
        while self._peek():
            if not _ARRAY_OF_ROWS.match(self._buffer, self._at):
                value, line, length = self._value()
                inner = _wrapped_records(value)
                yield from ((row, line, length // len(inner)) for row in inner)
                continue
            self._advance(self._at + 1)
            while (ahead := self._peek()) != "]":
                if not ahead:
                    raise self._content.ends_early(f"on line {self._line}, before its array is closed")
                yield self._value()
            self._advance(self._at + 1)

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        more = self._text.read(max(_CHUNK, len(self._buffer) - self._at))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _peek(self) -> str:
        """The first character of the next value, or "" at the end."""
        while True:
            self._advance(_GAP.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if len(self._buffer) - self._at > 1024 or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _value(self) -> tuple[object, int, int]:
        while True:
            try:
                value, end = self._decode(self._buffer, self._at)
                break
            except json.JSONDecodeError as error:
                line = self._line + self._buffer.count("\n", self._at, error.pos)
                rest = self._buffer[error.pos : error.pos + 64]
                if not error.msg.startswith("Unterminated") and (len(rest) > 16 or re.search(r"[\]}]", rest)):
                    raise InputError(
                        f"{self._content.name} line {line} is not valid JSON ({error.msg}: {rest[:20]!r}); "
                        "mend it, as nothing after it can be read"
                    ) from None
                if len(self._buffer) - self._at > MAX_LINE_CHARACTERS:
                    raise _too_long(self._content, self._line) from None
                if not self._read_more():
                    raise self._content.ends_early(f"on line {line}, inside a record") from None
            except (RecursionError, ValueError):
                raise InputError(
                    f"{self._content.name} line {self._line} nests too deeply or has a number of thousands of digits"
                ) from None
        if type(value) is dict and type(value.get("id")) is float:
            value = parse_json(_utf8(self._buffer[self._at : end]))
        row = value, self._line, end - self._at
        self._advance(end)
        return row


def _wrapped_records(value: object) -> list:
    """The records of {"records": [...]}, whatever the key, or else the value alone."""
    if isinstance(value, dict) and not {"vector", "vectors"} & set(find_fields(tuple(value))):
        arrays = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
        if len(arrays) == 1:
            return arrays[0]
    return [value]
