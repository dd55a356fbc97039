"""Read segments of either kind from end to end."""

from collections.abc import Iterator, Sequence

import numpy as np

from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import AnyInfo, PagedInfo
from mediastorm.index.storage.paged.reader import PagedReader
from mediastorm.index.storage.segments import SegmentReader


def reader_of(stored: StoredCollection, info: AnyInfo) -> SegmentReader | PagedReader:
    return PagedReader(stored, info) if isinstance(info, PagedInfo) else SegmentReader(stored, info)


def even_sample(stored: StoredCollection, segments: Sequence[AnyInfo], share: float) -> Iterator[np.ndarray]:
    """This share of each segment's vectors."""
    return (reader_of(stored, segment).sample(share) for segment in segments)
