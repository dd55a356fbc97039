"""The binary record: the message's key is the id, and its value is the vector's little-endian bytes."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.records.arrays import from_rows, from_utf8
from mediastorm.records.messages import OVERSIZED
from mediastorm.records.parsing.builder import Checked
from mediastorm.records.parsing.columns import validated
from mediastorm.records.parsing.ipc import STREAM_MAGIC
from mediastorm.records.parsing.tables import check_columns
from mediastorm.records.spec import Spec

_SHORTEST_JSON = 16  # bytes; no record is shorter
# Broken JSON matches too, so that it is refused and not taken for a vector.
_JSON_TEXT = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"[^\x00-\x08\x0e-\x1f]*')


def vector_bytes(spec: Spec) -> int:
    return spec.dim * np.dtype(spec.dtype).itemsize


def is_binary_record(payload: bytes | None, key: bytes | None, size: int) -> bool:
    """JSON or Arrow that happens to have a key and a vector's size stays what it is."""
    if key is None or payload is None or len(payload) != size:
        return False
    if size < _SHORTEST_JSON:
        return True
    return not (
        payload == OVERSIZED
        or _JSON_TEXT.fullmatch(payload)
        or (payload.startswith(STREAM_MAGIC) and _has_schema(payload))
    )


def check_binary_records(
    payloads: Sequence[bytes], keys: Sequence[bytes], spec: Spec, source: Callable[[int], str]
) -> Checked:
    vectors = np.frombuffer(b"".join(payloads), spec.dtype).reshape(-1, spec.dim)
    return check_columns({"id": validated(from_utf8(keys)), "vector": from_rows(vectors)}, len(keys), spec, source)


def as_binary_error(error: InputError, payload: bytes | None, key: bytes | None, spec: Spec) -> InputError:
    """The error of an unreadable message, with the likely cause if it was meant as a binary record."""
    size = vector_bytes(spec)
    if not payload or payload == OVERSIZED or _JSON_TEXT.fullmatch(payload) or (key is None and len(payload) != size):
        return error
    if key is None:
        return InputError("it has the size of a binary record, but no key; send the record's id as the key")
    return InputError(
        f"as a binary record it has {len(payload)} bytes where {size} are needed, for {spec.dim} x {spec.dtype}; "
        f"as JSON, {error}"
    )


def _has_schema(payload: bytes) -> bool:
    try:
        return pa.ipc.read_message(payload).type == "schema"
    except (pa.ArrowException, OSError, EOFError):
        return False
