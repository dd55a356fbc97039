"""Write records in the public Arrow form."""

import numpy as np
import orjson
import pyarrow as pa

from mediastorm.records.arrays import from_counts, from_rows, table_bytes, to_numpy
from mediastorm.records.block import Records
from mediastorm.records.spec import Spec
from mediastorm.records.updates import Change, update_rows


def encode_message(records: Records, spec: Spec) -> bytes:
    """The message that `parse_message` turns back into these records."""
    return table_bytes(public_table(records, spec)).to_pybytes()


def public_table(records: Records, spec: Spec) -> pa.RecordBatch:
    """The records with only the columns that they need."""
    table = records.table
    counts = to_numpy(table.column("count"))
    columns = {"id": table.column("id")}
    if records.points is None and (counts == 1).all():
        columns["vector"] = from_rows(records.vectors)
    else:
        columns["vectors"] = from_counts(from_rows(records.vectors), counts)
    if records.points is not None:
        columns["points"] = points_column(records)
    if table.column("tags").null_count < len(table):
        columns["tags"] = table.column("tags")
    if spec.versioned:
        columns["version"] = table.column("version")
    if to_numpy(table.column("deleted")).any():
        columns["delete"] = table.column("deleted")
    if len(rows := update_rows(records)):
        columns |= _with_updates(records, rows, columns)
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def _with_updates(records: Records, rows: np.ndarray, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    kinds = {"tags": pa.string(), "where": pa.string(), "update": pa.string(), "delete": pa.bool_()}
    kinds |= {"version": pa.int64()} if "version" in columns else {}
    cells: dict[str, list] = {
        name: columns[name].to_pylist() if name in columns else [None] * len(records) for name in kinds
    }
    for row in rows.tolist():
        where, patch, version = Change.decode(cells["tags"][row])
        own = {"where": where, "update": None if patch is None else orjson.dumps(patch), "delete": patch is None}
        for name in kinds:
            cells[name][row] = version if name == "version" else own.get(name)
    counts, present = to_numpy(records.table.column("count")), ~np.isin(np.arange(len(records)), rows)
    vectors = from_counts(from_rows(records.vectors), counts, present)
    return {name: pa.array(cells[name], kind) for name, kind in kinds.items()} | {"vectors": vectors}


def points_column(records: Records) -> pa.ListArray:
    """Each record's points, or null where it gave none."""
    counts = to_numpy(records.table.column("count")).astype(np.int64)
    present = np.zeros(len(counts), bool)
    if records.points is None:
        return from_counts(from_rows(np.empty((0, 4), np.float32)), counts * present, present)
    present[counts > 0] = ~np.isnan(records.points[(np.cumsum(counts) - counts)[counts > 0], 0])
    return from_counts(from_rows(records.points[np.repeat(present, counts)]), counts * present, present)
