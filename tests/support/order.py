"""The paper's list, built one insertion at a time, and the one that a collection stores."""

import bisect
import heapq

import numpy as np

from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.segments import SegmentReader, stored_rows
from mediastorm.io.stores import open_store
from mediastorm.records.block import column


def distinct_rows(random, count, dim):
    """Few values a dimension, so that the order is often decided deep in the key."""
    spreads = random.permutation(np.arange(2, 2 + dim))
    return random.permutation(np.unique(random.integers(0, spreads, (count, dim)).astype(np.uint8), axis=0))


def priority_of(sample):
    return sorted(range(sample.shape[1]), key=lambda dimension: -len(set(sample[:, dimension].tolist())))


def inserted_one_at_a_time(vectors, priority):
    listed = []
    for id, vector in enumerate(vectors[:, priority].tolist()):
        bisect.insort(listed, (vector, str(id)))
    return listed


def stored_list(settings, name):
    """The segments, each in its stored order, linked by a merge that sorts nothing itself."""
    stored = Catalog(open_store(settings)).open(name)

    def link(manifest):
        sublists = []
        for segment in manifest.segments:
            reader, priority = SegmentReader(stored, segment), stored.codebook(segment.codebook).priority
            assert (column(reader.table(), "count") == 1).all()
            ids = np.empty(segment.rows, object)
            ids[reader.stored_rows()] = reader.table().column("id").to_pylist()
            order = stored_rows(segment.rows, np.arange(segment.rows))
            sublists.append(list(zip(reader.vectors()[order][:, priority].tolist(), ids[order], strict=True)))
        return list(heapq.merge(*sublists))

    return stored.consistently(link)
