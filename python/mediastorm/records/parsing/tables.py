"""Check records that are rows of an Arrow table. Clean columns are neither copied nor walked in Python."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.limits import MAX_ID_BYTES
from mediastorm.records.arrays import from_numpy, from_utf8, offsets, to_numpy, valid
from mediastorm.records.parsing import fields
from mediastorm.records.parsing.builder import Checked, RecordsBuilder
from mediastorm.records.parsing.columns import safe_columns, tag_values_at, values_at
from mediastorm.records.parsing.updates import UPDATE_FIELDS
from mediastorm.records.parsing.vectors import gather_arrow, is_list
from mediastorm.records.spec import Spec

T = TypeVar("T")


def check_table(table: pa.Table | pa.RecordBatch, spec: Spec, source: Callable[[int], str]) -> Checked:
    """Each row becomes a record or a refusal. `source(i)` names row i."""
    try:
        return check_columns(safe_columns(table), table.num_rows, spec, source)
    except InputError as error:
        builder = RecordsBuilder(table.num_rows, spec)
        builder.refuse_where(np.ones(builder.size, bool), str(error))
        return builder.finish(source)


def check_columns(columns: dict[str, pa.Array], size: int, spec: Spec, source: Callable[[int], str]) -> Checked:
    """The same, for what `safe_columns` returned."""
    builder = RecordsBuilder(size, spec)
    names = fields.find_fields(tuple(columns))
    if "version" in names and not spec.versioned and _are_labels(columns[names["version"]]):
        names = {field: name for field, name in names.items() if field != "version"}
    found = {field: columns[name] for field, name in names.items() if columns[name].null_count < size}
    if not UPDATE_FIELDS.isdisjoint(columns):
        _read_updates(builder, columns, [found[field] for field in ("vector", "vectors") if field in found])
    _read_ids(builder, found.get("id", builder.ids))
    if "version" in found or spec.versioned:
        _read_versions(builder, found.get("version", pa.nulls(size)))
    if "delete" in found:
        _read_deletes(builder, found["delete"])
    _read_vectors(builder, found.get("vector"), found.get("vectors"), found.get("points"))
    others = [(name, column) for name, column in columns.items() if name not in names.values()]
    if others or "tags" in found:
        from mediastorm.records.parsing.tags import read_tags  # pyarrow.compute is slow to import

        read_tags(builder, found.get("tags"), others)
    return builder.finish(source)


def _read_updates(builder: RecordsBuilder, columns: dict[str, pa.Array], vectors: list[pa.Array]) -> None:
    """A struct gives every row all its fields, so a null in one leaves that tag as it is."""
    bare = np.ones(builder.size, bool)
    for column in vectors:
        bare &= ~valid(column)
    rows = np.flatnonzero(bare)
    cells = {name: tag_values_at(column, rows) for name, column in columns.items()}
    if "update" in columns and pa.types.is_struct(columns["update"].type):
        cells["update"] = list(map(_without_nulls, cells["update"]))
    for row, *values in zip(rows.tolist(), *cells.values(), strict=True):
        builder.take_if_update(row, dict(zip(cells, values, strict=True)))


def _without_nulls(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}


def _are_labels(versions: pa.Array) -> bool:
    return versions.type == pa.string() and any(one and not fields.is_version(one) for one in versions.to_pylist())


def _each(builder: RecordsBuilder, column: pa.Array, check: Callable[[object], T], instead: T) -> list[T]:
    checked = []
    for row, value in enumerate(values_at(column, np.arange(builder.size))):
        try:
            checked.append(check(value))
        except InputError as error:
            checked.append(instead)
            builder.refuse(row, str(error))
    return checked


def _read_ids(builder: RecordsBuilder, column: pa.Array) -> None:
    if pa.types.is_integer(column.type):
        column = column.cast(pa.string())
    if column.type == pa.string() and not column.null_count:
        lengths = np.diff(offsets(column))
        if ((lengths > 0) & (lengths <= MAX_ID_BYTES)).all():
            builder.ids = column
            return
    builder.ids = from_utf8(_each(builder, column, fields.check_id, None))


def _read_versions(builder: RecordsBuilder, column: pa.Array) -> None:
    if builder.spec.versioned and pa.types.is_signed_integer(column.type) and not column.null_count:
        builder.versions = to_numpy(column).astype(np.int64)
    else:
        builder.versions[:] = _each(builder, column, lambda value: fields.check_version(value, builder.spec), 0)


def _read_deletes(builder: RecordsBuilder, column: pa.Array) -> None:
    if pa.types.is_boolean(column.type):
        builder.deleted = to_numpy(column) & valid(column)
    else:
        builder.deleted[:] = _each(builder, column, fields.check_delete, False)


def _read_vectors(
    builder: RecordsBuilder, single: pa.Array | None, many: pa.Array | None, points: pa.Array | None
) -> None:
    has_single, has_many, has_points = (
        np.zeros(builder.size, bool) if column is None else valid(column) & ~builder.deleted
        for column in (single, many, points)
    )
    if not builder.spec.of_texts:
        builder.refuse_where(~(has_single | has_many | builder.deleted), fields.NO_VECTOR)
    builder.refuse_where(has_single & has_many, fields.BOTH_VECTORS)
    builder.refuse_where(has_points & ~has_many, fields.LONE_POINTS)
    if has_single.any():
        builder.add_vectors(gather_arrow, _rows(single, has_single), np.flatnonzero(has_single))
    if not has_many.any():
        return
    counts = _counts(builder, "vectors", many, has_many)
    point_counts = _counts(builder, "points", points, has_points)
    # Records of no vector or one, without points, are within every limit.
    for row in np.flatnonzero(has_many & ((counts > 1) | has_points)).tolist():
        has_many[row] = builder.admits(row, int(counts[row]), int(point_counts[row]) if has_points[row] else None)
    if (chosen := has_many & (counts > 0)).any():
        builder.add_vectors(gather_arrow, *_members(many, chosen, counts), many=True)
    if (chosen := chosen & has_points).any():
        builder.add_points(gather_arrow, *_members(points, chosen, counts))


def _counts(builder: RecordsBuilder, name: str, column: pa.Array | None, present: np.ndarray) -> np.ndarray:
    if column is not None and is_list(column.type):
        return np.diff(offsets(column))
    if column is not None:
        builder.refuse_where(
            present, f"its {name} are of type {str(column.type)[:80]}; give a list of lists of numbers"
        )
    return np.zeros(builder.size, np.int64)


def _rows(column: pa.Array, chosen: np.ndarray) -> pa.Array:
    return column if chosen.all() else column.filter(from_numpy(chosen))


def _members(lists: pa.Array, chosen: np.ndarray, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """What the chosen lists hold, and the row of each."""
    bounds = offsets(lists)
    members = lists.values.slice(bounds[0], bounds[-1] - bounds[0])
    owners = np.repeat(np.flatnonzero(chosen), counts[chosen])
    if len(owners) < len(members):
        members = members.filter(from_numpy(np.repeat(chosen, np.diff(bounds))))
    return members, owners
