"""The only code that knows format 1.

Its flat segments, codebooks, pivots and names are those of format 2. Only the manifest differs. It is converted as it
is read, and the next commit stores it so, in one step that a kill cannot break. Compaction then pages what is large.
"""

from typing import Any

_RENAMED = {"runs": "segments", "floor": "gc_horizon", "mark": "next_horizon", "progress": "watermarks"}


def manifest_of_format_1(values: dict[str, Any]) -> dict[str, Any]:
    values = {_RENAMED.get(name, name): value for name, value in values.items() if name != "hold_until"}
    for segment in values["segments"]:
        segment["shard"] = segment.pop("lane")
    values["retired"] = {id: [*entry, 0][:3] for id, entry in values["retired"].items()}  # it noted no sequence
    return values
