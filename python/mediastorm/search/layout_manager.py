"""Keep a searcher's layouts in step with its segments, and move segments to a new codebook a little at a time.

Finding a row's IVF list costs as much as a query. So a big collection's older segments are searched under the codebook
that sorted them until they have been moved, and neither a cold start nor a new codebook holds up an answer.
Big layouts are joined a little at a time too.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from mediastorm.index.ivf.codebook import Codebook, is_lossless
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import MirroredSegment
from mediastorm.search.scan_layout import ScanLayout

_AT_ONCE_PRODUCTS = 4 * 10**9  # about 0.1 s of moving
_AT_ONCE_BYTES = 16 * 2**20  # about as long of laying out
_LAID_OUT_FOR_ONE_MOVED = 4
_STEP_ROWS = 1024


class LayoutManager:
    def __init__(self, load_codebook: Callable[[str], Codebook], memory: Memory) -> None:
        self.layouts: list[ScanLayout] = []
        self._load, self._memory = load_codebook, memory
        self._task: Iterator[int] | None = None
        self.is_optimal = True

    def follow(self, codebook: Codebook, segments: list[MirroredSegment]) -> None:
        """Make every segment searchable."""
        if self._task and codebook.id != self._codebook.id:
            self._task = None
        self._codebook: Codebook = codebook
        stale = [segment for segment in segments if segment.lists_codebook != codebook.id]
        if sum(segment.info.rows for segment in stale) * codebook.centroids.size > _AT_ONCE_PRODUCTS:
            # The identity's quantiser may fit nothing, so its segments cannot wait.
            stale = [segment for segment in stale if not segment.lists_codebook and not is_lossless(codebook.spec)]
        for segment in stale:
            self._task = None
            _finish(self._move(codebook, [segment]))
        self._segments = segments
        self._update_layouts()

    def advance(self, rows: int) -> bool:
        """Do about as much work as moving this many rows. True if the layouts have changed."""
        changed = False
        while rows > 0 and not self.is_optimal:
            self._task = self._task or self._next_task()
            try:
                done = next(self._task, None)
            except BaseException:
                self._task = None
                raise
            if done is None:
                self._task, changed = None, True
                self._update_layouts()
            rows -= done or 0
        return changed

    def _next_task(self) -> Iterator[int]:
        if stale := self._stale():
            return self._move(self._codebook, list(stale[0].segments))
        return self._join(self._joinable())

    def _stale(self) -> list[ScanLayout]:
        return [layout for layout in self.layouts if layout.codebook.id != self._codebook.id]

    def _joinable(self) -> list[ScanLayout]:
        """The smallest two that are alike in size, and fit in one."""
        pairs = itertools.pairwise(sorted(self.layouts, key=lambda layout: layout.rows))
        most = self._most_rows(self._codebook)
        return next(([a, b] for a, b in pairs if b.rows <= 2 * a.rows and _rows(a.segments + b.segments) <= most), [])

    def _join(self, layouts: list[ScanLayout]) -> Iterator[int]:
        """The old layouts answer until the new one is full."""
        joined = ScanLayout(
            self._codebook, [segment for layout in layouts for segment in layout.segments], self._memory
        )
        yield from (rows // _LAID_OUT_FOR_ONE_MOVED for rows in joined.fill())
        if all(layout in self.layouts for layout in layouts):
            self.layouts = [joined, *(layout for layout in self.layouts if layout not in layouts)]

    def _move(self, codebook: Codebook, segments: list[MirroredSegment]) -> Iterator[int]:
        """Yields after each step, with its rows. The segments change together, at the end."""
        moved = [self._memory.allocate(segment.info.rows, np.uint16) for segment in segments]
        for segment, list_ids in zip(segments, moved, strict=True):
            for step in (slice(start, start + _STEP_ROWS) for start in range(0, segment.info.rows, _STEP_ROWS)):
                list_ids[step] = codebook.assign(codebook.encode(segment.vectors[step]))
                self._memory.used(segment.vectors[step].nbytes)
                yield len(list_ids[step])
        for segment, list_ids in zip(segments, moved, strict=True):
            segment.list_ids, segment.lists_codebook = list_ids, codebook.id

    def _update_layouts(self) -> None:
        self.layouts = [
            layout
            for layout in self.layouts
            if layout.follow(
                {segment.number for segment in self._segments if segment.lists_codebook == layout.codebook.id}
            )
        ]
        laid_out = {segment.number for layout in self.layouts for segment in layout.segments}
        loose = [segment for segment in self._segments if segment.number not in laid_out]
        for id in {segment.lists_codebook for segment in loose}:
            self._lay_out(self._load(id), [segment for segment in loose if segment.lists_codebook == id])
        self.is_optimal = not (self._task or self._stale() or self._joinable())

    def _most_rows(self, codebook: Codebook) -> int:
        return self._memory.budget // 8 // (codebook.spec.dim + 20)

    def _lay_out(self, codebook: Codebook, loose: list[MirroredSegment]) -> None:
        """Like a binary counter, a layout joins the new segments unless it is much bigger, or that takes too long."""
        most = self._most_rows(codebook)
        for rows in sorted(layout.rows for layout in self.layouts if layout.codebook.id == codebook.id):
            if rows > 2 * _rows(loose) or rows + _rows(loose) > min(most, _AT_ONCE_BYTES // codebook.spec.dim):
                break
            place = [(layout.codebook.id, layout.rows) for layout in self.layouts].index((codebook.id, rows))
            loose += self.layouts.pop(place).segments
        while loose:
            count = max(1, int((np.cumsum([segment.info.rows for segment in loose]) <= most).sum()))
            layout = ScanLayout(codebook, loose[:count], self._memory)
            _finish(layout.fill())
            self.layouts.append(layout)
            loose = loose[count:]


def _finish(steps: Iterator[int]) -> None:
    for _ in steps:
        pass


def _rows(segments: list[MirroredSegment]) -> int:
    return sum(segment.info.rows for segment in segments)
