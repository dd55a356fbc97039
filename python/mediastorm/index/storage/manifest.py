"""The manifest: the one row that says what a collection is at this moment."""

import math
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from mediastorm.records.watermarks import Watermark

SECTIONS = ("sketch", "records", "positions", "directory", "points", "vectors", "attachment ends", "attachments")

_SINGLE_ROW_BYTES = 128 * 1024
_CHUNK_BYTES = 512 * 1024


class Blob(NamedTuple):
    """A small value that is stored in rows of its own."""

    id: str
    chunks: int
    size: int

    @property
    def begun(self) -> int:
        return begun_at(self.id)


@dataclass(frozen=True)
class _ManifestEntry:
    id: str
    shard: str  # the shard that wrote it
    slots: list[int]  # the lowest and highest hash slot of its ids
    codebook: str
    records: int
    rows: int

    @property
    def begun(self) -> int:
        return begun_at(self.id)

    def overlaps(self, slots: range) -> bool:
        return self.slots[0] < slots.stop and self.slots[1] >= slots.start

    def meets(self, other: "_ManifestEntry") -> bool:
        """Whether the two can hold the same id."""
        return self.overlaps(range(other.slots[0], other.slots[1] + 1))


@dataclass(frozen=True)
class SegmentInfo(_ManifestEntry):
    """Of a flat segment, which is read whole."""

    ends: list[int]  # where each of SECTIONS ends
    rewrite: bool = False  # whether it only replaced segments, and brought no new record

    @property
    def size(self) -> int:
        return self.ends[-1]

    @property
    def chunks(self) -> int:
        return len(self.cuts()) - 1

    def span(self, section: str) -> tuple[int, int]:
        number = SECTIONS.index(section)
        return self.ends[number - 1] if number else 0, self.ends[number]

    def cuts(self) -> list[int]:
        """Chunk i is bytes cuts[i] to cuts[i + 1]. The sketch has its own, except in the smallest segments."""
        if self.size <= _SINGLE_ROW_BYTES:
            return [0, self.size]
        return [0, *range(self.ends[0], self.size, _CHUNK_BYTES), self.size]


@dataclass(frozen=True)
class PagedInfo(_ManifestEntry):
    size: int  # as stored
    chunks: int  # a page each
    page: int  # bytes of a page, before it is compressed
    sizes: dict[str, int]  # of the sections that it has, in their order
    constants: dict[str, int]  # the columns with one value, which have no section
    has_many_vectors: bool
    newest: list[int]  # the highest version, epoch and time
    times: list[int]  # the first and the last, of the records that are no tombstones
    tombstone_times: list[int]
    tombstones: int
    # These change as later writes are paged.
    live: int  # neither tombstones nor outranked
    outranked: int = 0
    dead: Blob | None = None  # the bitmap of those


@dataclass(frozen=True)
class WaitingUpdates:
    """Updates that are stored, until all that was written before them is searchable."""

    blob: Blob
    earliest: list[int]  # an epoch and a time
    latest: list[int]
    spans: dict[str, list[int]]  # by stream: the first offset, and the offset and the row of the last

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "WaitingUpdates":
        return cls(Blob(*values["blob"]), values["earliest"], values["latest"], values["spans"])


AnyInfo = SegmentInfo | PagedInfo
Info = TypeVar("Info", bound=AnyInfo)


def new_segment_id(sequence: int) -> str:
    """Segment ids sort by the manifest that their writer had seen when it began."""
    return f"{sequence:012x}-{secrets.token_hex(6)}"


def begun_at(segment_id: str) -> int:
    return int(segment_id.split("-")[0], 16)


