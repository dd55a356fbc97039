"""The paper's search: find the query's place in the global list, and rank the W entries on each side."""

import numpy as np

from mediastorm.features.distances import ranking
from mediastorm.index.dvc import full_keys
from mediastorm.index.ivf.codebook import Codebook
from mediastorm.index.ivf.lists import TopK
from mediastorm.index.storage.views import MirroredSegment
from mediastorm.records.block import column
from mediastorm.records.where import Filter

DEFAULT_WINDOW = 2000


class GlobalList:
    """The allowed vectors of all segments in the paper's order. Equal ones go by their ids' hashes."""

    def __init__(self, codebook: Codebook, segments: list[MirroredSegment], where: Filter | None) -> None:
        self._codebook = codebook
        parts = []
        for segment in segments:
            rows = np.flatnonzero(segment.allowed(where)[segment.owners])
            owners = segment.owners[rows].astype(np.int64)
            hashes = column(segment.table, "hash")[owners]
            parts.append((segment.vectors[rows], rows + segment.first_name, owners + segment.first_name, hashes))
        vectors, names, owners, hashes = map(np.concatenate, zip(*parts, strict=True))
        keys = full_keys(codebook, vectors)
        order = np.argsort(hashes)
        order = order[np.argsort(keys[order], kind="stable")]
        self._keys, self._vectors, self.names, self._owners = keys[order], vectors[order], names[order], owners[order]

    def search(self, queries: np.ndarray, window: int, top: TopK) -> None:
        for query, place in enumerate(np.searchsorted(self._keys, full_keys(self._codebook, queries)).tolist()):
            near, one = slice(max(0, place - window), place + window), slice(query, query + 1)
            scores = ranking(self._codebook.spec.metric, queries[one], self._vectors[near])
            top.keep(scores, self.names[near], self._owners[near], one)
