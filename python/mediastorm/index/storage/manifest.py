"""The manifest: the one row that says what a collection is at this moment."""

import math
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from mediastorm.records.watermarks import Progress

SECTIONS = ("sketch", "records", "positions", "directory", "points", "vectors", "attachment ends", "attachments")

_SINGLE_ROW_BYTES = 128 * 1024
_CHUNK_BYTES = 512 * 1024


@dataclass(frozen=True)
class RunInfo:
    id: str
    lane: str  # the shard that wrote it
    slots: list[int]  # the lowest and highest hash slot of its ids
    codebook: str
    records: int
    rows: int
    ends: list[int]  # where each of SECTIONS ends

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
        """Chunk i is bytes cuts[i] to cuts[i + 1]. In all but the smallest runs the sketch has a chunk to itself."""
        if self.size <= _SINGLE_ROW_BYTES:
            return [0, self.size]
        return [0, *range(self.ends[0], self.size, _CHUNK_BYTES), self.size]

    def overlaps(self, slots: range) -> bool:
        return self.slots[0] < slots.stop and self.slots[1] >= slots.start


def new_run_id(sequence: int) -> str:
    """Run ids sort by the manifest that their writer had seen when it began."""
    return f"{sequence:012x}-{secrets.token_hex(6)}"


def begun_at(run_id: str) -> int:
    return int(run_id.split("-")[0], 16)


@dataclass
class Manifest:
    sequence: int = 0  # rises with every commit
    commits: list[str] = field(default_factory=list)  # the latest, for a writer whose reply was lost
    runs: list[RunInfo] = field(default_factory=list)  # oldest first
    retired: dict[str, list[float]] = field(default_factory=dict)  # run id: [chunks, when, at which sequence]
    holds: dict[str, list[float]] = field(default_factory=dict)  # a long read: [its first sequence, when it lapses]
    purged_at: float = field(default_factory=lambda: time.time())  # when the last whole purge began
    failures: dict[str, tuple[float, str]] = field(default_factory=dict)  # a run id or a task: when, and the error
    floor: int = 0  # a run begun below this cannot be published
    swept: int = 0  # unpublished runs begun below this are gone
    mark: list[float] = field(default_factory=lambda: [0, 0])  # [the next floor, when that was the sequence]
    codebook: str = ""
    trained_rows: int = 0
    rows_since_training: int = 0
    pivots: str = ""  # the id of the current set
    tables: dict[str, list[int]] = field(default_factory=dict)  # run id: where its bands of pivot distances end
    epoch: int = 0
    topic_ids: dict[str, str] = field(default_factory=dict)  # the input topics, whose messages carry `topic_epoch`
    topic_epoch: int = 0
    progress: dict[str, Progress] = field(
        default_factory=dict
    )  # by "EPOCH:PARTITION"; partition p of `images` is -1 - p

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Manifest":
        values.pop("hold_until", None)  # older stores have it in place of `holds`
        values["runs"] = [RunInfo(**run) for run in values["runs"]]
        values["progress"] = {name: Progress(**progress) for name, progress in values["progress"].items()}
        return cls(**values)

    @property
    def rows(self) -> int:
        return sum(run.rows for run in self.runs)

    def through(self, epoch: int) -> dict[int, int]:
        """For each partition, the offset up to which everything is searchable or refused."""
        names = ((name.split(":"), progress) for name, progress in self.progress.items())
        return {int(partition): progress.through for (of, partition), progress in names if int(of) == epoch}

    def forget(self, epoch: int) -> None:
        self.progress = {name: held for name, held in self.progress.items() if not name.startswith(f"{epoch}:")}

    def retire(self, run: RunInfo, now: float) -> None:
        self.runs = [listed for listed in self.runs if listed.id != run.id]
        self.retired[run.id] = [len(run.cuts()) - 1, now, self.sequence]
        self.failures.pop(run.id, None)

    def held_since(self, now: float) -> float:
        """Runs that were retired at this sequence or later must stay, for a backup or an export."""
        return min((sequence for sequence, until in self.holds.values() if until > now), default=math.inf)

    def problems(self) -> list[str]:
        """What compaction fails at, for `status`."""
        errors = dict.fromkeys(error for _, error in self.failures.values())
        return [f"part of compaction fails and is tried again, while the rest goes on: {error}" for error in errors]
