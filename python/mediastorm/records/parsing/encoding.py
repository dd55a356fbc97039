"""Write records in the public Arrow form."""

import numpy as np
import pyarrow as pa

from mediastorm.records.arrays import from_counts, from_rows, table_bytes, to_numpy
from mediastorm.records.block import Records
from mediastorm.records.spec import Spec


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
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def points_column(records: Records) -> pa.ListArray:
    """Each record's points, or null where it gave none."""
    counts = to_numpy(records.table.column("count")).astype(np.int64)
    present = np.zeros(len(counts), bool)
    if records.points is None:
        return from_counts(from_rows(np.empty((0, 4), np.float32)), counts * present, present)
    present[counts > 0] = ~np.isnan(records.points[(np.cumsum(counts) - counts)[counts > 0], 0])
    return from_counts(from_rows(records.points[np.repeat(present, counts)]), counts * present, present)
