"""Between Arrow and NumPy through their buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas, which takes longer than a whole small command.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def to_numpy(array: pa.Array) -> np.ndarray:
    """The values of an array of numbers (as a view) or of booleans. A null's value is arbitrary."""
    if pa.types.is_boolean(array.type):
        return _bits(array, 1)
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    return _view(array, np.dtype(f"{kind}{array.type.bit_width // 8}"), len(array))


def valid(array: pa.Array) -> np.ndarray:
    """True where the array is not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return _bits(array, 0)


def offsets(array: pa.Array) -> np.ndarray:
    """Where each text or list begins among the array's values, and where the last one ends."""
    if pa.types.is_fixed_size_list(array.type):
        return np.arange(array.offset, array.offset + len(array) + 1) * array.type.list_size
    if not len(array):
        return np.zeros(1, np.int64)
    large = pa.types.is_large_list(array.type) or array.type in (pa.large_string(), pa.large_binary())
    return _view(array, np.dtype(np.int64 if large else np.int32), len(array) + 1)


def from_numpy(values: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
    """An array of numbers or booleans, null where `present` is false."""
    data = bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values).reshape(-1))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, [bitmap(present), data])


def from_rows(matrix: np.ndarray) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(from_numpy(matrix), matrix.shape[1])


def from_counts(values: pa.Array, counts: np.ndarray, present: np.ndarray | None = None) -> pa.ListArray:
    """Lists that take counts[i] values each."""
    return pa.Array.from_buffers(
        pa.list_(values.type), len(counts), [bitmap(present), _ends(counts)], children=[values]
    )


def from_utf8(texts: Sequence[bytes | None]) -> pa.StringArray:
    present = None
    if None in texts:
        present = np.array([text is not None for text in texts])
    filled = [text or b"" for text in texts]
    lengths = np.fromiter(map(len, filled), np.int64, len(texts))
    buffers = [bitmap(present), _ends(lengths), pa.py_buffer(b"".join(filled))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def numbered_texts(prefix: str, first: int, count: int) -> pa.StringArray:
    """`prefix` followed by each of `count` numbers from `first`."""
    import pyarrow.compute as pc  # slow to import

    return pc.binary_replace_slice(from_numpy(np.arange(first, first + count)).cast(pa.string()), 0, 0, prefix)


def table_bytes(table: pa.RecordBatch, options: pa.ipc.IpcWriteOptions | None = None) -> pa.Buffer:
    """As an Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_batch(table)
    return sink.getvalue()


def text_scalar(text: str | None) -> pa.StringScalar:
    return from_utf8([None if text is None else text.encode()])[0]


def bitmap(flags: np.ndarray | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def _ends(counts: np.ndarray) -> pa.Buffer:
    ends = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    if ends[-1] >= 2**31:
        raise OverflowError("an Arrow array holds less than 2 GB")
    return pa.py_buffer(ends.astype(np.int32))


def _view(array: pa.Array, dtype: np.dtype, count: int) -> np.ndarray:
    if not count:
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * dtype.itemsize)


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    if not len(array):
        return np.empty(0, bool)
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)
