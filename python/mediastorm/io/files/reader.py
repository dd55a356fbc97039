"""What the reader of every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mediastorm.io.files.content import Content
from mediastorm.io.files.naming import Choice

BLOCK_BYTES = 4 * 2**20
_LEAST_ROW_BYTES = 64  # so that a block has at most 65,536 rows

Rows = Iterator[tuple[object, int, int]]  # a parsed value, its line and its length


@dataclass(frozen=True)
class Block:
    """Unchecked rows, with the field names of a record."""

    rows: pa.Table | list[object]
    done: float  # the share of the file up to the end of these rows
    lines: Sequence[int] | None = None  # in a text file, the line where each row begins


class Reader(ABC):
    width: int | None = None  # the length of every vector, where a header says it
    width_advice = ""

    def __init__(self, content: Content, choice: Choice) -> None:
        self.content = content
        self.choice = choice

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Every row from the first. Rows before a break in the file are yielded before InputError is raised."""

    def query_blocks(self) -> Iterator[Block]:
        return self.blocks()


def rows_per_block(row_bytes: float) -> int:
    return int(max(1, BLOCK_BYTES // max(_LEAST_ROW_BYTES, row_bytes)))


def gathered(parts: Iterable[tuple[Any, Any, int]]) -> Iterator[tuple[list, list]]:
    """From values, each with a place and a size, to the values and places of each block. An error loses none."""
    values, places, total = [], [], 0
    try:
        for value, place, size in parts:
            values.append(value)
            places.append(place)
            if (total := total + (size if size > _LEAST_ROW_BYTES else _LEAST_ROW_BYTES)) >= BLOCK_BYTES:
                yield values, places
                values, places, total = [], [], 0
    except Exception:
        if values:
            yield values, places
        raise
    if values:
        yield values, places


def text_blocks(content: Content, rows: Iterable[tuple[object, int, int]]) -> Iterator[Block]:
    return (Block(objects, content.share_read, lines) for objects, lines in gathered(rows))
