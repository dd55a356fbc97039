"""A searcher's own layout of its segments: the codes of many segments in one set of IVF lists.

A scan then pays for each list once, not once a segment.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.ivf.lists import InvertedLists, TopK
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.views import MirroredSegment, PagedView
from mediastorm.records.where import Filter

_MEMORY_SHARE = 0.45  # every query reads these, so they stay in memory before all else
_STEP_BYTES = 2**20
_REMEMBERED_FILTERS = 4


@dataclass(frozen=True)
class Selection:
    """The rows of a layout that a search may return."""

    bias: np.ndarray
    list_sizes: np.ndarray


class ScanLayout:
    """Of no use until `fill` has run to its end. After that its rows never change."""

    def __init__(
        self, codebook: Codebook, segments: list[MirroredSegment], list_ids: dict[int, np.ndarray], memory: Memory
    ) -> None:
        """`list_ids` has the IVF list of each row, by the segment's number."""
        self.codebook, self.segments, self._list_ids, self._memory = codebook, segments, list_ids, memory
        self._nlist = max(1, len(codebook.centroids))
        sizes = np.zeros(self._nlist, np.int64)
        for segment in segments:
            sizes += np.bincount(list_ids[segment.number][segment.live[segment.owners]], minlength=self._nlist)
        self.rows = self.live_rows = int(sizes.sum())
        allocate, owned = partial(memory.allocate, share=_MEMORY_SHARE), any(one.has_many_vectors for one in segments)
        self.lists = InvertedLists(sizes, codebook.width, allocate, owned)
        self._places: dict[int, np.ndarray] = {}
        self._live = Selection(self.lists.bias, sizes)
        self._filtered: dict[Filter, Selection] = {}

    def fill(self) -> Iterator[int]:
        """Yields after each step, with its rows."""
        for segment in self.segments:
            self._places[segment.number] = self._memory.allocate(segment.info.rows, np.int32)
            for step in self._steps(segment):
                yield self._fill(segment, step)

    def following(self, listed: dict[int, MirroredSegment]) -> "ScanLayout | None":
        """A layout that hides the segments that are gone and the records that died. None if a new one is needed."""
        if all(listed.get(segment.number) is segment for segment in self.segments):
            return self
        segments, hidden = [listed[one.number] for one in self.segments if one.number in listed], []
        for old in self.segments if segments else ():
            if (new := listed.get(old.number)) is not old:
                # A copy that lost to an equal one wins once a compaction drops the other.
                if new and (new.live & ~old.live).any():
                    return None
                rows = np.flatnonzero((old.live & ~new.live if new else old.live)[old.owners])
                hidden.append((self._places[old.number][rows], self._list_ids[old.number][rows]))
        if not segments:
            return None
        places, list_ids = map(np.concatenate, zip(*hidden, strict=True))
        layout, bias = copy.copy(self), self._memory.keep(self._live.bias)
        bias[places] = kernels.HIDDEN_BIAS
        layout.segments, layout.live_rows, layout._filtered = segments, self.live_rows - len(places), {}
        layout._live = Selection(bias, self._live.list_sizes - np.bincount(list_ids, minlength=self._nlist))
        return layout

    def scan(self, queries: np.ndarray, probes: np.ndarray | None, top: TopK, where: Filter | None) -> None:
        self.lists.scan(queries, probes, top, self.select(where).bias)
        share = 1 if probes is None else min(1, 2 * probes.size / self._nlist)
        self._memory.used(int(share * self.lists.blocks.nbytes))

    def select(self, where: Filter | None) -> Selection:
        if where is None:
            return self._live
        if where not in self._filtered:
            bias, sizes = self._memory.allocate(len(self.lists.bias), np.int32), np.zeros(self._nlist, np.int64)
            bias[:] = kernels.HIDDEN_BIAS
            for segment in self.segments:
                allowed = segment.allowed(where)[segment.owners]
                places = self._places[segment.number][allowed]
                bias[places] = self.lists.bias[places]
                sizes += np.bincount(self._list_ids[segment.number][allowed], minlength=self._nlist)
            self._memory.used(4 * bias.nbytes)
            if len(self._filtered) >= _REMEMBERED_FILTERS:
                del self._filtered[next(iter(self._filtered))]
            self._filtered[where] = Selection(bias, sizes)
        return self._filtered[where]

    def _steps(self, segment: MirroredSegment) -> list[slice]:
        rows = max(1, _STEP_BYTES // self.codebook.spec.code_dim)
        return [slice(start, start + rows) for start in range(0, segment.info.rows, rows)]

    def _fill(self, segment: MirroredSegment, step: slice) -> int:
        lists, spec = self.lists, self.codebook.spec
        if isinstance(segment, PagedView):
            codes = segment.fetched.codes(step, self.codebook.width)
        else:
            codes = self.codebook.encode(segment.vectors[step])
            self._memory.used(segment.vectors[step].nbytes)
        rows = np.flatnonzero(segment.live[segment.owners[step]])
        list_ids = self._list_ids[segment.number][step][rows]
        places = self._places[segment.number][rows + step.start] = lists.fill(codes, rows, list_ids)
        lists.names[places] = rows + (segment.first_name + step.start)
        if len(lists.owners):
            lists.owners[places] = segment.owners[step][rows].astype(np.int64) + segment.first_name
        if spec.metric == "ip":
            lists.bias[places] = self.codebook.biases(codes[rows], lists.bias[places])
        self._memory.used(codes.nbytes)
        return len(codes)
