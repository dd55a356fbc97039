"""What `add` takes (files, arrays, tables, dictionaries), as one stream of checked blocks."""

import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.api.writers import Batch
from mediastorm.errors import InputError, UsageError
from mediastorm.index.storage.retraining import Coming
from mediastorm.io.files.file_set import FileSet
from mediastorm.io.files.source import Guess, ListedRow, as_dictionaries, check_rows, lists_photos, survey
from mediastorm.io.objects import Objects
from mediastorm.records.array_columns import for_each_vector, id_prefix, with_index
from mediastorm.records.arrays import from_numpy, from_rows, numbered_texts
from mediastorm.records.parsing.fields import find_fields
from mediastorm.records.parsing.updates import UPDATE_FIELDS
from mediastorm.records.parsing.vectors import is_list, is_number, widened
from mediastorm.records.spec import Spec

_BLOCK_BYTES = 4 * 2**20


def paths_in(data: object) -> list[Any]:
    """The path or the paths that `data` is, or nothing."""
    many = data if isinstance(data, list | tuple) else [data]
    return list(many) if all(isinstance(one, str | os.PathLike) for one in many) else []


def open_input(data: Any, columns: Mapping[str, Any], choice: Mapping[str, Any], objects: Objects) -> "FileSet | Rows":
    """`columns` gives an array its id, tags and version; `choice` names a file's columns and encoding."""
    given = {name: values for name, values in columns.items() if values is not None}
    many = list(data) if isinstance(data, list | tuple) else [data]
    if paths_in(data):
        source: FileSet | Rows = FileSet(many, choice, objects)
    elif isinstance(data, pa.Table | pa.RecordBatch):
        source = Rows(data)
    elif hasattr(data, "with_format") and hasattr(data, "num_rows"):  # of Hugging Face's datasets
        source = Rows(data.with_format("arrow")[:])
    elif hasattr(data, "columns") and (hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__")):
        source = Rows(_pandas_rows(data) if hasattr(data, "iloc") else pa.table(data))
    elif all(isinstance(row, Mapping) for row in many):
        source = Rows(many)
    else:
        return Rows(_array_rows(data, given))
    if given:
        raise UsageError("ids, tags and versions go with an array; files, tables and dictionaries carry their own")
    return source


@dataclass
class Rows:
    rows: Any  # an Arrow table, or a list of dictionaries
    file_bytes: int = 0
    skipped: int = 0
    errors: list[str] = field(default_factory=list)

    def guess(self) -> Guess:
        lengths, dtype, versioned = survey(self.rows[:1000] if isinstance(self.rows, list) else pa.table(self.rows))
        if isinstance(self.rows, list):
            arrays = (row.get("vector", row.get("vectors")) for row in self.rows[:1000])
            if (array := next((one for one in arrays if isinstance(one, np.ndarray) and one.ndim), None)) is not None:
                return Guess(array.shape[-1], _stored_type(array.dtype), versioned)
        if not (dim := next((length for length, _ in lengths.most_common() if length), 0)):
            raise InputError("these records have no vector to tell the dimension from; create the collection first")
        return Guess(dim, dtype, versioned)

    def lists_photos(self) -> bool:
        return lists_photos(self.rows)

    def listed(self, invent_id: Callable[[Any], str]) -> Iterator[ListedRow]:
        for start in range(0, len(self.rows), 256):
            for at, row in enumerate(as_dictionaries(self.rows[start : start + 256])):
                yield ListedRow(row, _row_name(start, at), functools.partial(invent_id, row))

    def coming(self, spec: Spec) -> Coming:
        """Of a table. It counts the vectors that a sample shows to be good."""

        def sample(share: float) -> Iterator[np.ndarray]:
            chosen = np.sort(np.random.default_rng(0).permutation(len(self.rows))[: math.ceil(share * len(self.rows))])
            for some in np.array_split(chosen, 1 + len(chosen) * spec.vector_bytes // _BLOCK_BYTES):
                yield check_rows(vectors.take(some).append_column("id", from_numpy(some)), bare, str)[0].vectors

        vectors = pa.table({"vector": self.rows[find_fields(tuple(self.rows.column_names))["vector"]]})
        bare, share = Spec(spec.dim, spec.dtype, spec.metric), min(1, 2000 / len(self.rows))
        return Coming(round(sum(map(len, sample(share))) / share), sample)

    @property
    def is_one_table(self) -> bool:
        """Taking rows from vectors in several chunks would copy all of them."""
        if not isinstance(self.rows, pa.Table) or len(set(self.rows.column_names)) < self.rows.num_columns:
            return False
        name = find_fields(tuple(self.rows.column_names)).get("vector")
        return (
            name is not None
            and UPDATE_FIELDS.isdisjoint(self.rows.column_names)
            and self.rows[name].num_chunks == 1
            and is_list(kind := self.rows[name].type)
            and is_number(kind.value_type)
        )

    def blocks(self, spec: Spec, size: int | None = None) -> Iterator[Batch]:
        size = size or max(1, _BLOCK_BYTES // spec.vector_bytes)
        for start in range(0, len(self.rows), size):
            records, refusals = check_rows(self.rows[start : start + size], spec, functools.partial(_row_name, start))
            yield records, refusals, min(1, (start + size) / len(self.rows))

    def close(self) -> None:
        pass


def _pandas_rows(frame: Any) -> Any:
    frame = with_index(frame)
    try:
        return pa.Table.from_pandas(frame, preserve_index=False)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return frame.to_dict("records")  # mixed or bad values, which are judged one by one


def _row_name(first: int, at: int) -> str:
    return f"row {first + at}"


def _stored_type(dtype: np.dtype) -> str:
    return dtype.name if dtype.name in ("uint8", "float16") else "float32"


def _array_rows(data: Any, columns: dict[str, Any]) -> Any:
    try:
        vectors = np.atleast_2d(widened(data))
    except ValueError:
        vectors = np.empty(0, object)
    if vectors.ndim != 2 or vectors.dtype.kind not in "iuf" or not vectors.shape[1]:
        raise InputError("add takes files, an Arrow table, dictionaries, or numbers of shape (records, dimensions)")
    vectors = np.ascontiguousarray(vectors, vectors.dtype.newbyteorder("="))
    columns = for_each_vector(columns, len(vectors))
    if "id" not in columns:
        columns["id"] = numbered_texts(id_prefix(vectors), 0, len(vectors))
    try:
        if "tags" not in columns:  # Arrow would give every record the same tags, of one type each
            return pa.table({"vector": from_rows(vectors), **columns})
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        pass  # mixed or bad values, which are judged one by one
    lists = [values.to_pylist() if hasattr(values, "to_pylist") else values for values in columns.values()]
    return [dict(zip(("vector", *columns), row, strict=True)) for row in zip(vectors, *lists, strict=True)]
