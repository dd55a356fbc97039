"""Spark ML's vector column: a struct that holds each vector either dense or sparse."""

import numpy as np
import pyarrow as pa

from mediastorm.limits import MAX_DIMENSIONS
from mediastorm.records.arrays import from_counts, from_numpy, offsets, to_numpy, valid

LIST_TYPE = pa.list_(pa.float64())

_FIELDS = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": LIST_TYPE}


def is_spark_vector(kind: pa.DataType) -> bool:
    def plain(own: pa.DataType) -> pa.DataType:
        return pa.list_(own.value_type) if pa.types.is_list(own) else own

    return pa.types.is_struct(kind) and {field.name: plain(field.type) for field in kind} == _FIELDS


def dense(column: pa.StructArray) -> pa.Array:
    """A sparse vector that makes no sense becomes empty, and so is refused."""
    fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    values, indices, present = fields["values"], fields["indices"], valid(fields["values"])
    if not (is_sparse := (to_numpy(fields["type"]) == 0) & present).any():
        return values
    rows = [np.empty(0)] * len(column)
    numbers = np.split(np.where(valid(values.values), to_numpy(values.values), np.nan), offsets(values))[1:]
    places, sizes = np.split(to_numpy(indices.values), offsets(indices))[1:], to_numpy(fields["size"]).tolist()
    for row in np.flatnonzero(present).tolist():
        at, size = places[row], sizes[row]
        if not is_sparse[row]:
            rows[row] = numbers[row]
        elif 0 < size <= MAX_DIMENSIONS and len(at) == len(numbers[row]) and ((at >= 0) & (at < size)).all():
            rows[row] = np.bincount(at, numbers[row], size)
    return from_counts(from_numpy(np.concatenate(rows)), np.array([*map(len, rows)]), present)
