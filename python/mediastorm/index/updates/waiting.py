"""Store updates until their turn, and read them back."""

from collections.abc import Sequence

import orjson

from mediastorm.index.storage.blobs import read_blobs, write_blob
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest, WaitingUpdates
from mediastorm.records.updates import Change, Update

_MOST_LISTED = 64
_SMALL_BYTES = 2**20


def store_updates(stored: StoredCollection, updates: Sequence[Update], sequence: int) -> WaitingUpdates:
    """For a commit to list."""
    ordered, spans = sorted(updates, key=lambda one: one.position), dict[str, list[int]]()
    for update in sorted(updates, key=lambda one: one.position[3:]):
        spans.setdefault(update.stream, [update.position[3]])[1:] = update.position[3:]
    blob = write_blob(stored.store, stored.uid, orjson.dumps(ordered, default=list), sequence)
    return WaitingUpdates(blob, [*ordered[0].position[:2]], [*ordered[-1].position[:2]], spans)


def read_updates(stored: StoredCollection, manifest: Manifest, listed: Sequence[WaitingUpdates]) -> list[Update]:
    """Those that have not been applied, in their order. A replay stores some twice."""
    blobs = read_blobs(stored.store, stored.uid, [one.blob for one in listed])
    updates = (Update(tuple(at), id, Change(*change)) for blob in blobs for at, id, change in orjson.loads(blob))
    distinct = {(one.stream, *one.position[3:]): one for one in sorted(updates, key=lambda one: one.position)}
    left = (one for one in distinct.values() if [*one.position[3:]] > manifest.updated.get(one.stream, [-1, 0]))
    return sorted(left, key=lambda one: one.position)


def retire_applied(manifest: Manifest, now: float) -> None:
    """In a commit."""
    for waiting in manifest.updates:
        if all(span[1:] <= manifest.updated.get(stream, [-1, 0]) for stream, span in waiting.spans.items()):
            _retire(manifest, waiting, now)
    needed = manifest.watermarks.keys() | {stream for waiting in manifest.updates for stream in waiting.spans}
    manifest.updated = {stream: last for stream, last in manifest.updated.items() if stream in needed}


def merge_small(stored: StoredCollection, manifest: Manifest) -> None:
    """Or the manifest would grow for as long as an earlier write is held up."""
    if len(small := [one for one in manifest.updates if one.blob.size < _SMALL_BYTES]) <= _MOST_LISTED:
        return
    updates = read_updates(stored, manifest, small)
    merged = [store_updates(stored, updates, manifest.sequence)] if updates else []

    def swap(fresh: Manifest) -> None:
        if all(one.blob.begun >= fresh.gc_horizon for one in merged):
            for waiting in (one for one in small if one in fresh.updates):
                _retire(fresh, waiting, stored.clock())
            fresh.updates += merged

    stored.commit(swap)


def _retire(manifest: Manifest, waiting: WaitingUpdates, now: float) -> None:
    manifest.updates = [one for one in manifest.updates if one.blob != waiting.blob]
    manifest.retire_rows(waiting.blob, now)
