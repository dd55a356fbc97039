"""What a search reads: the segments of one moment, laid out for scanning. It never changes once it is in use."""

import copy
from collections.abc import Generator

from mediastorm.index.ivf.codebook import is_lossless
from mediastorm.index.storage.mirror import Mirror
from mediastorm.search.ivf_search import IvfSearch
from mediastorm.search.layout_manager import LayoutManager
from mediastorm.search.scan import SegmentSet


class Snapshot:
    def __init__(self, mirror: Mirror) -> None:
        """An empty one. `mirror` has not been refreshed yet."""
        self.mirror = copy.copy(mirror)
        self.codebook = mirror.stored.codebook("")
        self.rows = SegmentSet(mirror.stored.spec, (), mirror.memory)
        self.manager = LayoutManager(mirror.stored.codebook, mirror.memory)
        self.ivfs: list[IvfSearch] = []

    @property
    def sequence(self) -> int:
        return self.mirror.manifest.sequence

    @property
    def is_tidy(self) -> bool:
        return self.mirror.is_whole and self.manager.is_tidy

    def refreshed(self, hurry: bool, start: Mirror | None = None) -> "Snapshot":
        """The collection as it is now. `start` is a mirror that has less to catch up on than this one's."""
        mirror = copy.copy(start or self.mirror)
        mirror.refresh(with_vectors=True, hurry=hurry)
        if mirror.segments is self.mirror.segments:
            return self
        new, spec = copy.copy(self), mirror.stored.spec
        new.mirror, new.codebook = mirror, mirror.stored.codebook(mirror.manifest.codebook)
        if mirror.segments != self.mirror.segments or new.codebook.id != self.codebook.id:
            new.rows = SegmentSet(spec, (one for one in mirror.segments.values() if one.info.rows), mirror.memory)
            if spec.key == "cells" and (is_lossless(spec) or new.codebook.id):
                new.manager = copy.copy(self.manager)
                new.manager.follow(new.codebook, list(new.rows.segments.values()))
            else:
                new.manager = LayoutManager(mirror.stored.codebook, mirror.memory)
            new._group_layouts()
        return new

    def tidied(self) -> Generator[int, None, "Snapshot"]:
        """One that is a task nearer to tidy. Yields after each step of the work."""
        if not self.mirror.is_whole:
            return self.refreshed(hurry=False)
        new = copy.copy(self)
        new.manager = copy.copy(self.manager)
        yield from new.manager.tidy()
        new._group_layouts()
        return new

    def _group_layouts(self) -> None:
        layouts = self.manager.layouts
        self.ivfs = [
            IvfSearch([layout for layout in layouts if layout.codebook.id == id], self.mirror.memory)
            for id in sorted({layout.codebook.id for layout in layouts})
        ]
