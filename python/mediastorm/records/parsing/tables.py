"""Check records that are rows of an Arrow table. Clean columns are neither copied nor walked in Python."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError
from mediastorm.limits import MAX_ID_BYTES
from mediastorm.records.arrays import from_numpy, from_utf8, offsets, to_numpy, valid
from mediastorm.records.parsing import fields
from mediastorm.records.parsing.builder import Checked, Draft
from mediastorm.records.parsing.columns import safe_columns, values_at
from mediastorm.records.parsing.vectors import gather_arrow, is_list
from mediastorm.records.spec import Spec

T = TypeVar("T")


def check_table(table: pa.Table | pa.RecordBatch, spec: Spec, source: Callable[[int], str]) -> Checked:
    """Each row becomes a record or a refusal. `source(i)` names row i."""
    try:
        return check_columns(safe_columns(table), table.num_rows, spec, source)
    except InputError as error:
        draft = Draft(table.num_rows, spec)
        draft.refuse_where(np.ones(draft.size, bool), str(error))
        return draft.finish(source)


def check_columns(columns: dict[str, pa.Array], size: int, spec: Spec, source: Callable[[int], str]) -> Checked:
    """The same, for what `safe_columns` returned."""
    draft = Draft(size, spec)
    names = fields.find_fields(tuple(columns))
    found = {field: columns[name] for field, name in names.items() if columns[name].null_count < size}
    _read_ids(draft, found.get("id", draft.ids))
    if "version" in found or spec.versioned:
        _read_versions(draft, found.get("version", pa.nulls(size)))
    if "delete" in found:
        _read_deletes(draft, found["delete"])
    _read_vectors(draft, found.get("vector"), found.get("vectors"), found.get("points"))
    others = [(name, column) for name, column in columns.items() if name not in names.values()]
    if others or "tags" in found:
        from mediastorm.records.parsing.tags import read_tags  # pyarrow.compute is slow to import

        read_tags(draft, found.get("tags"), others)
    return draft.finish(source)


def _each(draft: Draft, column: pa.Array, check: Callable[[object], T], instead: T) -> list[T]:
    checked = []
    for row, value in enumerate(values_at(column, np.arange(draft.size))):
        try:
            checked.append(check(value))
        except InputError as error:
            checked.append(instead)
            draft.refuse(row, str(error))
    return checked


def _read_ids(draft: Draft, column: pa.Array) -> None:
    if pa.types.is_integer(column.type):
        column = column.cast(pa.string())
    if column.type == pa.string() and not column.null_count:
        lengths = np.diff(offsets(column))
        if ((lengths > 0) & (lengths <= MAX_ID_BYTES)).all():
            draft.ids = column
            return
    draft.ids = from_utf8(_each(draft, column, fields.check_id, None))


def _read_versions(draft: Draft, column: pa.Array) -> None:
    if draft.spec.versioned and pa.types.is_signed_integer(column.type) and not column.null_count:
        draft.versions = to_numpy(column).astype(np.int64)
    else:
        draft.versions[:] = _each(draft, column, lambda value: fields.check_version(value, draft.spec), 0)


def _read_deletes(draft: Draft, column: pa.Array) -> None:
    if pa.types.is_boolean(column.type):
        draft.deleted = to_numpy(column) & valid(column)
    else:
        draft.deleted[:] = _each(draft, column, fields.check_delete, False)


def _read_vectors(draft: Draft, single: pa.Array | None, many: pa.Array | None, points: pa.Array | None) -> None:
    has_single, has_many, has_points = (
        np.zeros(draft.size, bool) if column is None else valid(column) & ~draft.deleted
        for column in (single, many, points)
    )
    draft.refuse_where(~(has_single | has_many | draft.deleted), fields.NO_VECTOR)
    draft.refuse_where(has_single & has_many, fields.BOTH_VECTORS)
    draft.refuse_where(has_points & ~has_many, fields.LONE_POINTS)
    if has_single.any():
        draft.add_vectors(gather_arrow, _rows(single, has_single), np.flatnonzero(has_single))
    if not has_many.any():
        return
    counts = _counts(draft, "vectors", many, has_many)
    point_counts = _counts(draft, "points", points, has_points)
    # Records of no vector or one, without points, are within every limit.
    for row in np.flatnonzero(has_many & ((counts > 1) | has_points)).tolist():
        has_many[row] = draft.admits(row, int(counts[row]), int(point_counts[row]) if has_points[row] else None)
    if (chosen := has_many & (counts > 0)).any():
        draft.add_vectors(gather_arrow, *_members(many, chosen, counts), many=True)
    if (chosen := chosen & has_points).any():
        draft.add_points(gather_arrow, *_members(points, chosen, counts))


def _counts(draft: Draft, name: str, column: pa.Array | None, present: np.ndarray) -> np.ndarray:
    if column is not None and is_list(column.type):
        return np.diff(offsets(column))
    if column is not None:
        draft.refuse_where(present, f"its {name} are of type {str(column.type)[:80]}; give a list of lists of numbers")
    return np.zeros(draft.size, np.int64)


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
