"""Read the messages of the `records` topic. No payload makes these functions raise."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.records.parsing.builder import Checked
from mediastorm.records.parsing.fields import check_id, find_fields
from mediastorm.records.parsing.ipc import FILE_MAGIC, STREAM_MAGIC, read_stream
from mediastorm.records.parsing.json_text import parse_json, parse_values
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.parsing.tables import check_columns
from mediastorm.records.spec import Spec


def parse_message(payload: bytes | None, spec: Spec, source: str) -> Checked:
    """One JSON record, a JSON array, JSON Lines or an Arrow IPC stream."""
    try:
        content = unpack(payload)
        if isinstance(content, list):
            return check_objects(content, spec, _namer(source, len(content)))
        return check_columns(*content, spec, _namer(source, content[1]))
    except Exception as error:
        # Whatever Arrow makes of a strange type, a message that stopped the job would stop it again at every replay.
        return check_objects([unreadable(error)], spec, lambda _: source)


def parse_lone_records(payloads: Sequence[bytes], spec: Spec, sources: Sequence[str]) -> Checked:
    """Many messages of one JSON record each. A record's `row` is the index of its message."""
    return check_objects([_lone_value(payload) for payload in payloads], spec, sources.__getitem__)


def lone_record_id(payload: bytes) -> str | None:
    """The id, if the payload is exactly one JSON object with a good id."""
    if not payload or not payload[:16].lstrip().startswith(b"{"):
        return None
    record = _lone_value(payload)
    if type(record) is not dict:
        return None
    try:
        return check_id(record.get("id" if "id" in record else find_fields(tuple(record)).get("id"))).decode()
    except InputError:
        return None


def unpack(payload: bytes | None) -> list[object] | tuple[dict[str, pa.Array], int]:
    """A message's JSON values, or its Arrow columns and their length. Raises InputError."""
    payload = _within_limits(payload)
    if payload.startswith(FILE_MAGIC):
        raise InputError("it is an Arrow file; send an Arrow IPC stream, as pyarrow.ipc.new_stream writes")
    return read_stream(payload) if payload.startswith(STREAM_MAGIC) else parse_values(payload)


def unreadable(error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    return InputError(f"it cannot be read ({type(error).__name__}: {str(error)[:200]!a})")


def _within_limits(payload: bytes | None) -> bytes:
    if not payload:
        raise InputError('the message is empty; to delete a record, send {"id": "a", "delete": true}')
    if len(payload) > MAX_MESSAGE_BYTES:
        raise InputError(f"the message has {len(payload)} bytes; the limit is {MAX_MESSAGE_BYTES}")
    return bytes(payload)


def _lone_value(payload: bytes) -> object:
    try:
        return parse_json(_within_limits(payload))
    except InputError as error:
        return error


def _namer(source: str, rows: int) -> Callable[[int], str]:
    return lambda row: source if rows == 1 else f"{source} row {row}"
