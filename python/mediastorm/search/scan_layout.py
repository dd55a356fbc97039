"""A searcher's own layout of its segments: the codes of many segments in one set of IVF lists.

A scan then pays for each list once, not once a segment.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.codebook import Codebook, ranking_bias
from mediastorm.index.ivf.lists import InvertedLists
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import MirroredSegment
from mediastorm.records.where import Filter

_STEP_BYTES = 2**20
_LEAST_LIVE_SHARE = 0.6
_REMEMBERED_FILTERS = 4


@dataclass(frozen=True)
class Selection:
    """The rows of a layout that a search may return."""

    bias: np.ndarray
    list_sizes: np.ndarray


class ScanLayout:
    """Of no use until `fill` has run to its end."""

    def __init__(self, codebook: Codebook, segments: list[MirroredSegment], memory: Memory) -> None:
        self.codebook, self.segments, self._memory = codebook, segments, memory
        self._nlist = max(1, len(codebook.centroids))
        sizes = np.zeros(self._nlist, np.int64)
        for segment in segments:
            sizes += np.bincount(segment.list_ids[segment.live[segment.owners]], minlength=self._nlist)
        self.rows = int(sizes.sum())
        self.lists = InvertedLists(
            sizes, codebook.spec.dim, memory.allocate, any(segment.has_many_vectors for segment in segments)
        )
        self._places: dict[int, np.ndarray] = {}
        self._shown = {segment.number: segment.live for segment in segments}
        self._live = Selection(self.lists.bias, sizes)
        self._filtered: dict[Filter, Selection] = {}

    def fill(self) -> Iterator[int]:
        """Yields after each step, with its rows. What dies meanwhile is laid out too, and hidden by `follow`."""
        for segment in self.segments:
            self._places[segment.number] = self._memory.allocate(segment.info.rows, np.int32)
            for step in self._steps(segment):
                yield self._fill(segment, step)

    def follow(self, listed: set[int]) -> bool:
        """Hide the segments that are gone and the records that died. False if it is time for a new layout."""
        for segment in self.segments:
            shown = self._shown[segment.number]
            if segment.number not in listed:
                self._hide(segment, shown)
                del self._shown[segment.number], self._places[segment.number]
            elif segment.live is not shown:
                # A copy that lost to an equal one wins once a compaction drops the other.
                if (segment.live & ~shown).any():
                    return False
                self._hide(segment, shown & ~segment.live)
                self._shown[segment.number] = segment.live
        self.segments = [segment for segment in self.segments if segment.number in listed]
        return bool(self.segments) and self._live.list_sizes.sum() >= _LEAST_LIVE_SHARE * self.rows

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
                sizes += np.bincount(segment.list_ids[allowed], minlength=self._nlist)
            self._memory.used(4 * bias.nbytes)
            if len(self._filtered) >= _REMEMBERED_FILTERS:
                del self._filtered[next(iter(self._filtered))]
            self._filtered[where] = Selection(bias, sizes)
        return self._filtered[where]

    def _hide(self, segment: MirroredSegment, records: np.ndarray) -> None:
        places = self._places[segment.number][records[segment.owners]]
        self.lists.bias[places] = kernels.HIDDEN_BIAS
        # Not from `segment.list_ids`, which may by now be those of a newer codebook.
        self._live.list_sizes[:] -= np.bincount(self.lists.list_ids_at(places), minlength=self._nlist)
        self._filtered = {}
        self._memory.used(self.lists.bias.nbytes)

    def _steps(self, segment: MirroredSegment) -> list[slice]:
        rows = max(1, _STEP_BYTES // self.codebook.spec.dim)
        return [slice(start, start + rows) for start in range(0, segment.info.rows, rows)]

    def _fill(self, segment: MirroredSegment, step: slice) -> int:
        lists, spec = self.lists, self.codebook.spec
        codes = self.codebook.encode(segment.vectors[step])
        rows = np.flatnonzero(self._shown[segment.number][segment.owners[step]])
        places = self._places[segment.number][rows + step.start] = lists.fill(codes, rows, segment.list_ids[step][rows])
        lists.names[places] = rows + (segment.first_name + step.start)
        if len(lists.owners):
            lists.owners[places] = segment.owners[step][rows].astype(np.int64) + segment.first_name
        if spec.metric == "ip":
            # Clipping hides how large a product is, so such rows are always looked at again.
            clipped = ((codes.min(axis=1) == 0) | (codes.max(axis=1) == 255))[rows]
            lists.bias[places] = np.where(clipped, kernels.FAVOURED_BIAS, ranking_bias(spec, lists.bias[places]))
        self._memory.used(segment.vectors[step].nbytes)
        return len(codes)
