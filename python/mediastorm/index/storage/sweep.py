"""The only code that deletes a live collection's rows: retired segments, and those that a dead writer left."""

import contextlib
import itertools
import secrets
from collections.abc import Callable, Iterator

from mediastorm.errors import MediastormError
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest, begun_at
from mediastorm.io.stores.base import prefixed

ABANDONED_SECONDS = 600  # no write takes this long between its first row and its commit
_HOLD_SECONDS = 120
_KEYS_A_LOOK = 64
_KEYS_A_DELETE = 2000


def sweep(stored: StoredCollection, grace: float) -> None:
    """`grace` is how many seconds a retired segment stays for readers that are in the middle of it."""
    manifest, now = stored.manifest(), stored.clock()
    since = manifest.held_since(now)
    due = {
        segment: int(chunks)
        for segment, (chunks, when, sequence) in manifest.retired.items()
        if max(now - when, 0) >= grace and sequence < since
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
    found = {
        one for salt in rows.SALTS for one in _with_rows(stored, *prefixed(rows.segments_prefix(stored.uid, salt)))
    }
    return found - _named(stored.manifest())


def abandon(stored: StoredCollection, segments: set[str]) -> None:
    """Have the next sweep delete these unpublished segments. A writer that is still at work on one is refused."""

    def raise_horizon(fresh: Manifest) -> None:
        fresh.gc_horizon = max(fresh.gc_horizon, max(map(begun_at, segments)) + 1)
        fresh.swept = min(fresh.swept, *map(begun_at, segments))

    stored.commit(raise_horizon)


def _named(manifest: Manifest) -> set[str]:
    return manifest.needed_ids | set(manifest.retired)


def _with_rows(stored: StoredCollection, start: str, stop: str) -> Iterator[str]:
    """The segments that have rows among these keys. It leaps over the thousands of rows of a paged one."""
    while keys := list(itertools.islice(stored.store.keys(start, stop), _KEYS_A_LOOK)):
        yield from dict.fromkeys(key.split("/")[-2] for key in keys)
        if len(keys) < _KEYS_A_LOOK:
            return
        start = prefixed(keys[-1].rpartition("/")[0] + "/")[1]


def _delete(stored: StoredCollection, keys: Iterator[str]) -> None:
    while some := list(itertools.islice(keys, _KEYS_A_DELETE)):
        stored.store.delete(some)


def _delete_retired(stored: StoredCollection, chunks: dict[str, int], tabled: set[str]) -> None:
    if not chunks:
        return
    # Rows first: a crash in between leaves a list of rows to delete again, not rows that nothing names.
    _delete(stored, (rows.chunk_key(stored.uid, segment, n) for segment, count in chunks.items() for n in range(count)))
    for segment in chunks.keys() & tabled:
        _delete(stored, stored.store.keys(*prefixed(rows.table_prefix(stored.uid, segment))))

    def forget(fresh: Manifest) -> None:
        fresh.tables = {segment: bands for segment, bands in fresh.tables.items() if segment not in chunks}
        fresh.retired = {segment: entry for segment, entry in fresh.retired.items() if segment not in chunks}

    stored.commit(forget)


def _delete_abandoned(stored: StoredCollection, manifest: Manifest) -> None:
    """Below the GC horizon, a segment that this manifest does not name can never be published."""
    named = _named(manifest)
    for salt in rows.SALTS:
        prefix = rows.segments_prefix(stored.uid, salt)
        start, stop = (f"{prefix}{sequence:012x}" for sequence in (manifest.swept, manifest.gc_horizon))
        for segment in (segment for segment in _with_rows(stored, start, stop) if segment not in named):
            _delete(stored, stored.store.keys(*prefixed(f"{prefix}{segment}/")))

    def advance(fresh: Manifest) -> None:
        fresh.swept = max(fresh.swept, manifest.gc_horizon)

    stored.commit(advance)
