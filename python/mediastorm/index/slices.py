"""What passes from MAP 1 to COMBINE, and waits in Flink's state: versioned bytes, never pickles."""

import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mediastorm.index import rows
from mediastorm.index.refusals import Refused
from mediastorm.index.runs import table_bytes, table_from
from mediastorm.methods.records import Records
from mediastorm.methods.spec import Spec

_LONE = struct.Struct("<cBIqiqq")
_QUICK = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Message(NamedTuple):
    epoch: int
    time: int
    partition: int
    offset: int
    first: int  # the offsets from here to `offset` hold no other message: Kafka's have gaps
    payload: bytes | None


@dataclass(frozen=True)
class Slice:
    """One shard's part of a message. Every shard gets one, even if empty, so that each can vouch for the offset."""

    stream: str  # "EPOCH:PARTITION"
    lane: str
    span: list[int]
    refused: list[Refused] = field(default_factory=list)
    records: Records | None = None
    keys: np.ndarray | None = None
    codebook: str = ""


def encode(item: Slice | Message) -> bytes:
    if isinstance(item, Message):
        return _LONE.pack(b"L", rows.FORMAT, *item[:5]) + (item.payload or b"")
    header = {name: getattr(item, name) for name in ("stream", "lane", "span", "refused", "codebook")}
    if item.records is None:
        return rows.frame(header, [])
    points = b"" if item.records.points is None else item.records.points
    return rows.frame(header, [table_bytes(item.records.table, _QUICK), item.records.vectors, item.keys, points])


def decode(value: bytes, spec: Spec) -> Slice | Message:
    if value[:2] == b"L%c" % rows.FORMAT:
        return Message._make((*_LONE.unpack_from(value)[2:], value[_LONE.size :]))
    header, parts = rows.unframe(value)
    header["refused"] = [Refused.from_json(refused) for refused in header["refused"]]
    if not parts:
        return Slice(**header)
    table, vectors, keys, points = parts
    records = Records(
        table_from(table),
        np.frombuffer(vectors, spec.dtype).reshape(-1, spec.dim),
        np.frombuffer(points, "<f4").reshape(-1, 4) if len(points) else None,
    )
    return Slice(**header, records=records, keys=np.frombuffer(keys, "<u8"))
