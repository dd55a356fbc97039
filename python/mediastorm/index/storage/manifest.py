"""The manifest: the one row that says what a collection is at this moment."""

import math
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from mediastorm.records.watermarks import Watermark

SECTIONS = ("sketch", "records", "positions", "directory", "points", "vectors", "attachment ends", "attachments")

# The fields that format 1 stores under other keys. A segment's `shard` is stored as "lane".
_STORED_AS = {"segments": "runs", "gc_horizon": "floor", "next_horizon": "mark", "watermarks": "progress"}

_SINGLE_ROW_BYTES = 128 * 1024
_CHUNK_BYTES = 512 * 1024


@dataclass(frozen=True)
class SegmentInfo:
    id: str
    shard: str  # the shard that wrote it
    slots: list[int]  # the lowest and highest hash slot of its ids
    codebook: str
    records: int
    rows: int
    ends: list[int]  # where each of SECTIONS ends
    rewrite: bool = False  # whether it only replaced segments, and brought no new record

    @property
    def size(self) -> int:
        return self.ends[-1]

    @property
    def begun(self) -> int:
        return begun_at(self.id)

    def span(self, section: str) -> tuple[int, int]:
        number = SECTIONS.index(section)
        return self.ends[number - 1] if number else 0, self.ends[number]

    def cuts(self) -> list[int]:
        """Chunk i is bytes cuts[i] to cuts[i + 1]. The sketch has its own, except in the smallest segments."""
        if self.size <= _SINGLE_ROW_BYTES:
            return [0, self.size]
        return [0, *range(self.ends[0], self.size, _CHUNK_BYTES), self.size]

    def overlaps(self, slots: range) -> bool:
        return self.slots[0] < slots.stop and self.slots[1] >= slots.start


def new_segment_id(sequence: int) -> str:
    """Segment ids sort by the manifest that their writer had seen when it began."""
    return f"{sequence:012x}-{secrets.token_hex(6)}"


def begun_at(segment_id: str) -> int:
    return int(segment_id.split("-")[0], 16)


@dataclass
class Manifest:
    sequence: int = 0  # rises with every commit
    commits: list[str] = field(default_factory=list)  # the latest, for a writer whose reply was lost
    segments: list[SegmentInfo] = field(default_factory=list)  # oldest first
    retired: dict[str, list[float]] = field(default_factory=dict)  # segment id: [chunks, when, at which sequence]
    holds: dict[str, list[float]] = field(default_factory=dict)  # a long read: [its first sequence, when it lapses]
    purged_at: float = field(default_factory=lambda: time.time())  # when the last whole purge began
    failures: dict[str, tuple[float, str]] = field(default_factory=dict)  # a segment id or a task: when, and the error
    gc_horizon: int = 0  # a segment begun below this cannot be published
    swept: int = 0  # unpublished segments begun below this are gone
    next_horizon: list[float] = field(default_factory=lambda: [0, 0])  # [a sequence, when that was the latest]
    codebook: str = ""
    trained_rows: int = 0
    rows_since_training: int = 0
    pivots: str = ""  # the id of the current set
    tables: dict[str, list[int]] = field(default_factory=dict)  # segment id: where its bands of pivot distances end
    epoch: int = 0
    topic_ids: dict[str, str] = field(default_factory=dict)  # the input topics, whose messages carry `topic_epoch`
    topic_epoch: int = 0
    # By "EPOCH:PARTITION"; partition p of `images` is -1 - p.
    watermarks: dict[str, Watermark] = field(default_factory=dict)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Manifest":
        values.pop("hold_until", None)  # older stores have it in place of `holds`
        values["runs"] = [SegmentInfo(shard=segment.pop("lane"), **segment) for segment in values["runs"]]
        values["progress"] = {name: Watermark(**watermark) for name, watermark in values["progress"].items()}
        renamed = {name: values.pop(key) for name, key in _STORED_AS.items()}
        return cls(**values, **renamed)

    def to_json(self) -> dict[str, Any]:
        values = {_STORED_AS.get(name, name): value for name, value in vars(self).items()}
        values["runs"] = [vars(segment).copy() for segment in self.segments]
        for segment in values["runs"]:
            segment["lane"] = segment.pop("shard")
        return values

    @property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.segments)

    @property
    def segment_ids(self) -> set[str]:
        return {segment.id for segment in self.segments}

    def through(self, epoch: int) -> dict[int, int]:
        """For each partition, the offset up to which everything is searchable or refused."""
        names = ((name.split(":"), watermark) for name, watermark in self.watermarks.items())
        return {int(partition): watermark.through for (of, partition), watermark in names if int(of) == epoch}

    def forget(self, epoch: int) -> None:
        self.watermarks = {name: held for name, held in self.watermarks.items() if not name.startswith(f"{epoch}:")}

    def retire(self, segment: SegmentInfo, now: float) -> None:
        self.segments = [listed for listed in self.segments if listed.id != segment.id]
        self.retired[segment.id] = [len(segment.cuts()) - 1, now, self.sequence]
        self.failures.pop(segment.id, None)

    def held_since(self, now: float) -> float:
        """Segments that were retired at this sequence or later must stay, for a backup or an export."""
        return min((sequence for sequence, until in self.holds.values() if until > now), default=math.inf)

    def problems(self) -> list[str]:
        """The errors of compaction, for `status`."""
        errors = dict.fromkeys(error for _, error in self.failures.values())
        return [f"part of compaction fails and is tried again, while the rest goes on: {error}" for error in errors]
