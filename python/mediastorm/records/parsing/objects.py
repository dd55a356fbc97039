"""Check records that are parsed JSON values or Python dicts."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mediastorm.errors import InputError
from mediastorm.records.arrays import from_utf8
from mediastorm.records.parsing import fields
from mediastorm.records.parsing.builder import Checked, RecordsBuilder
from mediastorm.records.parsing.updates import UPDATE_FIELDS
from mediastorm.records.parsing.vectors import gather_objects
from mediastorm.records.spec import Spec

_ABSENT = object()


class _Owned:
    """Vectors or points, with the input row of each."""

    def __init__(self) -> None:
        self.items: list[object] = []
        self.rows: list[int] = []

    def extend(self, items: Sequence[object], row: int) -> None:
        self.items.extend(items)
        self.rows.extend([row] * len(items))

    @property
    def owners(self) -> np.ndarray:
        return np.array(self.rows, np.intp)


def check_objects(objects: Sequence[object], spec: Spec, source: Callable[[int], str]) -> Checked:
    """Each object becomes a record or a refusal. An InputError among them stands for a value that did not parse."""
    builder = RecordsBuilder(len(objects), spec)
    ids: list[bytes | None] = [None] * len(objects)
    tags = ids.copy()
    single, many, points = _Owned(), _Owned(), _Owned()
    keys = None
    for row, record in enumerate(objects):
        if type(record) is not dict and not isinstance(record, Mapping):
            builder.refuse(row, not_an_object(record))
            continue
        if keys != (keys := tuple(record)):
            found = fields.find_fields(keys)
            names = [found.get(field, _ABSENT) for field in fields.FIELDS]
            others = [key for key in keys if key not in names]
            may_update = not UPDATE_FIELDS.isdisjoint(keys)
        if may_update and builder.take_if_update(row, record):
            with contextlib.suppress(InputError):
                ids[row] = fields.check_id(record.get(names[0]))
            continue
        id_, vector, vectors, their_points, given_tags, version, delete = map(record.get, names)
        try:
            ids[row] = fields.check_id(id_)
            own = [(key, record[key]) for key in others] if others else []
            if version is not None and not spec.versioned and not fields.is_version(version):
                own.append(("version", version))
            elif version is not None or spec.versioned:
                builder.versions[row] = fields.check_version(version, spec)
            if delete is not None and fields.check_delete(delete):
                builder.deleted[row] = True
                continue
            if vectors is None:
                if vector is None and not spec.of_texts:
                    raise InputError(fields.NO_VECTOR)
                if their_points is not None:
                    raise InputError(fields.LONE_POINTS)
                if vector is not None:
                    single.items.append(vector)
                    single.rows.append(row)
            elif vector is not None:
                raise InputError(fields.BOTH_VECTORS)
            elif builder.admits(row, _length("vectors", vectors), _length("points", their_points)):
                many.extend(vectors, row)
                points.extend(() if their_points is None else their_points, row)
            if own or given_tags is not None:
                tags[row] = fields.record_tags(given_tags, own)
        except InputError as error:
            builder.refuse(row, str(error))
    builder.ids, builder.tags = from_utf8(ids), from_utf8(tags)
    builder.add_vectors(gather_objects, single.items, single.owners)
    if many.items:
        builder.add_vectors(gather_objects, many.items, many.owners, many=True)
        builder.add_points(gather_objects, points.items, points.owners)
    return builder.finish(source)


def not_an_object(value: object) -> str:
    if isinstance(value, InputError):
        return str(value)
    return f'it is {fields.shown(value)}, not an object such as {{"id": "a", "vector": [1, 2]}}'


def _length(name: str, lists: object) -> Any:
    if lists is None:
        return None
    if isinstance(lists, list | tuple) or (isinstance(lists, np.ndarray) and lists.ndim):
        return len(lists)
    raise InputError(f"its {name} are {fields.shown(lists)}; give a list of lists of numbers")
