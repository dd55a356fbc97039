"""A searcher's own layout of its runs: many runs' codes in one tiling, cell by cell.

A scan then pays for each cell once, not once a run.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.codebook import Codebook, ranking_bias
from mediastorm.index.ivf.lists import Tiling
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import MirroredRun
from mediastorm.records.where import Filter

_STEP_BYTES = 2**20
_LEAST_LIVE_SHARE = 0.6
_REMEMBERED_FILTERS = 4


@dataclass(frozen=True)
class Selection:
    """The rows of a pack that a search may return."""

    bias: np.ndarray
    cell_sizes: np.ndarray


class Pack:
    """Of no use until `fill` has run to its end."""

    def __init__(self, codebook: Codebook, runs: list[MirroredRun], memory: Memory) -> None:
        self.codebook, self.runs, self._memory = codebook, runs, memory
        self._cells = max(1, len(codebook.centroids))
        sizes = np.zeros(self._cells, np.int64)
        for run in runs:
            sizes += np.bincount(run.cells[run.live[run.owners]], minlength=self._cells)
        self.rows = int(sizes.sum())
        self.tiling = Tiling(sizes, codebook.spec.dim, memory.allocate, any(run.has_many_vectors for run in runs))
        self._places: dict[int, np.ndarray] = {}
        self._shown = {run.number: run.live for run in runs}
        self._live = Selection(self.tiling.bias, sizes)
        self._filtered: dict[Filter, Selection] = {}

    def fill(self) -> Iterator[int]:
        """Yields after each step, with its rows. What dies meanwhile is packed too, and hidden by `follow`."""
        for run in self.runs:
            self._places[run.number] = self._memory.allocate(run.info.rows, np.int32)
            for step in self._steps(run):
                yield self._fill(run, step)

    def follow(self, listed: set[int]) -> bool:
        """Hide the runs that are gone and the records that died. False if it is time to pack again."""
        for run in self.runs:
            shown = self._shown[run.number]
            if run.number not in listed:
                self._hide(run, shown)
                del self._shown[run.number], self._places[run.number]
            elif run.live is not shown:
                if (run.live & ~shown).any():  # a copy that lost to an equal one wins once a merge drops the other
                    return False
                self._hide(run, shown & ~run.live)
                self._shown[run.number] = run.live
        self.runs = [run for run in self.runs if run.number in listed]
        return bool(self.runs) and self._live.cell_sizes.sum() >= _LEAST_LIVE_SHARE * self.rows

    def select(self, where: Filter | None) -> Selection:
        if where is None:
            return self._live
        if where not in self._filtered:
            bias, sizes = self._memory.allocate(len(self.tiling.bias), np.int32), np.zeros(self._cells, np.int64)
            bias[:] = kernels.HIDDEN_BIAS
            for run in self.runs:
                allowed = run.allowed(where)[run.owners]
                places = self._places[run.number][allowed]
                bias[places] = self.tiling.bias[places]
                sizes += np.bincount(run.cells[allowed], minlength=self._cells)
            self._memory.used(4 * bias.nbytes)
            if len(self._filtered) >= _REMEMBERED_FILTERS:
                del self._filtered[next(iter(self._filtered))]
            self._filtered[where] = Selection(bias, sizes)
        return self._filtered[where]

    def _hide(self, run: MirroredRun, records: np.ndarray) -> None:
        places = self._places[run.number][records[run.owners]]
        self.tiling.bias[places] = kernels.HIDDEN_BIAS
        # Not from `run.cells`, which may by now be those of a newer codebook.
        self._live.cell_sizes[:] -= np.bincount(self.tiling.cells_at(places), minlength=self._cells)
        self._filtered = {}
        self._memory.used(self.tiling.bias.nbytes)

    def _steps(self, run: MirroredRun) -> list[slice]:
        rows = max(1, _STEP_BYTES // self.codebook.spec.dim)
        return [slice(start, start + rows) for start in range(0, run.info.rows, rows)]

    def _fill(self, run: MirroredRun, step: slice) -> int:
        tiling, spec = self.tiling, self.codebook.spec
        codes, rows = self.codebook.encode(run.vectors[step]), np.flatnonzero(self._shown[run.number][run.owners[step]])
        places = self._places[run.number][rows + step.start] = tiling.fill(codes, rows, run.cells[step][rows])
        tiling.names[places] = rows + (run.first_name + step.start)
        if len(tiling.owners):
            tiling.owners[places] = run.owners[step][rows].astype(np.int64) + run.first_name
        if spec.metric == "ip":
            # Clipping hides how large a product is, so such rows are always looked at again.
            clipped = ((codes.min(axis=1) == 0) | (codes.max(axis=1) == 255))[rows]
            tiling.bias[places] = np.where(clipped, kernels.FAVOURED_BIAS, ranking_bias(spec, tiling.bias[places]))
        self._memory.used(run.vectors[step].nbytes)
        return len(codes)
