"""Make untrusted Arrow columns safe to read, in a few plain types."""

import itertools
from typing import Any, cast

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.limits import MAX_TAG_NESTING
from mediastorm.records.arrays import from_numpy, offsets, to_numpy, valid
from mediastorm.records.parsing.fields import shown
from mediastorm.records.parsing.vectors import is_list


def safe_columns(table: pa.Table | pa.RecordBatch) -> dict[str, pa.Array]:
    """Each column as one validated array. Text that is not all UTF-8 becomes binary, to be refused row by row."""
    try:
        table.validate()
        names = table.schema.names
        columns = {name: _safe(column) for name, column in zip(names, table.columns, strict=True)}
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"its Arrow data is damaged ({str(error)[:200]}); write it again") from None
    if len(columns) < len(names):
        twice = next(name for name, first in zip(names, [*columns, None], strict=False) if name != first)
        raise InputError(f"it has two columns named {shown(twice)}; rename one")
    return columns


def validated(array: pa.Array) -> pa.Array:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        array = array.view(_as_binary(array.type))
        array.validate(full=True)
    return array


def _safe(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    chunks = (column.chunks or [pa.nulls(0, column.type)]) if isinstance(column, pa.ChunkedArray) else [column]
    chunks = [decoded(validated(chunk)) for chunk in chunks]
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = [chunk.view(_as_binary(chunk.type)) for chunk in chunks]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def decoded(array: pa.Array) -> pa.Array:
    """The array without the encodings that pandas, Polars and Parquet add."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return decoded(array.storage)
    if pa.types.is_dictionary(kind):
        return decoded(array.dictionary).take(array.indices)
    if kind in (pa.large_string(), pa.large_binary()):
        return array.cast(pa.string() if kind == pa.large_string() else pa.binary())
    if kind in (pa.string_view(), pa.binary_view()):
        return pa.array(array.to_pylist(), pa.string() if kind == pa.string_view() else pa.binary())
    if pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind):
        raise InputError(f"it has a column of type {str(kind)[:80]}, which cannot be read; cast it to a plain type")
    return array


def _as_binary(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_as_binary(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_as_binary(kind.key_type), _as_binary(kind.item_type))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _as_binary(kind.value_type))
    return {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}.get(kind, kind)


def scalars(array: pa.Array) -> pa.Array:
    """Dates and times as text, and short floats as the doubles that their digits name."""
    kind = array.type
    if pa.types.is_float16(kind):
        return from_numpy(to_numpy(array).astype(str).astype(np.float64), valid(array))
    if pa.types.is_float32(kind):
        return array.cast(pa.string()).cast(pa.float64())
    if pa.types.is_timestamp(kind):
        import pyarrow.compute as pc

        # In UTC and without a fraction of zero, so that equal times are equal text whatever their unit and zone.
        text = array.view(pa.timestamp(kind.unit)).cast(pa.string())
        return pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
    if pa.types.is_date(kind) or pa.types.is_time(kind):
        return array.cast(pa.string())
    return array


def values_at(array: pa.Array, rows: np.ndarray) -> list[object]:
    """Python values of some rows. One that Python cannot hold, or should not, is given as its type."""
    kind = array.type
    try:
        chosen = array.take(from_numpy(rows))
        if is_list(kind) or (pa.types.is_nested(kind) and not pa.types.is_map(kind)):
            return [_Opaque(kind) if present else None for present in valid(chosen)]
        return scalars(chosen).to_pylist()
    except (pa.ArrowException, ValueError, ArithmeticError, KeyError):
        return [_Opaque(kind) if present else None for present in valid(array)[rows]]


def tag_values_at(array: pa.Array, rows: np.ndarray) -> list[object]:
    """The same for rows in rising order, with lists, structs and maps as lists and dictionaries."""
    if not pa.types.is_nested(array.type):
        return values_at(array, rows)
    try:
        # Not by `take`, which Arrow lacks for the views that Polars writes.
        stretch = _nested_values(array[rows[0] : rows[-1] + 1], 0) if len(rows) else []
        return [stretch[row] for row in (rows - rows[:1]).tolist()]
    except (pa.ArrowException, InputError):
        return [_Opaque(array.type) if present else None for present in valid(array)[rows]]


def _nested_values(array: pa.Array, depth: int) -> list[object]:
    array = decoded(array)
    kind, values = array.type, list[object]()
    if depth > 2 * MAX_TAG_NESTING:
        raise InputError("too deep")
    if pa.types.is_struct(kind):
        names, columns = [field.name for field in kind], [_nested_values(one, depth + 1) for one in array.flatten()]
        values += (dict(zip(names, row, strict=True)) for _, *row in zip(range(len(array)), *columns, strict=True))
    elif pa.types.is_map(kind):
        pairs = array.view(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        for own in cast(list[Any], _nested_values(pairs, depth)):
            values.append(
                {key: value for key, value in map(dict.values, own or ()) if not isinstance(key, list | dict)}
            )
    elif is_list(kind):
        members = iter(_nested_values(array.flatten(), depth + 1))
        values += (
            list(itertools.islice(members, count)) for count in (np.diff(offsets(array)) * valid(array)).tolist()
        )
    else:
        return values_at(array, np.arange(len(array)))
    return [value if present else None for value, present in zip(values, valid(array).tolist(), strict=True)]


class _Opaque:
    def __init__(self, kind: pa.DataType) -> None:
        self.kind = kind

    def __repr__(self) -> str:
        return f"a {self.kind}"
