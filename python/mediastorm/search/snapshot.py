"""What a search reads: the segments of one moment, laid out for scanning. It never changes once it is in use."""

import copy
from collections.abc import Generator

from mediastorm.errors import DamagedError
from mediastorm.index.ivf.codebook import is_embedding, is_lossless
from mediastorm.index.storage.mirror import Mirror
from mediastorm.search.ivf_search import IvfSearch
from mediastorm.search.layout_manager import LayoutManager, PagedLayouts
from mediastorm.search.paged_lists import PagedLists
from mediastorm.search.prefetch import is_prefetched, prefetch_some
from mediastorm.search.scan import SegmentSet


class Snapshot:
    def __init__(self, mirror: Mirror) -> None:
        """An empty one. `mirror` has not been refreshed yet."""
        self.mirror = copy.copy(mirror)
        self.codebook = mirror.stored.codebook("")
        self.rows = SegmentSet(mirror.stored.spec, (), mirror.memory)
        self.manager = LayoutManager(mirror.stored.codebook, mirror.memory)
        self.paged_layouts = PagedLayouts(mirror.stored.codebook, mirror.memory)
        self.ivfs: list[IvfSearch] = []
        self._is_prefetched = True

    @property
    def sequence(self) -> int:
        return self.mirror.manifest.sequence

    @property
    def is_tidy(self) -> bool:
        self._is_prefetched = self._is_prefetched or is_prefetched(self.mirror)
        return self.mirror.is_whole and self.manager.is_tidy and self.paged_layouts.is_tidy and self._is_prefetched

    def serves_for(self, other: "Snapshot") -> bool:
        return self.mirror.is_whole and (self.mirror.is_resolved or not other.mirror.is_resolved)

    def is_overtaken(self) -> bool:
        """Whether rows that it has yet to fetch may have been swept."""
        return not self.mirror.manifest.needed_ids <= self.mirror.stored.manifest().needed_ids

    def refreshed(self, hurry: bool, start: Mirror | None = None) -> "Snapshot":
        """The collection as it is now. `start` is a mirror that has less to catch up on than this one's."""
        if not start and self.mirror.is_current():
            return self
        mirror = copy.copy(start or self.mirror)

        def attempt(_: object = None) -> Snapshot:
            mirror.refresh(with_vectors=True, hurry=hurry, resolve=False)
            return self._of(mirror)

        try:
            return attempt()
        except DamagedError:  # a bitmap that a layout follows may have been swept since
            return mirror.stored.consistently(attempt)

    def resolved(self) -> "Snapshot":
        """Of the same moment."""
        if self.mirror.is_resolved:
            return self
        (mirror := copy.copy(self.mirror)).resolve()
        return self._of(mirror)

    def tidied(self) -> Generator[int, None, "Snapshot | None"]:
        """One that is a task nearer to tidy, unless the task changed only the disk cache. Yields after each step."""
        if not self.mirror.is_whole:
            return self.refreshed(hurry=False)
        if self.manager.is_tidy and self.paged_layouts.is_tidy:
            yield from prefetch_some(self.mirror)
            return None
        new = copy.copy(self)
        new.manager, new.paged_layouts = copy.copy(self.manager), copy.copy(self.paged_layouts)
        yield from (new.paged_layouts if self.manager.is_tidy else new.manager).tidy()
        new._group_lists()
        return new

    def _of(self, mirror: Mirror) -> "Snapshot":
        if mirror.segments is self.mirror.segments and mirror.is_resolved == self.mirror.is_resolved:
            return self
        new, spec = copy.copy(self), mirror.stored.spec
        new._is_prefetched = self._is_prefetched and mirror.paged.keys() == self.mirror.paged.keys()
        new.mirror, new.codebook = mirror, mirror.stored.codebook(mirror.manifest.codebook)
        if mirror.segments != self.mirror.segments or new.codebook.id != self.codebook.id:
            new.rows = SegmentSet(spec, (one for one in mirror.segments.values() if one.info.rows), mirror.memory)
            if spec.key == "cells" and (is_lossless(spec) or new.codebook.id):
                new.manager = copy.copy(self.manager)
                new.manager.follow(new.codebook, [one for one in mirror.flat.values() if one.info.rows])
            else:
                new.manager = LayoutManager(mirror.stored.codebook, mirror.memory)
            if is_embedding(spec):
                paged = [one for one in mirror.paged.values() if one.info.rows]
                fits = mirror.disk.could_hold(2 * sum(one.info.sizes["codes"] for one in paged))
                new.paged_layouts = copy.copy(self.paged_layouts)
                new.paged_layouts.follow(new.codebook, paged if fits else [])
            new._group_lists()
        return new

    def _group_lists(self) -> None:
        mirror, before = self.mirror, {ivf.codebook.id: ivf for ivf in self.ivfs}
        layouts = self.manager.layouts + self.paged_layouts.layouts
        laid_out = {segment.number for layout in self.paged_layouts.layouts for segment in layout.segments}
        views = [view for view in mirror.paged.values() if view.info.rows and view.number not in laid_out]
        known = {id: ivf.codebook for id, ivf in before.items()} | {one.codebook.id: one.codebook for one in layouts}
        self.ivfs = []
        for id in sorted({layout.codebook.id for layout in layouts} | {view.info.codebook for view in views}):
            codebook, own = known.get(id) or mirror.stored.codebook(id), [v for v in views if v.info.codebook == id]
            paged = before[id].paged if id in before else None
            if not paged or paged.segments != own:
                paged = PagedLists(codebook, own, mirror.disk) if own else None
            own_layouts = [layout for layout in layouts if layout.codebook.id == id]
            self.ivfs.append(IvfSearch(codebook, own_layouts, paged, mirror.disk))
