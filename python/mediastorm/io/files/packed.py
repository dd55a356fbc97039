"""TEXMEX's .fvecs and .bvecs."""

import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.io.files.content import Content
from mediastorm.io.files.naming import Choice
from mediastorm.io.files.reader import Block, Reader, rows_per_block
from mediastorm.limits import MAX_DIMENSIONS
from mediastorm.records.arrays import from_rows


def vector_table(matrix: np.ndarray) -> pa.Table:
    native = np.float64 if matrix.itemsize > 8 else matrix.dtype.newbyteorder("=")
    return pa.Table.from_arrays([from_rows(np.require(matrix, native, ["C", "A"]))], ["vector"])


def byte_order(content: Content, length: bytes) -> tuple[str, int]:
    """No length that we take is also one in the other byte order."""
    for order in "<>":
        if 0 < (width := struct.unpack(f"{order}i", length)[0]) <= MAX_DIMENSIONS:
            return order, width
    raise InputError(
        f"{content.name} says that its vectors have {struct.unpack('<i', length)[0]} dimensions, but 1 to "
        f"{MAX_DIMENSIONS} are allowed; check that the file's extension names its format"
    )


class VecsReader(Reader):
    """Each vector follows its own length, an int32."""

    def __init__(self, content: Content, choice: Choice, kind: str) -> None:
        super().__init__(content, choice)
        head = content.head(8 + 4 * MAX_DIMENSIONS)
        if 0 < len(head) < 4:
            raise content.ends_early(f"at byte {len(head)}, inside row 0")
        self._order, width = byte_order(content, head[:4]) if head else ("<", 0)
        self._dtype = np.dtype(self._order + kind)
        if head and head[4 + width * self._dtype.itemsize :][:4] in (b"", head[:4]):
            self.width = width

    def blocks(self) -> Iterator[Block]:
        row = position = 0
        data = memoryview(b"")
        with self.content.open() as stream:
            while data := data if len(data) >= 4 else memoryview(bytes(data) + stream.read(4 - len(data))):
                width = struct.unpack_from(f"{self._order}i", data)[0] if len(data) >= 4 else 1
                if not 0 < width <= MAX_DIMENSIONS:
                    raise InputError(
                        f"{self.content.name} is damaged at byte {position}: row {row} claims {width} dimensions; "
                        "check that the file's extension names its format"
                    )
                layout = np.dtype([("width", f"{self._order}i4"), ("vector", self._dtype, (width,))])
                size = layout.itemsize
                if len(data) < size:
                    data = memoryview(bytes(data) + stream.read(rows_per_block(size) * size - len(data)))
                if len(data) < size:
                    raise self.content.ends_early(f"at byte {position + len(data)}, inside row {row}")
                rows = np.frombuffer(data, layout, len(data) // size)
                rows = rows[: (rows["width"] != width).argmax() or len(rows)]
                yield Block(vector_table(rows["vector"]), self.content.share_read)
                row, position, data = row + len(rows), position + rows.nbytes, data[rows.nbytes :]
