"""Read an untrusted Arrow IPC stream, having first worked out how large it would become."""

import struct

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_RECORDS
from mediastorm.records.arrays import offsets, to_numpy, valid
from mediastorm.records.parsing.columns import safe_columns, validated
from mediastorm.records.parsing.vectors import is_list

STREAM_MAGIC = b"\xff\xff\xff\xff"
FILE_MAGIC = b"ARROW1"
BATCH_TYPES = ("record batch", "dictionary")

_MAX_DECODED_BYTES = 4 * MAX_MESSAGE_BYTES
_TEXTS = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())


def read_stream(payload: bytes) -> tuple[dict[str, pa.Array], int]:
    """The stream's safe columns and its number of rows. Raises InputError."""
    try:
        _check_declared_sizes(payload)
        table = pa.ipc.open_stream(payload, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        table.validate()
        if table.num_rows > MAX_MESSAGE_RECORDS:
            raise too_many_records(table.num_rows)
        decoded = sum(
            len(field.name) * table.num_rows + sum(map(_growth, column.chunks))
            for field, column in zip(table.schema, table.columns, strict=True)
        )
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError, struct.error) as error:
        raise InputError(f"it is not a whole Arrow IPC stream ({str(error)[:200]}); write it again") from None
    if decoded > _MAX_DECODED_BYTES:
        raise _too_large(_MAX_DECODED_BYTES)
    return safe_columns(table), table.num_rows


def too_many_records(count: int) -> InputError:
    return InputError(f"it holds {count} records; the limit is {MAX_MESSAGE_RECORDS}, so send smaller messages")


def _too_large(limit: int) -> InputError:
    return InputError(f"its Arrow data unpacks to more than {limit} bytes; send smaller messages")


def _check_declared_sizes(payload: bytes) -> None:
    """Arrow allocates what a compressed buffer claims, and pyarrow hides the claim. The layout is in Message.fbs."""
    stream = pa.BufferReader(payload)
    size = values = dictionaries = reread = 0
    for message in pa.ipc.MessageReader.open_stream(stream):
        if message.type not in BATCH_TYPES:
            continue
        metadata, batch = batch_header(message)
        if b"ARROW:experimental_compression" in metadata:
            raise InputError("it is compressed in the way of Arrow before 1.0; write it with a later Arrow")
        values += sum(abs(length) for length, _ in _pairs(metadata, _field(metadata, batch, 1)))
        compressed, before = _field(metadata, batch, 3), size
        for start, length in _pairs(metadata, _field(metadata, batch, 2)):
            unpacked = struct.unpack_from("<q", message.body, start)[0] if compressed and length else 0
            size += max(length, unpacked, 0)
        # Every batch may get its own copy of the dictionaries.
        dictionaries += size - before if message.type == "dictionary" else 0
        reread += dictionaries if message.type == "record batch" else 0
        if reread > _MAX_DECODED_BYTES:
            raise _too_large(_MAX_DECODED_BYTES)
        if size > MAX_MESSAGE_BYTES or values > 2 * MAX_MESSAGE_BYTES:
            raise _too_large(MAX_MESSAGE_BYTES)
    if stream.tell() < len(payload):
        raise InputError("it goes on after the end of its Arrow stream; send one stream a message")


def batch_header(message: pa.ipc.Message) -> tuple[bytes, int]:
    """A message's metadata, and where its RecordBatch table is. Raises ValueError if Arrow must not be given it."""
    metadata = message.metadata.to_pybytes()
    batch = _field(metadata, struct.unpack_from("<I", metadata)[0], 2)
    if message.type == "dictionary":
        batch = _field(metadata, batch, 1)
    # Arrow makes room for as many buffers as a column of views claims, and aborts the process if it cannot.
    if counts := _field(metadata, batch, 4):
        claimed = struct.unpack_from(f"<{struct.unpack_from('<I', metadata, counts)[0]}Q", metadata, counts + 4)
        if sum(claimed) > len(_pairs(metadata, _field(metadata, batch, 2))):
            raise ValueError("a column claims more buffers than its batch has")
    return metadata, batch


def _field(buffer: bytes, table: int, index: int) -> int:
    """Where a FlatBuffers table's field points to, or 0 if it is absent."""
    layout = table - struct.unpack_from("<i", buffer, table)[0]
    if not table or 4 + 2 * index >= struct.unpack_from("<H", buffer, layout)[0]:
        return 0
    offset = struct.unpack_from("<H", buffer, layout + 4 + 2 * index)[0]
    return table + offset + struct.unpack_from("<I", buffer, table + offset)[0] if offset else 0


def _pairs(buffer: bytes, vector: int) -> list[tuple[int, int]]:
    count = struct.unpack_from("<I", buffer, vector)[0] if vector else 0
    return list(struct.iter_unpack("<qq", buffer[vector + 4 : vector + 4 + 16 * count]))


def _growth(array: pa.Array) -> int:
    """The bytes that decoding adds: a dictionary, a view or a struct's name is stored once and may be used often."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _growth(array.storage)
    if pa.types.is_dictionary(kind):
        array = validated(array)
        words = array.dictionary
        if words.type in (pa.string_view(), pa.binary_view()):
            return int(_view_lengths(words)[to_numpy(array.indices)[valid(array.indices)]].sum(dtype=np.int64))
        if words.type in _TEXTS:
            return int(np.diff(offsets(words))[to_numpy(array.indices)[valid(array.indices)]].sum(dtype=np.int64))
        each = (
            words.type.bit_width // 8
            if pa.types.is_primitive(words.type)
            else words.get_total_buffer_size() + _growth(words)
        )
        return len(array) * each
    if kind in (pa.string_view(), pa.binary_view()):
        return int(_view_lengths(array).sum(dtype=np.int64))
    if pa.types.is_struct(kind):
        return sum(len(field.name) * len(array) + _growth(array.field(at)) for at, field in enumerate(kind))
    if is_list(kind) or pa.types.is_map(kind):
        return len(array.values) + _growth(array.values)  # nulls take no room until they are read
    if pa.types.is_nested(kind) or pa.types.is_run_end_encoded(kind):
        raise InputError(f"it has a column of type {str(kind)[:80]}, which cannot be read; cast it to a plain type")
    return 0


def _view_lengths(views: pa.Array) -> np.ndarray:
    return np.frombuffer(views.buffers()[1] or b"", np.uint32, 4 * len(views))[::4]
