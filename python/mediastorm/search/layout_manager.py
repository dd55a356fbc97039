"""Keep a searcher's packs in step with its runs, and move runs to a new codebook a little at a time.

Finding a row's cell costs as much as a query does. So a big collection's older runs are searched under the codebook
that sorted them until they have been moved, and neither a cold start nor a new codebook holds up an answer.
Big packs are joined a little at a time too.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from mediastorm.index.ivf.codebook import Codebook, is_lossless
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import MirroredRun
from mediastorm.search.scan_layout import Pack

_AT_ONCE_PRODUCTS = 4 * 10**9  # about 0.1 s of moving
_AT_ONCE_BYTES = 16 * 2**20  # about as long of packing
_PACKED_FOR_ONE_MOVED = 4
_STEP_ROWS = 1024


class Packing:
    def __init__(self, load_codebook: Callable[[str], Codebook], memory: Memory) -> None:
        self.packs: list[Pack] = []
        self._load, self._memory = load_codebook, memory
        self._task: Iterator[int] | None = None
        self.is_tidy = True

    def follow(self, codebook: Codebook, runs: list[MirroredRun]) -> None:
        """Make every run searchable."""
        if self._task and codebook.id != self._codebook.id:
            self._task = None
        self._codebook: Codebook = codebook
        stale = [run for run in runs if run.cells_codebook != codebook.id]
        if sum(run.info.rows for run in stale) * codebook.centroids.size > _AT_ONCE_PRODUCTS:
            # The identity's quantiser may fit nothing, so its runs cannot wait.
            stale = [run for run in stale if not run.cells_codebook and not is_lossless(codebook.spec)]
        for run in stale:
            self._task = None
            _finish(self._move(codebook, [run]))
        self._runs = runs
        self._repack()

    def advance(self, rows: int) -> bool:
        """Do about as much work as moving this many rows. True if the packs have changed."""
        changed = False
        while rows > 0 and not self.is_tidy:
            self._task = self._task or self._next_task()
            try:
                done = next(self._task, None)
            except BaseException:
                self._task = None
                raise
            if done is None:
                self._task, changed = None, True
                self._repack()
            rows -= done or 0
        return changed

    def _next_task(self) -> Iterator[int]:
        if stale := self._stale():
            return self._move(self._codebook, list(stale[0].runs))
        return self._join(self._joinable())

    def _stale(self) -> list[Pack]:
        return [pack for pack in self.packs if pack.codebook.id != self._codebook.id]

    def _joinable(self) -> list[Pack]:
        """The smallest two that are alike in size, and fit in one."""
        pairs = itertools.pairwise(sorted(self.packs, key=lambda pack: pack.rows))
        most = self._most_rows(self._codebook)
        return next(([a, b] for a, b in pairs if b.rows <= 2 * a.rows and _rows(a.runs + b.runs) <= most), [])

    def _join(self, packs: list[Pack]) -> Iterator[int]:
        """The old packs answer until the new one is full."""
        joined = Pack(self._codebook, [run for pack in packs for run in pack.runs], self._memory)
        yield from (rows // _PACKED_FOR_ONE_MOVED for rows in joined.fill())
        if all(pack in self.packs for pack in packs):
            self.packs = [joined, *(pack for pack in self.packs if pack not in packs)]

    def _move(self, codebook: Codebook, runs: list[MirroredRun]) -> Iterator[int]:
        """Yields after each step, with its rows. The runs change together, at the end."""
        moved = [self._memory.allocate(run.info.rows, np.uint16) for run in runs]
        for run, cells in zip(runs, moved, strict=True):
            for step in (slice(start, start + _STEP_ROWS) for start in range(0, run.info.rows, _STEP_ROWS)):
                cells[step] = codebook.cells(codebook.encode(run.vectors[step]))
                self._memory.used(run.vectors[step].nbytes)
                yield len(cells[step])
        for run, cells in zip(runs, moved, strict=True):
            run.cells, run.cells_codebook = cells, codebook.id

    def _repack(self) -> None:
        self.packs = [
            pack
            for pack in self.packs
            if pack.follow({run.number for run in self._runs if run.cells_codebook == pack.codebook.id})
        ]
        packed = {run.number for pack in self.packs for run in pack.runs}
        loose = [run for run in self._runs if run.number not in packed]
        for id in {run.cells_codebook for run in loose}:
            self._pack(self._load(id), [run for run in loose if run.cells_codebook == id])
        self.is_tidy = not (self._task or self._stale() or self._joinable())

    def _most_rows(self, codebook: Codebook) -> int:
        return self._memory.budget // 8 // (codebook.spec.dim + 20)

    def _pack(self, codebook: Codebook, loose: list[MirroredRun]) -> None:
        """Like a binary counter, a pack joins the new runs unless it is much bigger, or that takes too long."""
        most = self._most_rows(codebook)
        for rows in sorted(pack.rows for pack in self.packs if pack.codebook.id == codebook.id):
            if rows > 2 * _rows(loose) or rows + _rows(loose) > min(most, _AT_ONCE_BYTES // codebook.spec.dim):
                break
            place = [(pack.codebook.id, pack.rows) for pack in self.packs].index((codebook.id, rows))
            loose += self.packs.pop(place).runs
        while loose:
            count = max(1, int((np.cumsum([run.info.rows for run in loose]) <= most).sum()))
            pack = Pack(codebook, loose[:count], self._memory)
            _finish(pack.fill())
            self.packs.append(pack)
            loose = loose[count:]


def _finish(steps: Iterator[int]) -> None:
    for _ in steps:
        pass


def _rows(runs: list[MirroredRun]) -> int:
    return sum(run.info.rows for run in runs)
