"""Which stored records are the current version of their id, kept up to date as runs come and go."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from mediastorm.records.block import column, concat_tables, take
from mediastorm.records.stamps import matching, winners


class Liveness:
    def __init__(self) -> None:
        self.tables: dict[str, pa.RecordBatch] = {}
        self.wins: dict[str, np.ndarray] = {}  # tombstones win too
        self._hashes: dict[str, np.ndarray] = {}

    def update(self, tables: Mapping[str, pa.RecordBatch]) -> set[str]:
        """Follow these runs' id sections from now on, and return the runs whose winners changed."""
        added = [run for run in tables if run not in self.tables]
        removed = [run for run in self.tables if run not in tables]
        # A removed run counts too: a merge drops a record of which another run has an equal copy, which now wins.
        touched = [self._hashes.pop(run) for run in removed]
        for run in removed:
            del self.tables[run], self.wins[run]
        kept = list(self.tables)
        for run in added:
            self.tables[run], self._hashes[run] = tables[run], column(tables[run], "hash")
            self.wins[run] = np.ones(len(tables[run]), bool)
            touched.append(self._hashes[run])
        if not touched:
            return set()

        ordered = np.concatenate(touched)
        ordered.sort()
        repeated = ordered[1:] == ordered[:-1]
        contested = [ordered[1:][repeated]]
        if kept:
            distinct = np.delete(ordered, np.flatnonzero(repeated))
            contested += [self._hashes[run][matching(self._hashes[run], distinct)] for run in kept]
        return set(added) | self._decide(np.unique(np.concatenate(contested)))

    def live(self, run: str, cutoff: int | None) -> np.ndarray:
        """The winners that are neither tombstones nor expired."""
        live = self.wins[run] & ~column(self.tables[run], "deleted")
        return live if cutoff is None else live & (column(self.tables[run], "time") >= cutoff)

    def _decide(self, hashes: np.ndarray) -> set[str]:
        changed = set()
        # In bounded steps, for a cold start on a collection that is full of rewrites.
        for start in range(0, len(hashes), 2**17):
            found = {run: matching(held, hashes[start : start + 2**17]) for run, held in self._hashes.items()}
            rivals = {run: places for run, places in found.items() if len(places)}
            if not rivals:
                continue
            wins = winners(concat_tables([take(self.tables[run], places) for run, places in rivals.items()]))
            for run, places in rivals.items():
                mine, wins = wins[: len(places)], wins[len(places) :]
                if (self.wins[run][places] != mine).any():
                    self.wins[run][places] = mine
                    changed.add(run)
        return changed
