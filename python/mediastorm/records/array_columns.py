"""The ids, tags and versions that go with an array of vectors. The light client has this file too."""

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
