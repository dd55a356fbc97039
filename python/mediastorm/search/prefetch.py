"""Fill the disk cache ahead of the queries, for a searcher that stays and whose share fits there."""

from collections.abc import Iterator

import numpy as np

from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.paged.reader import PagedReader, fetch
from mediastorm.index.storage.paging_policy import MAX_PAGED_BYTES
from mediastorm.index.storage.views import PagedView

_SEARCHED = ("directory", "owners", "id ends", "id", "tags ends", "tags", "hash", "codes", "vectors")
_SHORT_LIVED_BYTES = MAX_PAGED_BYTES // 2
_PAGES_A_STEP = 256
_STEPS_A_TASK = 16  # the searcher's other upkeep gets a turn in between


def is_prefetched(mirror: Mirror) -> bool:
    return _next_reader(mirror) is None


def prefetch_some(mirror: Mirror) -> Iterator[int]:
    """Yields after each step."""
    if reader := _next_reader(mirror):
        pages = np.concatenate([reader.lacking(name)[1] for name in _SEARCHED])
        for start in range(0, min(len(pages), _PAGES_A_STEP * _STEPS_A_TASK), _PAGES_A_STEP):
            fetch([(reader, pages[start : start + _PAGES_A_STEP])], hurry=True)
            yield _PAGES_A_STEP


def fetch_short_lived(mirror: Mirror) -> None:
    """Before a scan of everything, which can outlast the segments that compaction is about to merge."""
    PagedView.read_bitmaps(list(mirror.paged.values()))
    for view in sorted(mirror.paged.values(), key=lambda view: view.info.size):
        if view.info.size < _SHORT_LIVED_BYTES and not (reader := view.fetched.reader).holds(*_SEARCHED):
            fetch([reader.lacking(name) for name in (*_SEARCHED, "deleted")], hurry=True)


def _next_reader(mirror: Mirror) -> PagedReader | None:
    readers = (view.fetched.reader for view in mirror.paged.values())
    if not (reader := next((reader for reader in readers if not reader.holds(*_SEARCHED)), None)):
        return None
    size = sum(view.info.sizes.get(name, 0) for view in mirror.paged.values() for name in _SEARCHED)
    return reader if mirror.disk.has_room_for(size) else None
