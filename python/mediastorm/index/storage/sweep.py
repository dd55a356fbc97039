"""The only code that deletes a live collection's rows: retired runs, and runs that a dead writer never published."""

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
    """`grace` is how many seconds a retired run stays for readers that are in the middle of it."""
    manifest, now = stored.manifest(), stored.clock()
    since = manifest.held_since(now)
    due = {
        run: int(chunks)
        for run, (chunks, when, *sequence) in manifest.retired.items()  # older stores noted no sequence
        if max(now - when, 0) >= grace and max(sequence, default=0) < since
    }
    _delete_retired(stored, due, set(manifest.tables))
    if now - manifest.mark[1] >= ABANDONED_SECONDS:

        def raise_floor(fresh: Manifest) -> None:
            if fresh.mark == manifest.mark:
                fresh.floor, fresh.mark = max(fresh.floor, int(fresh.mark[0])), [fresh.sequence + 1, now]

        manifest = stored.commit(raise_floor)
    if manifest.swept < manifest.floor:
        _delete_abandoned(stored, manifest)


@contextlib.contextmanager
def held(stored: StoredCollection) -> Iterator[Callable[[], None]]:
    """Keep retired runs during a long read, which calls the given function often. A dead reader's hold lapses."""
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
    """The runs that have rows and that the manifest does not name: their writers are at work, or dead."""
    keys = (key for salt in rows.SALTS for key in stored.store.keys(*prefixed(rows.runs_prefix(stored.uid, salt))))
    found = {key.split("/")[-2] for key in keys}
    return found - _named(stored.manifest())


def abandon(stored: StoredCollection, runs: set[str]) -> None:
    """Have the next sweep delete these unpublished runs. A writer that is still at work on one is refused."""

    def raise_floor(fresh: Manifest) -> None:
        fresh.floor = max(fresh.floor, max(map(begun_at, runs)) + 1)
        fresh.swept = min(fresh.swept, *map(begun_at, runs))

    stored.commit(raise_floor)


def _named(manifest: Manifest) -> set[str]:
    return {run.id for run in manifest.runs} | set(manifest.retired)


def _delete_retired(stored: StoredCollection, chunks: dict[str, int], tabled: set[str]) -> None:
    if not chunks:
        return
    # Rows first: a crash in between leaves a list of rows to delete again, not rows that nothing names.
    stored.store.delete([rows.chunk_key(stored.uid, run, n) for run, count in chunks.items() for n in range(count)])
    for run in chunks.keys() & tabled:
        stored.store.delete(list(stored.store.keys(*prefixed(rows.table_prefix(stored.uid, run)))))

    def forget(fresh: Manifest) -> None:
        fresh.tables = {run: bands for run, bands in fresh.tables.items() if run not in chunks}
        fresh.retired = {run: entry for run, entry in fresh.retired.items() if run not in chunks}

    stored.commit(forget)


def _delete_abandoned(stored: StoredCollection, manifest: Manifest) -> None:
    """Below the floor, a run that this manifest does not name can never be published."""
    named = _named(manifest)
    for salt in rows.SALTS:
        prefix = rows.runs_prefix(stored.uid, salt)
        keys = stored.store.keys(f"{prefix}{manifest.swept:012x}", f"{prefix}{manifest.floor:012x}")
        if abandoned := [key for key in keys if key.split("/")[-2] not in named]:
            stored.store.delete(abandoned)

    def advance(fresh: Manifest) -> None:
        fresh.swept = max(fresh.swept, manifest.floor)

    stored.commit(advance)
