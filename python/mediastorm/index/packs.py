"""A searcher's own layout of its runs: many runs' codes in one tiling, cell by cell.

A scan then pays for each cell once, not once a run.
"""

from dataclasses import dataclass

import numpy as np

from mediastorm.index.memory import Memory
from mediastorm.index.mirror import MirroredRun
from mediastorm.methods import kernels
from mediastorm.methods.codebook import Codebook, ranking_bias
from mediastorm.methods.tiling import Tiling
from mediastorm.methods.where import Filter

_STEP_BYTES = 2**20
_LEAST_LIVE_SHARE = 0.6


@dataclass(frozen=True)
class Selection:
    """The rows of a pack that a search may return."""

    bias: np.ndarray
    cell_sizes: np.ndarray


class Pack:
    def __init__(self, codebook: Codebook, runs: list[MirroredRun], memory: Memory) -> None:
        self.codebook, self.runs, self._memory = codebook, runs, memory
        self._cells = max(1, len(codebook.centroids))
        sizes = np.zeros(self._cells, np.int64)
        for run in runs:
            sizes += np.bincount(run.cells[run.live[run.owners]], minlength=self._cells)
        self.rows = int(sizes.sum())
        self.tiling = Tiling(sizes, codebook.spec.dim, memory.allocate, any(run.has_many_vectors for run in runs))
        self._places = {run.number: self._fill(run) for run in runs}
        self._packed = {run.number: run.live for run in runs}
        self._selections: dict[Filter | None, Selection] = {None: Selection(self.tiling.bias, sizes)}
        self._seen = dict(self._packed)

    def follow(self, listed: set[int]) -> bool:
        """Take note of runs that are gone and records that died. False if it is time to pack again."""
        self.runs = [run for run in self.runs if run.number in listed]
        if len(self.runs) != len(self._seen) or any(run.live is not self._seen[run.number] for run in self.runs):
            self._seen, self._selections = {run.number: run.live for run in self.runs}, {}
            self._places = {number: self._places[number] for number in self._seen}
            # A copy that lost to an equal one wins once a merge drops the other.
            if any((run.live & ~self._packed[run.number]).any() for run in self.runs):
                return False
        return bool(self.runs) and self.select(None).cell_sizes.sum() >= _LEAST_LIVE_SHARE * self.rows

    def select(self, where: Filter | None) -> Selection:
        if where not in self._selections:
            bias, sizes = self._memory.allocate(len(self.tiling.bias), np.int32), np.zeros(self._cells, np.int64)
            bias[:] = kernels.HIDDEN_BIAS
            for run in self.runs:
                allowed = run.allowed(where)[run.owners]
                places = self._places[run.number][allowed]
                bias[places] = self.tiling.bias[places]
                sizes += np.bincount(run.cells[allowed], minlength=self._cells)
            self._memory.used(4 * bias.nbytes)
            filters = [held for held in self._selections if held is not None]
            if len(filters) >= 4:
                del self._selections[filters[0]]
            self._selections[where] = Selection(bias, sizes)
        return self._selections[where]

    def _steps(self, run: MirroredRun) -> list[slice]:
        rows = max(1, _STEP_BYTES // self.codebook.spec.dim)
        return [slice(start, start + rows) for start in range(0, run.info.rows, rows)]

    def _fill(self, run: MirroredRun) -> np.ndarray:
        tiling, spec = self.tiling, self.codebook.spec
        all_places = self._memory.allocate(run.info.rows, np.int32)
        for step in self._steps(run):
            codes, rows = self.codebook.encode(run.vectors[step]), np.flatnonzero(run.live[run.owners[step]])
            places = all_places[rows + step.start] = tiling.fill(codes, rows, run.cells[step][rows])
            tiling.names[places] = rows + (run.first_name + step.start)
            if len(tiling.owners):
                tiling.owners[places] = run.owners[step][rows].astype(np.int64) + run.first_name
            if spec.metric == "ip":
                # Clipping hides how large a product is, so such rows are always looked at again.
                clipped = ((codes.min(axis=1) == 0) | (codes.max(axis=1) == 255))[rows]
                tiling.bias[places] = np.where(clipped, kernels.FAVOURED_BIAS, ranking_bias(spec, tiling.bias[places]))
            self._memory.used(run.vectors[step].nbytes)
        return all_places
