"""Count and list the live records that pass a filter."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.errors import UsageError
from mediastorm.index.storage.mirror import Mirror
from mediastorm.records.where import Filter

_RECORDS_A_BLOCK = 65_536


def count_passing(mirror: Mirror, where: Filter | None) -> int:
    if where is None:
        return mirror.count()
    return sum(int(np.count_nonzero(segment.allowed(where))) for segment in mirror.segments.values())


def count_by(mirror: Mirror, name: str, where: Filter | None) -> list[tuple[Any, int]]:
    """The commonest value first."""
    if not isinstance(name, str) or not name:
        raise UsageError(f"by is {name!r:.80}; give the name of a tag")
    segments, counts = [one for one in mirror.segments.values() if one.live_count], Counter[Any]()
    for segment in segments:
        counts.update(dict(segment.fetched.tag_columns.counts(name, segment.allowed(where))))
    if not counts and segments and not any(set(one.kinds(name)) - {"object"} for one in segments):
        names = sorted({other for one in segments for other in one.tag_names()} - {name})
        known = f"the tags include {', '.join(names[:8])}" if names else "none has any other tag"
        raise UsageError(f"no record has a value in the tag {name!r:.140} to count by; {known}")
    ordered = sorted(counts.items(), key=lambda pair: (-pair[1], str(pair[0])))
    return [(value[0] if type(value) is tuple else value, count) for value, count in ordered]


def passing(mirror: Mirror, where: Filter | None) -> Iterator[pa.RecordBatch]:
    """Their ids and tags, some at a time."""
    for segment in mirror.segments.values():
        records = np.flatnonzero(segment.allowed(where))
        for start in range(0, len(records), _RECORDS_A_BLOCK):
            yield segment.fetched.take(records[start : start + _RECORDS_A_BLOCK]).select(["id", "tags"])
