"""What `add` is given, as dictionaries."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mediastorm.errors import InputError, UsageError
from mediastorm.records.array_columns import for_each_vector, id_prefix, with_index

_TABLES = (".arrow", ".csv", ".gz", ".h5", ".hdf5", ".json", ".jsonl", ".npy", ".npz", ".parquet", ".tsv")
_SIDECARS = (".aae", ".db", ".ini", ".md", ".txt", ".xml", ".xmp", ".yaml", ".yml", *_TABLES)


def rows_of(data: Any, columns: Mapping[str, Any]) -> Iterable[Mapping[str, Any]]:
    given = {name: values for name, values in columns.items() if values is not None}
    many = list(data) if isinstance(data, list | tuple) else [data]
    if all(isinstance(one, str | os.PathLike) for one in many):
        rows: Iterable[Mapping[str, Any]] = (row for path in many for row in _photos(path))
    elif hasattr(data, "iloc"):
        rows = with_index(data).to_dict("records")
    elif hasattr(data, "to_dicts") or hasattr(data, "to_pylist"):
        rows = data.to_dicts() if hasattr(data, "to_dicts") else data.to_pylist()
    elif all(isinstance(one, Mapping) for one in many):
        rows = many
    else:
        return _array_rows(data, given)
    if given:
        raise UsageError("ids, tags and versions go with an array; files, tables and dictionaries carry their own")
    return rows


def photo_in(row: Mapping[str, Any]) -> tuple[str, bytes | str] | None:
    """The column with the row's photo, and its bytes, its path or its URL."""
    if any(row.get(name) is not None for name in ("vector", "vectors", "embedding")):
        return None
    for name in ("image", "path", "file_name", "image_path", "img"):
        value = row.get(name)
        value = value.get("bytes") or value.get("path") if isinstance(value, Mapping) else value
        if isinstance(value, bytes | str | os.PathLike):
            return name, value if isinstance(value, bytes) else os.fspath(value)
    return None


def _photos(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    if str(path).startswith("s3://"):
        yield {"path": path}
    elif (start := Path(path).resolve()).is_dir():
        shown = (one for one in sorted(start.rglob("*")) if "/." not in f"/{one.relative_to(start).as_posix()}")
        yield from (
            {"id": str(one), "path": one} for one in shown if one.is_file() and one.suffix.lower() not in _SIDECARS
        )
    elif start.suffix.lower() in _TABLES:
        raise UsageError(f"a server is sent no files of vectors; load {path} as an array or a data frame, and add that")
    else:
        yield {"id": str(start), "path": start}


def _array_rows(data: Any, columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    try:
        vectors = np.ascontiguousarray(np.atleast_2d(data))
    except ValueError:
        vectors = np.empty(0, object)
    if vectors.ndim != 2 or vectors.dtype.kind not in "iuf" or not vectors.shape[1]:
        raise InputError("add takes photos, a data frame, dictionaries, or numbers of shape (records, dimensions)")
    columns = for_each_vector(columns, len(vectors))
    if "id" not in columns:
        prefix = id_prefix(vectors)
        columns["id"] = [f"{prefix}{row}" for row in range(len(vectors))]
    return (dict(zip(("vector", *columns), row, strict=True)) for row in zip(vectors, *columns.values(), strict=True))
