"""The only code that deletes a live collection's rows: retired segments, and those that a dead writer left."""

import contextlib
import secrets
from collections.abc import Callable, Iterator

from mediastorm.errors import MediastormError
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest, begun_at
from mediastorm.io.stores.base import prefixed

ABANDONED_SECONDS = 600  # no write takes this long between its first row and its commit
_HOLD_SECONDS = 120


def sweep(stored: StoredCollection, grace: float) -> None:
    """`grace` is how many seconds a retired segment stays for readers that are in the middle of it."""
    manifest, now = stored.manifest(), stored.clock()
    since = manifest.held_since(now)
    due = {
        segment: int(chunks)
        for segment, (chunks, when, *sequence) in manifest.retired.items()  # older stores noted no sequence
        if max(now - when, 0) >= grace and max(sequence, default=0) < since
    }
    _delete_retired(stored, due, set(manifest.tables))
    if now - manifest.next_horizon[1] >= ABANDONED_SECONDS:

        def raise_horizon(fresh: Manifest) -> None:
            if fresh.next_horizon == manifest.next_horizon:
                fresh.gc_horizon = max(fresh.gc_horizon, int(fresh.next_horizon[0]))
                fresh.next_horizon = [fresh.sequence + 1, now]

        manifest = stored.commit(raise_horizon)
    if manifest.swept < manifest.gc_horizon:
        _delete_abandoned(stored, manifest)


@contextlib.contextmanager
def held(stored: StoredCollection) -> Iterator[Callable[[], None]]:
    """Keep retired segments during a long read, which calls the given function often. A dead reader's hold lapses."""
    hold, until = secrets.token_hex(6), 0.0

    def extend(manifest: Manifest) -> None:
        since = manifest.holds.get(hold, [manifest.sequence])[0]
        running = {other: span for other, span in manifest.holds.items() if span[1] > stored.clock()}
        manifest.holds = running | {hold: [since, until]}

    def renew() -> None:
        nonlocal until
        if stored.clock() > until - _HOLD_SECONDS / 2:
            until = stored.clock() + _HOLD_SECONDS
            stored.commit(extend)

    renew()
    try:
        yield renew
    finally:
        with contextlib.suppress(MediastormError):
            stored.commit(lambda manifest: manifest.holds.pop(hold, None))


def unpublished(stored: StoredCollection) -> set[str]:
    """The segments that have rows and that the manifest does not name: their writers are at work, or dead."""
    keys = (key for salt in rows.SALTS for key in stored.store.keys(*prefixed(rows.segments_prefix(stored.uid, salt))))
    found = {key.split("/")[-2] for key in keys}
    return found - _named(stored.manifest())


def abandon(stored: StoredCollection, segments: set[str]) -> None:
    """Have the next sweep delete these unpublished segments. A writer that is still at work on one is refused."""

    def raise_horizon(fresh: Manifest) -> None:
        fresh.gc_horizon = max(fresh.gc_horizon, max(map(begun_at, segments)) + 1)
        fresh.swept = min(fresh.swept, *map(begun_at, segments))

    stored.commit(raise_horizon)


def _named(manifest: Manifest) -> set[str]:
    return manifest.segment_ids | set(manifest.retired)


def _delete_retired(stored: StoredCollection, chunks: dict[str, int], tabled: set[str]) -> None:
    if not chunks:
        return
    # Rows first: a crash in between leaves a list of rows to delete again, not rows that nothing names.
    stored.store.delete(
        [rows.chunk_key(stored.uid, segment, n) for segment, count in chunks.items() for n in range(count)]
    )
    for segment in chunks.keys() & tabled:
        stored.store.delete(list(stored.store.keys(*prefixed(rows.table_prefix(stored.uid, segment)))))

    def forget(fresh: Manifest) -> None:
        fresh.tables = {segment: bands for segment, bands in fresh.tables.items() if segment not in chunks}
        fresh.retired = {segment: entry for segment, entry in fresh.retired.items() if segment not in chunks}

    stored.commit(forget)


def _delete_abandoned(stored: StoredCollection, manifest: Manifest) -> None:
    """Below the GC horizon, a segment that this manifest does not name can never be published."""
    named = _named(manifest)
    for salt in rows.SALTS:
        prefix = rows.segments_prefix(stored.uid, salt)
        keys = stored.store.keys(f"{prefix}{manifest.swept:012x}", f"{prefix}{manifest.gc_horizon:012x}")
        if abandoned := [key for key in keys if key.split("/")[-2] not in named]:
            stored.store.delete(abandoned)

    def advance(fresh: Manifest) -> None:
        fresh.swept = max(fresh.swept, manifest.gc_horizon)

    stored.commit(advance)