@dataclass
class Manifest:
    sequence: int = 0  # rises with every commit
    commits: list[str] = field(default_factory=list)  # the latest, for a writer whose reply was lost
    segments: list[SegmentInfo] = field(default_factory=list)  # the flat ones, oldest first
    paged: tuple[PagedInfo, ...] = ()
    paged_list: Blob | None = None  # where `paged` is stored, so that a flush does not write it again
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
    attached: list[dict[str, Any]] = field(default_factory=list)  # other topics that it reads: see inputs.py
    attachments: int = 0  # how many it has ever had
    # By stream, which is "EPOCH:PARTITION". inputs.py numbers the partitions of all input topics.
    watermarks: dict[str, Watermark] = field(default_factory=dict)
    updates: list[WaitingUpdates] = field(default_factory=list)
    updated: dict[str, list[int]] = field(default_factory=dict)  # by stream: the offset and row of the last applied
    update_commits: int = 0  # by which two that apply updates notice each other
    blocklist: dict[str, str | None] | None = None  # its `collection` and `where`
    blocklist_changes: int = 0
    indexed: int = 0  # records, deletes and updates so far, each once however often it was replayed
    refused: int = 0

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Manifest":
        """Without `paged`."""
        values["segments"] = [SegmentInfo(**segment) for segment in values["segments"]]
        values["watermarks"] = {name: Watermark(**watermark) for name, watermark in values["watermarks"].items()}
        values["paged_list"] = values.get("paged_list") and Blob(*values["paged_list"])
        values["updates"] = list(map(WaitingUpdates.from_json, values.get("updates", ())))
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        values = vars(self).copy()
        del values["paged"]
        return values

    @property
    def listed(self) -> list[AnyInfo]:
        return [*self.paged, *self.segments]

    @property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.listed)

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self.listed)

    @property
    def segment_ids(self) -> set[str]:
        return {segment.id for segment in self.listed}

    @property
    def needed_ids(self) -> set[str]:
        """Of all segments and blobs whose rows a reader of this manifest may ask for."""
        blobs = self.paged_list, *(one.dead for one in self.paged), *(one.blob for one in self.updates)
        return self.segment_ids | {blob.id for blob in blobs if blob}

    def through(self, epoch: int) -> dict[int, int]:
        """For each partition, the offset up to which everything is stored or refused."""
        names = ((name.split(":"), watermark) for name, watermark in self.watermarks.items())
        return {int(partition): watermark.through for (of, partition), watermark in names if int(of) == epoch}

    def searchable(self, epoch: int) -> dict[int, int]:
        """The same, short of any update that still waits."""
        through = self.through(epoch)
        for stream, (first, *last) in (span for waiting in self.updates for span in waiting.spans.items()):
            (of, partition), applied = map(int, stream.split(":")), self.updated.get(stream, [-1, 0])
            if of == epoch and last > applied and partition in through:
                through[partition] = min(through[partition], max(first, applied[0]) - 1)
        return through

    def count(self, indexed: int = 0, refused: int = 0) -> None:
        self.indexed, self.refused = self.indexed + indexed, self.refused + refused

    def forget(self, epoch: int) -> None:
        self.watermarks = {name: held for name, held in self.watermarks.items() if not name.startswith(f"{epoch}:")}

    def retire(self, segment: AnyInfo, now: float) -> None:
        if isinstance(segment, PagedInfo):
            self.paged = tuple(listed for listed in self.paged if listed.id != segment.id)
            self.retire_rows(segment.dead, now)
        else:
            self.segments = [listed for listed in self.segments if listed.id != segment.id]
        self.retire_rows(segment, now)
        self.failures.pop(segment.id, None)

    def retire_rows(self, unlisted: AnyInfo | Blob | None, now: float) -> None:
        if unlisted:
            self.retired[unlisted.id] = [unlisted.chunks, now, self.sequence]

    def list_paged(self, segments: list[PagedInfo], now: float) -> None:
        """New ones, and listed ones with new bitmaps."""
        listed = {segment.id: segment for segment in self.paged}
        for segment in segments:
            if segment.id in listed and listed[segment.id].dead != segment.dead:
                self.retire_rows(listed[segment.id].dead, now)
        self.paged = tuple((listed | {segment.id: segment for segment in segments}).values())

    def healthy(self, segments: Sequence[Info]) -> list[Info]:
        """Those that compaction has not set aside."""
        return [segment for segment in segments if segment.id not in self.failures]

    def held_since(self, now: float) -> float:
        """Segments that were retired at this sequence or later must stay, for a backup or an export."""
        return min((sequence for sequence, until in self.holds.values() if until > now), default=math.inf)

    def problems(self) -> list[str]:
        """The errors of compaction, for `status`."""
        errors = dict.fromkeys(error for _, error in self.failures.values())
        return [f"part of compaction fails and is tried again, while the rest goes on: {error}" for error in errors]
