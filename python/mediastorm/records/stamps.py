"""Which write of an id wins. Any order of delivery, with any repeats, gives the same winner."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mediastorm.records.arrays import from_numpy, text_scalar, to_numpy
from mediastorm.records.block import COLUMNS, Records, column, take
from mediastorm.records.hashing import hash_ids

STAMPED = pa.schema(
    [
        *COLUMNS,
        ("hash", pa.uint64()),
        ("epoch", pa.uint32()),
        ("time", pa.int64()),
        ("partition", pa.int32()),
        ("offset", pa.int64()),
        ("fingerprint", pa.int64()),  # of the image that the record was made from, or 0
    ]
)

# `deleted` comes last because expiry leaves a tombstone with the record's own stamp.
RANK = ("version", "epoch", "time", "partition", "offset", "row", "deleted")


class Stamp(NamedTuple):
    """Where a message stands in the order of all writes: one value a field, or one for each record."""

    epoch: int | np.ndarray
    time: int | np.ndarray  # milliseconds, by the broker's clock
    partition: int | np.ndarray
    offset: int | np.ndarray


def stamped(records: Records, stamp: Stamp) -> Records:
    table = records.table
    fingerprint = column(table, "fingerprint") if "fingerprint" in table.schema.names else 0
    columns = [*(table.column(name) for name in COLUMNS.names), from_numpy(hash_ids(table.column("id")))]
    for name, value in (*stamp._asdict().items(), ("fingerprint", fingerprint)):
        columns.append(from_numpy(np.full(len(table), value, str(STAMPED.field(name).type))))
    return replace(records, table=pa.RecordBatch.from_arrays(columns, schema=STAMPED))


def with_columns(table: pa.RecordBatch, **changes: pa.Array) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(
        [changes.get(n, table.column(n)) for n in table.schema.names], schema=table.schema
    )


def winners(table: pa.RecordBatch) -> np.ndarray:
    """True for each id's highest (version, stamp). Of equal stamps, which are one record, the last in the table."""
    hashes = column(table, "hash")
    wins = np.ones(len(hashes), bool)
    ordered = np.sort(hashes)
    repeated = distinct(ordered[1:][ordered[1:] == ordered[:-1]])
    if len(repeated):
        rivals = np.flatnonzero(among(hashes, repeated))
        # Hashes are quick to sort, but two ids can share one, so the ids themselves decide.
        contest = take(table.select(["hash", "id", *RANK]), rivals)
        order = pc.sort_indices(contest, [(name, "ascending") for name in contest.schema.names])
        ids = contest.column("id").take(order)
        outranked = to_numpy(pc.equal(ids[:-1], ids[1:]))
        wins[rivals[to_numpy(order)[:-1][outranked]]] = False
    return wins


def among(hashes: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """True for the hashes that are in the sorted array `ordered`."""
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    return ordered.take(np.searchsorted(ordered, hashes), mode="clip") == hashes


def distinct(hashes: np.ndarray) -> np.ndarray:
    """As np.unique, whose hash table is many times slower than a sort."""
    ordered = np.sort(hashes)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]][: len(ordered)]]


def matching(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Indexes of the entries of `ordered` that are in `wanted`. Both are sorted, and `wanted` has no repeats."""
    if len(ordered):  # a shard's hashes are one stretch of all
        wanted = wanted[wanted.searchsorted(ordered[0]) : wanted.searchsorted(ordered[-1], "right")]
    if len(wanted) > len(ordered):
        return np.flatnonzero(among(ordered, wanted))
    first = np.searchsorted(ordered, wanted)
    found = ordered.take(first, mode="clip") == wanted
    first, wanted = first[found], wanted[found]
    if not (ordered.take(first + 1, mode="clip") == wanted)[first + 1 < len(ordered)].any():
        return first  # no hash is there twice, as is usual
    counts = np.searchsorted(ordered, wanted, "right") - first
    return np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def expire(records: Records, cutoff: int) -> Records:
    """Turn records written before `cutoff` into tombstones, so that an older version cannot come back."""
    return as_tombstones(records, column(records.table, "time") < cutoff)


def as_tombstones(records: Records, ended: np.ndarray) -> Records:
    if not ended.any():
        return records
    table = records.table
    counts = column(table, "count")
    kept = np.repeat(~ended, counts)
    table = with_columns(
        table,
        deleted=from_numpy(column(table, "deleted") | ended),
        count=from_numpy(np.where(ended, 0, counts).astype(np.uint32)),
        tags=pc.if_else(from_numpy(ended), text_scalar(None), table.column("tags")),
    )
    points = None if records.points is None else records.points[kept]
    attachments = records.attachments and records.attachments.take(from_numpy(np.arange(len(table)), ~ended))
    return Records(table, records.vectors[kept], points, attachments)
