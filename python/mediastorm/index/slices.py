"""What passes from MAP 1 to COMBINE."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from mediastorm.index.storage import rows
from mediastorm.index.storage.refusals import Refused
from mediastorm.index.storage.segments import table_from
from mediastorm.records.arrays import table_bytes
from mediastorm.records.block import Records
from mediastorm.records.hashing import text_buffers
from mediastorm.records.spec import Spec
from mediastorm.records.watermarks import Spans, Witnesses

_QUICK = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


@dataclass(frozen=True)
class Slice:
    """One shard's part of a batch. Where several have records, all get one, so that each can vouch for the offsets."""

    shard: str
    spans: dict[str, Spans]  # the offsets that it stands for, by "EPOCH:PARTITION"
    refused: list[Refused] = field(default_factory=list)
    records: Records | None = None
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    codebook: str = ""
    witnesses: dict[str, Witnesses] = field(default_factory=dict)  # of `spans`


def encode(item: Slice) -> bytes:
    header = {name: getattr(item, name) for name in ("shard", "spans", "refused", "codebook", "witnesses")}
    if item.records is None:
        return rows.frame(header, [])
    points = b"" if item.records.points is None else item.records.points
    attached = (b"", b"") if item.records.attachments is None else text_buffers(item.records.attachments)
    table = table_bytes(item.records.table, _QUICK)
    return rows.frame(header, [table, item.records.vectors, item.keys, points, *attached])


def decode(value: bytes, spec: Spec) -> Slice:
    header, parts = rows.unframe(value)
    header["refused"] = [Refused.from_json(refused) for refused in header["refused"]]
    if not parts:
        return Slice(**header)
    packed, vectors, keys, points, attached, ends = parts
    table, buffers = table_from(packed), [None, pa.py_buffer(ends), pa.py_buffer(attached)]
    records = Records(
        table,
        np.frombuffer(vectors, spec.dtype).reshape(-1, spec.dim),
        np.frombuffer(points, "<f4").reshape(-1, 4) if len(points) else None,
        pa.Array.from_buffers(pa.binary(), len(table), buffers) if len(ends) else None,
    )
    return Slice(**header, records=records, keys=np.frombuffer(keys, "<u8"))
