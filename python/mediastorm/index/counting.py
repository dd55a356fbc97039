"""How much of a write is new. After a restart, a job writes again what it had published since its last checkpoint."""

from collections.abc import Iterable

import numpy as np

from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.refusals import Refused
from mediastorm.records.block import Records, column
from mediastorm.records.hashing import shards_of
from mediastorm.records.watermarks import WHOLE, Spans


def count_new(manifest: Manifest, records: Records | None) -> int:
    if not records:
        return 0
    epochs, partitions, offsets, hashes = (
        column(records.table, one) for one in ("epoch", "partition", "offset", "hash")
    )
    known = np.zeros(len(records), bool)
    for stream, watermark in manifest.watermarks.items():
        epoch, partition = map(int, stream.split(":"))
        own = (partitions == partition) & (epochs == epoch) & (offsets <= watermark.highest)
        if not len(rows := np.flatnonzero(own)):
            continue
        known[rows] = offsets[rows] <= watermark.through
        for name, spans in watermark.pending.items():
            shard, shards = map(int, name.split("/"))
            known[rows] |= _within(offsets[rows], spans) & (shards_of(hashes[rows], shards) == shard)
    return int(np.count_nonzero(~known))


def count_newly_refused(manifest: Manifest, messages: Iterable[Refused]) -> int:
    """A message's refusals travel with its first shard."""
    count = 0
    for message in messages:
        epoch, _, partition, offset = message.place.split("/")
        watermark = manifest.watermarks.get(f"{int(epoch, 16)}:{int(partition)}")
        firsts = [own for name, own in watermark.pending.items() if name[0] == WHOLE[0]] if watermark else []
        spans = [[-1, watermark.through if watermark else -1], *(span for own in firsts for span in own)]
        count += 0 if any(first <= int(offset) <= last for first, last in spans) else len(message.refusals)
    return count


def _within(offsets: np.ndarray, spans: Spans) -> np.ndarray:
    return np.searchsorted((np.array(spans) + np.array([0, 1])).ravel(), offsets, side="right") % 2 == 1
