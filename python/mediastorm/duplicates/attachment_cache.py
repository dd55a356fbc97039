"""Stored pictures, each fetched from the store once: a verdict may look at dozens."""

import bisect

import numpy as np

from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.segments import SegmentReader
from mediastorm.index.storage.views import FlatView


class SegmentAttachments:
    """A local copy of a flat segment's attachments, filled a stored row at a time."""

    def __init__(self, mirror: Mirror, segment: FlatView) -> None:
        self._stored, self._memory, self._info = mirror.stored, mirror.memory, segment.info
        self._ends = np.frombuffer(SegmentReader(self._stored, segment.info).section("attachment ends"), "<i4")
        self._start, stop = segment.info.span("attachments")
        self._content = self._memory.allocate(stop - self._start, np.uint8)
        self._cuts = [0, *(cut - self._start for cut in segment.info.cuts() if cut > self._start)]
        self._fetched: set[int] = set()

    def attachment(self, record: int) -> bytes | None:
        if not len(self._ends):
            return None
        start, stop = self._ends[record : record + 2].tolist()
        for chunk in range(bisect.bisect_right(self._cuts, start) - 1, bisect.bisect_left(self._cuts, stop)):
            if chunk not in self._fetched:
                first, last = self._cuts[chunk : chunk + 2]
                pieces = SegmentReader(self._stored, self._info).pieces(self._start + first, self._start + last)
                self._content[first:last] = np.frombuffer(b"".join(pieces), np.uint8)
                self._fetched.add(chunk)
                self._memory.used(last - first)
        self._memory.used(2**16)  # touching a page maps its neighbours too
        return self._content[start:stop].tobytes()
