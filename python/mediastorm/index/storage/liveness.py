"""Which stored records are the current version of their id, kept up to date as segments come and go."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from mediastorm.records.block import column, concat_tables, take
from mediastorm.records.stamps import distinct, matching, winners


class Liveness:
    """An update replaces its parts, so a shallow copy is not touched by it."""

    def __init__(self) -> None:
        self.tables: dict[str, pa.RecordBatch] = {}
        self.wins: dict[str, np.ndarray] = {}  # tombstones win too
        self._hashes: dict[str, np.ndarray] = {}

    def update(self, tables: Mapping[str, pa.RecordBatch]) -> set[str]:
        """Follow these segments' records from now on, and return the segments whose winners changed."""
        self.tables, self.wins, self._hashes = dict(self.tables), dict(self.wins), dict(self._hashes)
        added = [segment for segment in tables if segment not in self.tables]
        removed = [segment for segment in self.tables if segment not in tables]
        # A removed segment counts too: a compaction drops a record of which another segment has an equal copy, which
        # now wins.
        touched = [self._hashes.pop(segment) for segment in removed]
        for segment in removed:
            del self.tables[segment], self.wins[segment]
        kept = list(self.tables)
        for segment in added:
            self.tables[segment], self._hashes[segment] = tables[segment], column(tables[segment], "hash")
            self.wins[segment] = np.ones(len(tables[segment]), bool)
            touched.append(self._hashes[segment])
        if not touched:
            return set()

        ordered = np.sort(np.concatenate([np.empty(0, np.uint64), *(self._hashes[segment] for segment in added)]))
        contested = [ordered[1:][ordered[1:] == ordered[:-1]]]
        if kept:
            wanted = distinct(np.concatenate(touched))
            contested += [self._hashes[segment][matching(self._hashes[segment], wanted)] for segment in kept]
        return set(added) | self._decide(distinct(np.concatenate(contested)))

    def live(self, segment: str, cutoff: int | None) -> np.ndarray:
        """The winners that are neither tombstones nor expired."""
        live = self.wins[segment] & ~column(self.tables[segment], "deleted")
        return live if cutoff is None else live & (column(self.tables[segment], "time") >= cutoff)

    def _decide(self, hashes: np.ndarray) -> set[str]:
        changed = set()
        # In bounded steps, for a cold start on a collection that is full of rewrites.
        for start in range(0, len(hashes), 2**17):
            found = {segment: matching(held, hashes[start : start + 2**17]) for segment, held in self._hashes.items()}
            rivals = {segment: places for segment, places in found.items() if len(places)}
            if not rivals:
                continue
            wins = winners(concat_tables([take(self.tables[segment], places) for segment, places in rivals.items()]))
            for segment, places in rivals.items():
                mine, wins = wins[: len(places)], wins[len(places) :]
                if (self.wins[segment][places] != mine).any():
                    self.wins[segment] = self.wins[segment].copy()
                    self.wins[segment][places] = mine
                    changed.add(segment)
        return changed
