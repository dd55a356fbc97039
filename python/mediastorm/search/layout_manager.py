"""Keep a searcher's layouts in step with its segments, doing at once only what is cheap.

Finding a row's IVF list costs as much as a query. So a big collection's older segments are searched under the codebook
that sorted them until `tidy` has moved them, and neither a cold start nor a new codebook holds up an answer.
`tidy` also joins big layouts, and rebuilds those that are full of dead rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mediastorm.index.ivf.codebook import Codebook, is_lossless
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.views import FlatView, MirroredSegment, PagedView
from mediastorm.search.scan_layout import ScanLayout

_AT_ONCE_PRODUCTS = 10**9  # about 25 ms of moving
_AT_ONCE_BYTES = 2 * 2**20  # about 10 ms of laying out
_LEAST_LIVE_SHARE = 0.6
_STEP_ROWS = 4096


class LayoutManager:
    """It changes by replacing its parts, so another thread can work on a copy of it."""

    def __init__(self, load_codebook: Callable[[str], Codebook], memory: Memory) -> None:
        self.layouts: list[ScanLayout] = []
        self._load, self._memory = load_codebook, memory
        self._moved: dict[int, tuple[str, np.ndarray]] = {}  # by a segment's number: a codebook, and its rows' lists
        self.is_tidy = True

    def follow(self, codebook: Codebook, segments: Sequence[MirroredSegment]) -> None:
        """Make every segment searchable."""
        self._codebook, self._segments = codebook, {segment.number: segment for segment in segments}
        self._moved = {number: lists for number, lists in self._moved.items() if number in self._segments}
        stale = [segment for segment in segments if self._sorted_by(segment) != codebook.id]
        if _rows(stale) * (codebook.centroids.size + 8 * codebook.spec.dim * codebook.width) > _AT_ONCE_PRODUCTS:
            # The identity's quantiser may fit nothing, so its segments cannot wait.
            stale = [segment for segment in stale if not self._sorted_by(segment) and not is_lossless(codebook.spec)]
        _finish(self._move(stale))
        _finish(self._update_layouts())

    def tidy(self) -> Iterator[int]:
        """Do one task that speeds up searches. Yields after each step, with its rows."""
        if stale := self._stale():
            # They are laid out again anyway, so they take along the layouts that they would soon be joined with.
            yield from self._move([segment for layout in stale for segment in layout.segments])
            replaced = [layout for layout in self.layouts if layout.rows <= 2 * sum(one.rows for one in stale)]
        else:
            replaced = self._thin()[:1] or self._joinable()
        self.layouts = [layout for layout in self.layouts if layout not in replaced]
        yield from self._update_layouts()

    def _list_ids(self, segment: MirroredSegment) -> np.ndarray:
        assert isinstance(segment, FlatView)
        return self._moved[segment.number][1] if segment.number in self._moved else segment.fetched.list_ids

    def _sorted_by(self, segment: MirroredSegment) -> str:
        return self._moved[segment.number][0] if segment.number in self._moved else segment.info.codebook

    def _stale(self) -> list[ScanLayout]:
        return [layout for layout in self.layouts if layout.codebook.id != self._codebook.id]

    def _thin(self) -> list[ScanLayout]:
        return [layout for layout in self.layouts if layout.live_rows < _LEAST_LIVE_SHARE * layout.rows]

    def _joinable(self) -> list[ScanLayout]:
        """The smallest that are alike in size, and fit in one."""
        current = (layout for layout in self.layouts if layout.codebook.id == self._codebook.id)
        ordered, most = sorted(current, key=lambda layout: layout.rows), self._most_rows(self._codebook)
        for start in range(len(ordered)):
            chosen = [ordered[start]]
            for layout in ordered[start + 1 :]:
                segments = [segment for one in (*chosen, layout) for segment in one.segments]
                if layout.rows <= 2 * sum(one.rows for one in chosen) and _rows(segments) <= most:
                    chosen.append(layout)
            if len(chosen) > 1:
                return chosen
        return []

    def _move(self, segments: list[MirroredSegment]) -> Iterator[int]:
        codebook, self._moved = self._codebook, dict(self._moved)
        for segment in segments:
            list_ids = self._memory.allocate(segment.info.rows, np.uint32)
            for step in (slice(start, start + _STEP_ROWS) for start in range(0, segment.info.rows, _STEP_ROWS)):
                list_ids[step] = codebook.lists_of(segment.vectors[step])
                self._memory.used(segment.vectors[step].nbytes)
                yield len(list_ids[step])
            self._moved[segment.number] = codebook.id, list_ids

    def _update_layouts(self) -> Iterator[int]:
        sorted_by: dict[str, dict[int, MirroredSegment]] = defaultdict(dict)
        for number, segment in self._segments.items():
            sorted_by[self._sorted_by(segment)][number] = segment
        self.layouts = [new for old in self.layouts if (new := old.following(sorted_by[old.codebook.id]))]
        cheap = [one for one in self._thin() if _rows(one.segments) * one.codebook.spec.code_dim <= _AT_ONCE_BYTES]
        self.layouts = [layout for layout in self.layouts if layout not in cheap]
        laid_out = {segment.number for layout in self.layouts for segment in layout.segments}
        for id, segments in sorted_by.items():
            if loose := [segment for number, segment in segments.items() if number not in laid_out]:
                known = next((layout.codebook for layout in self.layouts if layout.codebook.id == id), None)
                yield from self._lay_out(known or self._load(id), loose)
        self.is_tidy = not (self._stale() or self._thin() or self._joinable())

    def _most_rows(self, codebook: Codebook) -> int:
        return self._memory.budget // 8 // (codebook.width + 20)

    def _lay_out(self, codebook: Codebook, loose: list[MirroredSegment]) -> Iterator[int]:
        """Like a binary counter, a layout joins the new segments unless it is much bigger, or that takes too long."""
        most = self._most_rows(codebook)
        for layout in sorted((one for one in self.layouts if one.codebook.id == codebook.id), key=lambda one: one.rows):
            if layout.rows > 2 * _rows(loose) or (
                _rows(layout.segments + loose) > min(most, _AT_ONCE_BYTES // codebook.spec.code_dim)
            ):
                break
            self.layouts.remove(layout)
            loose += layout.segments
        while loose:
            count = max(1, int((np.cumsum([segment.info.rows for segment in loose]) <= most).sum()))
            list_ids = {segment.number: self._list_ids(segment) for segment in loose[:count]}
            layout = ScanLayout(codebook, loose[:count], list_ids, self._memory)
            yield from layout.fill()
            self.layouts.append(layout)
            loose = loose[count:]


class PagedLayouts(LayoutManager):
    """The same for the codes of paged embeddings. Their segments hold so few rows that a list is in many small pieces.

    It does nothing at once, since a paged segment can be scanned as it is, and it leaves old codebooks to compaction.
    """

    def follow(self, codebook: Codebook, segments: Sequence[MirroredSegment]) -> None:
        self._codebook, self._segments = codebook, {segment.number: segment for segment in segments}
        self.layouts = [new for old in self.layouts if (new := old.following(self._segments))]
        self._note_tidiness()

    def tidy(self) -> Iterator[int]:
        if not self._loose():
            replaced = self._thin()[:1] or self._joinable()
            self.layouts = [layout for layout in self.layouts if layout not in replaced]
        loose, self.layouts = self._loose(), list(self.layouts)
        id = loose[0].info.codebook
        yield from self._lay_out(self._load(id), [segment for segment in loose if segment.info.codebook == id])
        self._note_tidiness()

    def _loose(self) -> list[MirroredSegment]:
        laid_out = {segment.number for layout in self.layouts for segment in layout.segments}
        return [segment for number, segment in self._segments.items() if number not in laid_out]

    def _list_ids(self, segment: MirroredSegment) -> np.ndarray:
        assert isinstance(segment, PagedView)
        return self._memory.keep(segment.fetched.reader.primary_keys())

    def _note_tidiness(self) -> None:
        self.is_tidy = not (self._loose() or self._thin() or self._joinable())


def _finish(steps: Iterator[int]) -> None:
    for _ in steps:
        pass


def _rows(segments: list[MirroredSegment]) -> int:
    return sum(segment.info.rows for segment in segments)
