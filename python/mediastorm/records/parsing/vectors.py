"""Gather vectors into a matrix and convert it. Each function also returns what is wrong with which row."""

import contextlib
import numbers
import struct
from collections.abc import Sequence
from itertools import starmap
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa

from mediastorm.records.arrays import offsets, to_numpy, valid
from mediastorm.records.parsing.fields import shown

Faults = dict[int, str]  # a row, and the rest of a sentence that begins "its vector"
GatheredVectors = tuple[np.ndarray, np.ndarray, Faults]

_JSON_NUMBERS = {int, float}


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind) or pa.types.is_large_list(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def wrong_length(length: int, width: int) -> str:
    return f"has {length} values where {width} are needed"


def widened(values: Any) -> Any:
    """bfloat16, which NumPy and Arrow lack, as the float32 that holds it exactly. Anything else stays as it is."""
    dtype = getattr(values, "dtype", "")
    # The kind first: naming a NumPy type is slow, and every query comes here.
    if getattr(dtype, "kind", "V") in "iuf" or not str(dtype).endswith("bfloat16"):
        return values
    return values.float().numpy(force=True) if hasattr(values, "float") else np.asarray(values).astype(np.float32)


def gather_arrow(lists: pa.Array, width: int) -> GatheredVectors:
    """The rows that are lists of `width` numbers, their matrix, and the faults of all other rows."""
    if not (is_list(lists.type) and is_number(lists.type.value_type)):
        fault = f"is of type {str(lists.type)[:80]}; give a list of numbers"
        return np.empty(0, np.intp), np.empty((0, width), np.float32), dict.fromkeys(range(len(lists)), fault)
    bounds, values = offsets(lists), lists.values
    lengths, present = np.diff(bounds), valid(lists)
    good = present & (lengths == width)
    faults = {
        row: wrong_length(lengths[row], width) if present[row] else "is null; give a list of numbers"
        for row in np.flatnonzero(~good).tolist()
    }
    span = values.slice(bounds[0], bounds[-1] - bounds[0])
    flat = to_numpy(span)
    matrix = (flat[np.repeat(good, lengths)] if faults else flat).reshape(-1, width)
    rows = np.flatnonzero(good)
    if span.null_count:
        filled = valid(span)[np.repeat(good, lengths)].reshape(-1, width)
        whole = filled.all(axis=1)
        for at in np.flatnonzero(~whole):
            faults[int(rows[at])] = f"has null at position {filled[at].argmin()}; every value must be a number"
        rows, matrix = rows[whole], matrix[whole]
    return rows, matrix, faults


def gather_objects(vectors: Sequence[object], width: int) -> GatheredVectors:
    """The same for Python lists and NumPy arrays."""
    pack = struct.Struct(f"{width}d").pack
    with contextlib.suppress(msgspec.ValidationError, struct.error, OverflowError):
        if set(map(type, vectors)) == {list}:
            return np.arange(len(vectors)), _matrix(vectors, width), {}
    rows, packed, faults = [], [], {}
    for row, vector in enumerate(vectors):
        if isinstance(vector := widened(vector), np.ndarray):
            if vector.shape == (width,) and vector.dtype.kind in "iuf":
                rows.append(row)
                packed.append(vector.astype(np.float64).tobytes())
                continue
            vector = vector.tolist()
        if not isinstance(vector, list | tuple):
            faults[row] = f"is {shown(vector)}; give a list of numbers"
        elif len(vector) != width:
            nested = len(vector) and isinstance(vector[0], list)
            faults[row] = "is a list of lists; give a list of numbers" if nested else wrong_length(len(vector), width)
        elif not _JSON_NUMBERS.issuperset(map(type, vector)) and (fault := _first_stranger(vector)):
            faults[row] = fault
        else:
            try:
                packed.append(pack(*vector))
                rows.append(row)
            except (struct.error, OverflowError):
                faults[row] = "has a number too large for any vector type"
    return np.array(rows, np.intp), np.frombuffer(b"".join(packed)).reshape(-1, width), faults


def _matrix(lists: Any, width: int) -> np.ndarray:
    """Raises unless every list is `width` plain numbers. It takes a fraction of the time of a look at each."""
    msgspec.convert(lists, list[Annotated[list[int | float], msgspec.Meta(min_length=width, max_length=width)]])
    try:
        return np.frombuffer(b"".join(map(bytearray, lists)), np.uint8).reshape(-1, width)
    except (TypeError, ValueError):  # not all are bytes
        return np.frombuffer(b"".join(starmap(struct.Struct(f"{width}d").pack, lists))).reshape(-1, width)


def _first_stranger(vector: Sequence[object]) -> str | None:
    for position, value in enumerate(vector):
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            found = "null" if value is None else shown(value)
            return f"has {found} at position {position}; every value must be a number"
    return None


def convert(gathered: GatheredVectors, dtype: str, cosine: bool) -> GatheredVectors:
    """With the matrix in `dtype`, not copied if it is so already. Rows that gain a fault hold arbitrary values."""
    rows, matrix, earlier = gathered
    with np.errstate(all="ignore"):
        converted = np.require(matrix, dtype, ["C", "A", "E"])
        if dtype == "uint8":
            fits = None if matrix.dtype == np.uint8 else converted == matrix
        elif dtype == "float16":
            fits = converted.view(np.uint16) & 0x7C00 != 0x7C00  # isfinite is slow on float16
        else:
            fits = np.isfinite(converted)
    faults = {}
    if fits is not None and not fits.all():
        for row in np.flatnonzero(~fits.all(axis=1)).tolist():
            position = int(fits[row].argmin())
            faults[row] = _misfit(matrix[row, position], position, dtype)
    if cosine:
        suspects = np.flatnonzero(converted[:, 0] == 0)
        for row in suspects[~converted[suspects].any(axis=1)].tolist():
            rounded = f" once rounded to {dtype}" if matrix[row].any() else ""
            faults.setdefault(row, f"is all zeros{rounded}, and so has no direction for cosine to compare")
    return rows, converted, earlier | {int(rows[at]): fault for at, fault in faults.items()}


def _misfit(value: np.number, position: int, dtype: str) -> str:
    if not np.isfinite(value):
        return f"has {'NaN' if np.isnan(value) else 'infinity'} at position {position}; every value must be finite"
    holds = "whole numbers from 0 to 255" if dtype == "uint8" else f"sizes up to {float(np.finfo(dtype).max):g}"
    advice = "scale the vectors" if dtype == "float32" else "scale the vectors, or use a float32 collection"
    return f"has {value!s} at position {position}, but {dtype} holds {holds}; {advice}"
