"""What is said about one image: a message of the `duplicates` topic."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

MOST_COPIES = 20


@dataclass(frozen=True)
class Copy:
    id: str
    score: float  # up to 1: how much of the two pictures' detail agrees
    missing: bool = False  # its file is no longer at its path, so the other photo may be the only one


@dataclass(frozen=True)
class Verdict:
    id: str | None  # None for an image that was given as bytes
    status: Literal["ok", "blank", "error"] = "ok"
    duplicates: list[Copy] = field(default_factory=list)  # the best first
    more: bool = False  # whether it has copies beyond these
    reason: str | None = None  # of an error

    @classmethod
    def of(cls, id: str | None, copies: Iterable[Copy]) -> "Verdict":
        ranked = sorted(copies, key=lambda copy: (-copy.score, copy.id))
        return cls(id, "ok", ranked[:MOST_COPIES], len(ranked) > MOST_COPIES)

    @classmethod
    def failed(cls, id: str | None, reason: object) -> "Verdict":
        return cls(id, "error", reason=str(reason))

    def to_json(self) -> dict[str, Any]:
        copies = [{name: value for name, value in vars(copy).items() if value is not False} for copy in self.duplicates]
        message = {"id": self.id, "status": self.status, "duplicates": copies, "more": self.more}
        return message if self.reason is None else message | {"reason": self.reason}

    def with_copy(self, copy: Copy) -> "Verdict":
        """Itself if that is no news. A full list stays as it is, so a verdict changes only so many times."""
        if self.status == "error" or self.more or any(known.id == copy.id for known in self.duplicates):
            return self
        return Verdict.of(self.id, [*self.duplicates, copy])
