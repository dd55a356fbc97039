"""What the reader of every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mediastorm.adapters.files.content import Content
from mediastorm.adapters.files.naming import Choice

BLOCK_BYTES = 4 * 2**20
BLOCK_ROWS = 65_536
MAX_LINE_CHARACTERS = 64 * 2**20  # holds the largest record as text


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
    return int(min(BLOCK_ROWS, max(1, BLOCK_BYTES // max(1, row_bytes))))


def text_blocks(content: Content, rows: Iterable[tuple[object, int, int]]) -> Iterator[Block]:
    """Gather parsed rows, each with its line and its length in the file."""
    objects: list[object] = []
    lines: list[int] = []
    size = 0
    try:
        for row, line, length in rows:
            objects.append(row)
            lines.append(line)
            size += length
            if size >= BLOCK_BYTES or len(objects) >= BLOCK_ROWS:
                yield Block(objects, content.share_read, lines)
                objects, lines, size = [], [], 0
    except Exception:
        if objects:
            yield Block(objects, content.share_read, lines)
        raise
    if objects:
        yield Block(objects, 1.0, lines)
