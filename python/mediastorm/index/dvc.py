"""The order of the index, after Rafailidis and Antaris, "Indexing Media Storms on Flink".

Vectors are sorted by their codes, read in the order of the priority vector. With `dvc` that is the whole key, and the
primary key is its first value. With `cells` the nearest centroid stands in front as the primary key, and the first
four values order a list.
"""

from dataclasses import dataclass

import numpy as np

from mediastorm.index.ivf.codebook import Codebook
from mediastorm.records.block import Records, column, vector_rows
from mediastorm.records.hashing import shards_of
from mediastorm.records.stamps import winners

_LEADING_VALUES = 4


@dataclass(frozen=True)
class SortedSegment:
    """A sorted sublist: one record an id, in the order of their hashes, and their vectors in the order of the index."""

    records: Records  # as they were given: record i's vectors follow record i - 1's
    chosen: np.ndarray  # the records that belong to the segment, by hash
    order: np.ndarray  # the segment's vectors, sorted, as rows of records.vectors
    positions: np.ndarray  # where each chosen record's vectors stand in that order
    directory: np.ndarray  # primary key p fills positions directory[p] to directory[p + 1]


def sort_keys(codebook: Codebook, vectors: np.ndarray, primary: np.ndarray | None = None) -> np.ndarray:
    """A uint64 a vector: the primary key in the top 32 bits, then the leading values in priority order."""
    if codebook.projection:  # its axes are turned at random, so none leads
        primary = codebook.lists_of(vectors) if primary is None else primary
        return primary.astype(np.uint64) << np.uint64(32)
    codes = codebook.encode(vectors)
    leading = codes.take(codebook.priority[:_LEADING_VALUES], axis=1)
    digits = np.zeros((len(codes), 4), np.uint8)
    digits[:, : leading.shape[1]] = leading
    if primary is None:
        primary = leading[:, 0] if codebook.spec.key == "dvc" else codebook.assign(codes)
    return digits.view(">u4")[:, 0] | (primary.astype(np.uint64) << np.uint64(32))


def primary_keys(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(32)).astype(np.int64)


def full_keys(codebook: Codebook, vectors: np.ndarray) -> np.ndarray:
    """The paper's reordered descriptors, as byte strings that compare in the order of the list."""
    reordered = codebook.encode(vectors).take(codebook.priority, axis=1)
    return reordered.view(f"S{codebook.spec.code_dim}")[:, 0]


def shards(codebook: Codebook, records: Records, keys: np.ndarray, count: int) -> np.ndarray:
    """Each record's shard: by its id's hash, or for `dvc` by the primary key of its first vector."""
    result = shards_of(column(records.table, "hash"), count)
    if codebook.spec.key == "dvc":
        counts = column(records.table, "count").astype(np.int64)
        result[counts > 0] = primary_keys(keys[(np.cumsum(counts) - counts)[counts > 0]]) % count
    return result


def multi_sort(codebook: Codebook, records: Records, keys: np.ndarray) -> SortedSegment:
    """Keep each id's winner, and sort the winners' vectors."""
    chosen = np.flatnonzero(winners(records.table))
    chosen = chosen[np.argsort(column(records.table, "hash")[chosen])]
    rows = vector_rows(column(records.table, "count"), chosen)
    keys = keys[rows]
    ranked = np.argsort(full_keys(codebook, records.vectors)[rows] if codebook.spec.key == "dvc" else keys)
    positions = np.empty(len(rows), np.uint32)
    positions[ranked] = np.arange(len(rows), dtype=np.uint32)
    directory = np.concatenate([[0], np.cumsum(np.bincount(primary_keys(keys)))]).astype(np.uint32)
    return SortedSegment(records, chosen, rows[ranked], positions, directory)
