"""Find ids in paged segments, and decide between their writes there and newer-looking ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import types

from mediastorm.index.storage.paged import layout
from mediastorm.index.storage.paged.reader import PagedReader, fetch
from mediastorm.jit import kernel, reads, writes
from mediastorm.records.arrays import from_numpy, to_numpy
from mediastorm.records.block import column
from mediastorm.records.hashing import slots_of
from mediastorm.records.stamps import RANK

Pairs = tuple[np.ndarray, np.ndarray]  # places among the ids that were sought, and a segment's records of them

_DENSE = 4  # hashes for each page, from where nearly all pages are needed


def find(
    readers: Sequence[PagedReader], hashes: np.ndarray, ids: pa.StringArray, whole: bool = False
) -> Iterator[Pairs]:
    """For each segment. A few ids cost a page of hashes in each, and all segments share two calls to the store.

    If the `whole` records are read next, they are fetched in the same calls as their ids.
    """
    order = np.argsort(hashes)
    hashes, slots = hashes[order], slots_of(hashes[order])
    shares = [slice(*slots.searchsorted([reader.info.slots[0], reader.info.slots[1] + 1])) for reader in readers]
    asked = [(reader, share) for reader, share in zip(readers, shares, strict=True) if share.stop > share.start]
    fetch([reader.lacking("fences") for reader, _ in asked], hurry=True)
    windows = {reader: _windows(reader, hashes[share]) for reader, share in asked}
    fetch([reader.lacking("hash", *(windows[reader] or ())) for reader, _ in asked], hurry=True)
    for reader, share in zip(readers, shares, strict=True):
        mine = theirs = np.empty(0, np.int64)
        if count := share.stop - share.start:
            everywhere = np.zeros(count, np.int64), np.full(count, reader.info.records)
            starts, stops = (edges.copy() for edges in windows[reader] or everywhere)
            reader.used(min(reader.info.sizes["hash"], count * 4 * reader.info.page))
            _narrow(reader.arrays["hash"], hashes[share], starts, stops)
            if len(found := np.flatnonzero(stops > starts)):
                mine = order[share][np.repeat(found, (stops - starts)[found])]
                theirs = layout.ranges(starts[found], stops[found])
                if whole:
                    reader.fetch_whole(theirs)
                same = to_numpy(pc.equal(ids.take(from_numpy(mine)), reader.texts("id", theirs)))
                mine, theirs = mine[same], theirs[same]
        yield mine, theirs


def contest(table: pa.RecordBatch, readers: Sequence[PagedReader]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Which of the table's records lose, and each segment's records that lose. Of equal stamps, the paged one wins."""
    lost, beaten = np.zeros(len(table), bool), []
    for reader, (mine, theirs) in zip(readers, find(readers, column(table, "hash"), table["id"]), strict=True):
        wins, tied = np.zeros(len(mine), bool), np.arange(len(mine))
        for name in RANK:  # most end at the time, so the other columns' pages are not fetched
            if len(tied):
                own, other = column(table, name)[mine[tied]], reader.at(name, theirs[tied])
                wins[tied[own > other]], tied = True, tied[own == other]
        lost[mine[~wins]] = True
        beaten.append(theirs[wins])
    return lost, beaten


def _windows(reader: PagedReader, hashes: np.ndarray) -> Pairs | None:
    """The records that each hash must be among, or None for all."""
    fences, each = reader.arrays["fences"], reader.info.page // hashes.itemsize
    if len(hashes) > _DENSE * len(fences):
        return None
    starts = np.maximum(fences.searchsorted(hashes, "left") - 1, 0) * each
    return starts, np.minimum(fences.searchsorted(hashes, "right") * each, reader.info.records)


@kernel(reads(types.uint64), reads(types.uint64), writes(types.int64), writes(types.int64))
def _narrow(held: Any, wanted: Any, starts: Any, stops: Any) -> None:
    """Shrink each window of `held` to the values that equal its wanted one. Both are sorted."""
    place = 0
    for index in range(len(wanted)):
        place, stop, value = max(place, starts[index]), stops[index], wanted[index]
        while place + 256 < stop and held[place + 256] < value:
            place += 256
        while place + 8 < stop and held[place + 8] < value:
            place += 8
        while place < stop and held[place] < value:
            place += 1
        end = place
        while end < stop and held[end] == value:
            end += 1
        starts[index], stops[index] = place, end
