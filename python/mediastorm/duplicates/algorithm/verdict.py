"""What is said about one image: a message of the `duplicates` topic."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

MOST_COPIES = 20

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of a picture's width and height
Kind = Literal["file", "picture", "part", "contains"]

WHOLE: Box = (0, 0, 1, 1)

_NEARLY_WHOLE = 0.7  # of a picture's area
_REVERSED: dict[Kind, Kind] = {"part": "contains", "contains": "part"}


@dataclass(frozen=True)
class Copy:
    id: str
    score: float  # up to 1: how much of the two pictures' detail agrees
    missing: bool = False  # its file is no longer at its path, so the other photo may be the only one
    kind: Kind = "picture"  # the checked photo is the same file or picture, is a part of this one, or contains it
    region: Box = WHOLE  # what the two share, in the checked photo
    copy_region: Box = WHOLE  # and in this one

    @classmethod
    def at(cls, id: str, score: float, region: Box, copy_region: Box) -> "Copy":
        own, other = ((box[2] - box[0]) * (box[3] - box[1]) for box in (region, copy_region))
        kind: Kind = "picture" if min(own, other) >= _NEARLY_WHOLE else "part" if own > other else "contains"
        return cls(id, round(score, 3), False, kind, region, copy_region)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Copy":
        return replace(cls(**values), region=tuple(values["region"]), copy_region=tuple(values["copy_region"]))

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not False}

    def reversed(self, id: str) -> "Copy":
        """The checked photo, which has this id, as a copy of this one."""
        return Copy(id, self.score, False, _REVERSED.get(self.kind, self.kind), self.copy_region, self.region)


@dataclass(frozen=True)
class Verdict:
    id: str | None  # None for an image that was given as bytes
    status: Literal["ok", "blank", "error"] = "ok"
    duplicates: list[Copy] = field(default_factory=list)  # the best first
    more: bool = False  # whether it has copies beyond these
    reason: str | None = None  # of an error
    blocked: list[Copy] | None = None  # its copies on the blocklist, if the collection has one

    @classmethod
    def of(cls, id: str | None, copies: Iterable[Copy], blocked: Iterable[Copy] | None = None) -> "Verdict":
        ranked = _ranked(copies)
        listed = None if blocked is None else _ranked(blocked)[:MOST_COPIES]
        return cls(id, "ok", ranked[:MOST_COPIES], len(ranked) > MOST_COPIES, None, listed)

    @classmethod
    def failed(cls, id: str | None, reason: object) -> "Verdict":
        return cls(id, "error", reason=str(reason))

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Verdict":
        blocked = [*map(Copy.from_json, values["blocked"])] if "blocked" in values else None
        return replace(cls(**values), duplicates=[*map(Copy.from_json, values["duplicates"])], blocked=blocked)

    def to_json(self) -> dict[str, Any]:
        copies = [copy.to_json() for copy in self.duplicates]
        message = {"id": self.id, "status": self.status, "duplicates": copies, "more": self.more}
        if self.blocked is not None:
            message["blocked"] = [copy.to_json() for copy in self.blocked]
        return message if self.reason is None else message | {"reason": self.reason}

    def with_copy(self, copy: Copy) -> "Verdict":
        """Itself if that is no news. A full list stays as it is, so a verdict changes only so many times."""
        if self.status == "error" or self.more or any(known.id == copy.id for known in self.duplicates):
            return self
        return replace(Verdict.of(self.id, [*self.duplicates, copy]), blocked=self.blocked)


def _ranked(copies: Iterable[Copy]) -> list[Copy]:
    return sorted(copies, key=lambda copy: (copy.kind != "file", copy.kind != "picture", -copy.score, copy.id))
