"""Make untrusted Arrow columns safe to read, in a few plain types."""

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.records.arrays import from_numpy, to_numpy, valid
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


class _Opaque:
    def __init__(self, kind: pa.DataType) -> None:
        self.kind = kind

    def __repr__(self) -> str:
        return f"a {self.kind}"
