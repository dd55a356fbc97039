"""Search among the few records that hold one value of a tag, such as a tenant's: look them up, and measure each."""

import weakref
from typing import Any

import numpy as np

from mediastorm.index.ivf.codebook import is_embedding
from mediastorm.index.ivf.kernels import NO_SCORE
from mediastorm.index.ivf.lists import TopK
from mediastorm.index.storage.views import MirroredSegment
from mediastorm.records.arrays import from_utf8
from mediastorm.records.tag_columns import TagColumns, Test
from mediastorm.records.where import Filter
from mediastorm.search.ranker import Ranker
from mediastorm.search.scan import Found, nearest_of
from mediastorm.search.snapshot import Snapshot

_FEW_ROWS = 1024
_ROWS_A_MEASURE = 64  # a filter can be held against this many rows in the time that one takes to measure


class _Postings:
    """Of one tag in one segment."""

    def __init__(self, segment: MirroredSegment, name: str) -> None:
        self.codes, starts, rows = segment.fetched.tag_columns.postings(name, segment.owners)
        self.starts, self.records, self.names = starts.data, segment.owners[rows], rows + np.int64(segment.first_name)


class TagSearch:
    """Only the thread that searches may use it."""

    def __init__(self) -> None:
        self._postings = weakref.WeakKeyDictionary[Any, dict[str, _Postings | None]]()
        self._ranker: Ranker | None = None
        self._latest: Filter | None = None

    def forget_rows(self) -> None:
        self._ranker = None

    def find(self, snapshot: Snapshot, queries: np.ndarray, k: int, where: Filter) -> Found | None:
        """None if too many records pass. A filter that comes again has its bitmaps ready, and then few is fewer."""
        rows, is_new, self._latest = snapshot.rows, where != self._latest, where
        if rows.has_many_vectors:
            return None
        most = max(_FEW_ROWS, is_new * rows.count // (_ROWS_A_MEASURE * len(queries)))
        held = (self._holding(snapshot, test, most) for test in where.equalities)
        if (names := next((names for names in held if names is not None), None)) is None:
            return None
        if len(names) and not where.only_test:
            ids, tags = (from_utf8([one.encode() if one else None for one in texts]) for texts in rows.describe(names))
            names = names[where.matches(TagColumns(tags, ids))]
        top = TopK(len(queries), max(k, len(names)), False)
        top.names[:, : len(names)] = names
        if not len(names) or not is_embedding(rows.spec):
            return nearest_of([(top.names, rows.distances(queries, top.names))], k)
        if not self._ranker:
            self._ranker = Ranker(snapshot.codebook, rows, snapshot.mirror.disk)
        top.scores[:] = -NO_SCORE  # which bounds no distance
        scanned = np.empty((len(queries), 0), np.int8), np.zeros((len(queries), 2))
        return self._ranker.rank(queries, scanned, top, k, 0.0)[:2]

    def _holding(self, snapshot: Snapshot, test: Test, most: int) -> np.ndarray | None:
        """The live rows that hold one of the test's values."""
        values, parts = [(one,) if type(one) is bool else one for one in test.operands], [np.empty(0, np.int64)]
        for segment in snapshot.rows.segments.values():
            if not (postings := self._of(snapshot, segment, test.name)):
                return None
            for code in (postings.codes[value] for value in values if value in postings.codes):
                span = slice(postings.starts[code], postings.starts[code + 1])
                if (most := most - span.stop + span.start) < 0:
                    return None
                parts.append(postings.names[span][segment.live.take(postings.records[span])])
        return np.unique(np.concatenate(parts)) if len(values) > 1 else np.concatenate(parts)

    def _of(self, snapshot: Snapshot, segment: MirroredSegment, name: str) -> _Postings | None:
        """None if the memory budget has no room for them."""
        if name not in (known := self._postings.setdefault(segment.fetched, {})):
            postings = _Postings(segment, name)
            size = postings.names.nbytes + postings.records.nbytes + 100 * len(postings.codes)
            known[name] = postings if snapshot.mirror.memory.reserve(postings, size) else None
        return known[name]
