"""Read the messages of the `records` topic, many at once. No payload makes these functions raise."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.records.answers import Refusal
from mediastorm.records.arrays import from_numpy
from mediastorm.records.block import Records, column, concat
from mediastorm.records.messages import check_size
from mediastorm.records.parsing.binary import as_binary_error, check_binary_records, is_binary_record, vector_bytes
from mediastorm.records.parsing.builder import Checked
from mediastorm.records.parsing.ipc import FILE_MAGIC, STREAM_MAGIC, read_stream
from mediastorm.records.parsing.json_text import parse_values
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.parsing.tables import check_columns
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import with_columns

DERIVED = b"mediastorm.derived.1"

_ARROW = (STREAM_MAGIC, FILE_MAGIC)

Source = Callable[[int], str]  # names a message by its place in the batch


class Parsed(NamedTuple):
    """What some messages of a batch held. A record's `row` is its place in its own message."""

    records: Records
    owners: np.ndarray  # each record's message
    refusals: list[tuple[int, Refusal]]  # each with its message


def parse_messages(
    payloads: Sequence[bytes | None], keys: Sequence[bytes | None], spec: Spec, source: Source
) -> Iterator[Parsed]:
    """In the order of the messages. Each Arrow stream comes alone, since it may unpack to much more than its size."""
    size, binary, texts = vector_bytes(spec), list[int](), list[int]()

    def others() -> Iterator[Parsed]:
        parts = [
            *_halving(partial(_parse_binary, payloads, keys, spec, source), binary, spec, source),
            *_halving(partial(_parse_json, payloads, keys, spec, source), texts, spec, source),
        ]
        yield from [_merged(parts)] if len(parts) > 1 else parts

    for message, (payload, key) in enumerate(zip(payloads, keys, strict=True)):
        if is_binary_record(payload, key, size):
            binary.append(message)
        elif payload and is_arrow(payload):
            yield from others()
            yield from _halving(partial(_parse_arrow, payload, spec, source), [message], spec, source)
            binary, texts = [], []
        else:
            texts.append(message)
    yield from others()


def parse_message(payload: bytes | None, spec: Spec, source: str, key: bytes | None = None) -> Checked:
    """One JSON record, a JSON array, JSON Lines, an Arrow IPC stream or a binary record."""
    (parsed,) = parse_messages([payload and bytes(payload)], [key], spec, lambda _: source)
    return parsed.records, [refusal for _, refusal in parsed.refusals]


def count_records(payload: bytes | None, spec: Spec) -> int:
    """Good and bad ones."""
    records, refusals = parse_message(payload, spec, "")
    return len(records) + len(refusals) or 1


def is_arrow(payload: bytes) -> bool:
    return payload.startswith(_ARROW)


def is_derived(payload: bytes | None) -> bool:
    """Whether it claims to come from `extract`."""
    with contextlib.suppress(pa.ArrowException, OSError):
        if payload and payload.startswith(STREAM_MAGIC):
            return DERIVED in (pa.ipc.open_stream(payload).schema.metadata or ())
    return False


def unpack(payload: bytes | None) -> list[object] | tuple[dict[str, pa.Array], int]:
    """A message's JSON values, or its Arrow columns and their length. Raises InputError."""
    if not payload:
        raise InputError('the message is empty; to delete a record, send {"id": "a", "delete": true}')
    check_size(payload)
    if not is_arrow(payload):
        return parse_values(payload)
    if payload.startswith(FILE_MAGIC):
        raise InputError("it is an Arrow file; send an Arrow IPC stream, as pyarrow.ipc.new_stream writes")
    return read_stream(payload)


def unreadable(error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    return InputError(f"it cannot be read ({type(error).__name__}: {str(error)[:200]!a})")


def _halving(parse: Callable[[list[int]], Parsed], messages: list[int], spec: Spec, source: Source) -> Iterator[Parsed]:
    """Whatever breaks a parser would stop the job again at every replay, so that message is found and refused."""
    try:
        parts = [parse(messages)] if messages else []
    except Exception as error:
        if half := len(messages) // 2:
            halves = messages[:half], messages[half:]
            parts = [part for some in halves for part in _halving(parse, some, spec, source)]
        else:
            parts = [_traced(partial(check_objects, [unreadable(error)], spec), messages, [1], source)]
    yield from parts


def _merged(parts: list[Parsed]) -> Parsed:
    owners = np.concatenate([part.owners for part in parts])
    order = np.argsort(owners, kind="stable")
    refusals = sorted((refusal for part in parts for refusal in part.refusals), key=lambda refusal: refusal[0])
    return Parsed(concat([part.records for part in parts]).take(order), owners[order], refusals)


def _parse_arrow(payload: bytes, spec: Spec, source: Source, messages: list[int]) -> Parsed:
    columns, size = cast(tuple[dict[str, pa.Array], int], unpack(payload))
    return _traced(partial(check_columns, columns, size, spec), messages, [size], source)


def _parse_binary(payloads: Any, keys: Any, spec: Spec, source: Source, messages: list[int]) -> Parsed:
    check = partial(check_binary_records, [payloads[at] for at in messages], [keys[at] for at in messages], spec)
    return _traced(check, messages, [1] * len(messages), source)


def _parse_json(payloads: Any, keys: Any, spec: Spec, source: Source, messages: list[int]) -> Parsed:
    values: list[object] = []
    counts = []
    for at in messages:
        try:
            own: Any = unpack(payloads[at])
        except InputError as error:
            own = [as_binary_error(error, payloads[at], keys[at], spec)]
        values += own
        counts.append(len(own))
    return _traced(partial(check_objects, values, spec), messages, counts, source)


def _traced(check: Callable[[Source], Checked], messages: list[int], counts: list[int], source: Source) -> Parsed:
    """Check the rows of messages that hold `counts` each, and trace every record and refusal back to its message."""
    sizes = np.array(counts)
    owners, starts = np.repeat(messages, sizes), np.repeat(np.cumsum(sizes) - sizes, sizes)
    rows, alone = (np.arange(len(owners)) - starts).astype(np.uint32), np.repeat(sizes == 1, sizes)
    records, refusals = check(lambda at: source(owners[at]) if alone[at] else f"{source(owners[at])} row {rows[at]}")
    kept = column(records.table, "row")
    refused = np.delete(owners, kept).tolist() if refusals else []
    table = with_columns(records.table, row=from_numpy(rows[kept]))
    return Parsed(Records(table, records.vectors, records.points), owners[kept], [*zip(refused, refusals, strict=True)])
