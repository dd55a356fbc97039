"""The message in which `extract` hands records to `index`: Arrow, with the stamps of the images that they came from.

Were they stamped anew, a replay of `extract` would bring back a photo that had been deleted since.
"""

import re
from dataclasses import dataclass, replace

import orjson
import pyarrow as pa

from mediastorm.index.storage.refusals import Refused
from mediastorm.records.answers import Refusal
from mediastorm.records.arrays import from_numpy, table_bytes, to_numpy
from mediastorm.records.block import Records, column
from mediastorm.records.parsing.encoding import public_table
from mediastorm.records.parsing.ipc import STREAM_MAGIC, read_stream
from mediastorm.records.parsing.messages import DERIVED
from mediastorm.records.parsing.tables import check_columns
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import STAMPED, Stamp, stamped, with_columns
from mediastorm.records.watermarks import Spans, Witnesses

_CARRIED = (*Stamp._fields, "fingerprint")
_PREFIX = "mediastorm."


@dataclass(frozen=True)
class Derived:
    records: Records  # stamped
    spans: dict[str, Spans]  # the offsets of `images` that it accounts for
    witnesses: dict[str, Witnesses]
    refused: list[Refused]  # the images among those that gave no record
    refusals: list[Refusal]  # rows of this message that are bad themselves


def encode_derived(
    records: Records,
    spans: dict[str, Spans],
    refused: list[Refused],
    spec: Spec,
    witnesses: dict[str, Witnesses] | None = None,
) -> bytes:
    public = public_table(records, spec)
    columns = dict(zip(public.schema.names, public.columns, strict=True))
    columns |= {_PREFIX + name: records.table.column(name) for name in _CARRIED}
    if records.attachments is not None:
        columns[_PREFIX + "attachment"] = records.attachments
    metadata = {DERIVED: orjson.dumps({"spans": spans, "witnesses": witnesses or {}, "refused": refused})}
    return table_bytes(
        pa.RecordBatch.from_arrays(list(columns.values()), list(columns), metadata=metadata)
    ).to_pybytes()


def parse_derived(payload: bytes | None, spec: Spec, source: str) -> Derived | None:
    """None for any other message, and for one that only pretends: the usual parser then judges it."""
    try:
        if not payload or not payload.startswith(STREAM_MAGIC):
            return None
        header = orjson.loads(pa.ipc.open_stream(payload).schema.metadata[DERIVED])
        columns, size = read_stream(payload)
        carried = {name: to_numpy(columns.pop(_PREFIX + name).cast(STAMPED.field(name).type)) for name in _CARRIED}
        attachments = columns.pop(_PREFIX + "attachment", None)
        records, refusals = check_columns(columns, size, spec, lambda row: f"{source} row {row}")
        rows = column(records.table, "row")
        records = stamped(records, Stamp(*(carried[name][rows] for name in Stamp._fields)))
        # An image is row 0 of its own message, whatever it was packed with.
        table = with_columns(
            records.table, row=from_numpy(0 * rows), fingerprint=from_numpy(carried["fingerprint"][rows])
        )
        attachments = attachments and attachments.cast(pa.binary()).take(from_numpy(rows))
        spans, witnesses = _checked_pairs(header["spans"]), _checked_pairs(header.get("witnesses", {}))
        refused = [_checked_refused(Refused.from_json(one)) for one in header["refused"]]
        return Derived(
            replace(records, table=table, attachments=attachments or None), spans, witnesses, refused, refusals
        )
    except Exception:  # as in parse_message: no message may stop the job
        return None


def _checked(pattern: str, text: str) -> str:
    if not re.fullmatch(pattern, text, re.ASCII | re.DOTALL):
        raise ValueError(text)
    return text


def _checked_pairs(streams: dict[str, Spans]) -> dict[str, Spans]:
    return {
        _checked(r"\d{1,9}:-\d{1,9}", name): [[int(_checked(r"\d{1,18}", str(n))) for n in (a, b)] for a, b in pairs]
        for name, pairs in streams.items()
    }


def _checked_refused(refused: Refused) -> Refused:
    _checked(r"[\w/-]{1,100}", refused.place)
    for refusal in refused.refusals:
        _checked(".{1,8000}", refusal.source + refusal.reason + (refusal.id or ""))
    return refused
