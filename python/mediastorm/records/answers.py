"""What a collection's methods return, apart from search results. The light client has this file too."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Refusal:
    source: str
    reason: str
    id: str | None = None


class Record(NamedTuple):
    id: str
    vectors: np.ndarray  # (how many it has, dim)
    tags: dict[str, Any]
    version: int | None
    points: np.ndarray | None

    @property
    def vector(self) -> np.ndarray:
        if len(self.vectors) != 1:
            raise ValueError(f"the record {self.id!r} has {len(self.vectors)} vectors; use `vectors`")
        return self.vectors[0]

    def to_json(self) -> dict[str, Any]:
        """In the form that `add` reads."""
        single = len(self.vectors) == 1 and self.points is None
        vectors = {"vector": self.vector} if single else {"vectors": self.vectors, "points": self.points}
        fields = {"id": self.id, **vectors, "tags": self.tags, "version": self.version}
        return {name: value for name, value in fields.items() if value is not None}


class Tagged(NamedTuple):
    id: str
    tags: dict[str, Any]


@dataclass
class AddReport:
    """read = indexed + refused + pending."""

    read: int = 0
    indexed: int = 0
    refused: int = 0
    pending: int = 0  # sent to Kafka and not waited for
    skipped: int = 0  # files that hold no records, and photos that have not changed
    moved: int = 0  # photos found under a new path, whose old ids were deleted
    gone: list[str] = field(default_factory=list)  # ids under the added folders whose files are no longer there
    pruned: int = 0  # photos that were deleted because their files are gone
    matched: int | None = None  # of a write by filter: the records that passed it just before
    created: bool = False
    refusals: list[Refusal] = field(default_factory=list)  # the first few; `refused` lists all
