"""The ids, tags and versions that go with an array or a data frame. The light client has this file too."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from mediastorm.errors import UsageError


def for_each_vector(columns: Mapping[str, Any], count: int) -> dict[str, Any]:
    """One version or set of tags stands for all. One id does not."""
    spread = {}
    for name, values in columns.items():
        if isinstance(values, str | Mapping | int):
            values = [values] * (1 if name == "id" else count)
        if len(values) != count:
            raise UsageError(f"there are {count} vectors and {len(values)} values for {name}; give one for each")
        spread[name] = values
    return spread


def id_prefix(vectors: np.ndarray) -> str:
    """Before the row numbers of a contiguous array that has no ids."""
    return f"array@{hashlib.blake2b(vectors.data, digest_size=6).hexdigest()}:"


def with_index(frame: Any) -> Any:
    """A pandas frame as its Parquet file would be read: its index is a column if it has a name, or is text."""
    if any(frame.index.names):
        return frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    if frame.index.inferred_type != "string":
        return frame
    return frame.reset_index(names="index" if "id" in (str(name).strip().lower() for name in frame.columns) else "id")
