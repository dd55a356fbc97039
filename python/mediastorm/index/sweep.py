"""The only code that deletes a live collection's rows: retired runs, and runs that a dead writer never published."""

import contextlib
from collections.abc import Callable, Iterator

from mediastorm.adapters.stores.base import prefixed
from mediastorm.errors import MediastormError
from mediastorm.index import rows
from mediastorm.index.manifest import Manifest
from mediastorm.index.stored import StoredCollection

ABANDONED_SECONDS = 600  # no write takes this long between its first row and its commit
_HOLD_SECONDS = 120


def sweep(stored: StoredCollection, grace: float) -> None:
    """`grace` is how many seconds a retired run stays for readers that are in the middle of it."""
    manifest, now = stored.manifest(), stored.clock()
    if now >= manifest.hold_until:
        due = {run: int(n) for run, (n, when) in manifest.retired.items() if now - when >= grace}
        _delete_retired(stored, due, set(manifest.tables))
    if now - manifest.mark[1] >= ABANDONED_SECONDS:

        def raise_floor(fresh: Manifest) -> None:
            if fresh.mark == manifest.mark:
                fresh.floor, fresh.mark = int(fresh.mark[0]), [fresh.sequence + 1, now]

        manifest = stored.commit(raise_floor)
    if manifest.swept < manifest.floor:
        _delete_abandoned(stored, manifest)


@contextlib.contextmanager
def held(stored: StoredCollection) -> Iterator[Callable[[], None]]:
    """Keep retired runs during a long read, which calls the given function often. A dead reader's hold lapses."""
    until = 0.0

    def extend(manifest: Manifest) -> None:
        manifest.hold_until = max(manifest.hold_until, until)

    def release(manifest: Manifest) -> None:
        if manifest.hold_until == until:
            manifest.hold_until = 0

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
            stored.commit(release)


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
    named = {run.id for run in manifest.runs} | set(manifest.retired)
    for salt in rows.SALTS:
        prefix = rows.runs_prefix(stored.uid, salt)
        keys = stored.store.keys(f"{prefix}{manifest.swept:012x}", f"{prefix}{manifest.floor:012x}")
        if abandoned := [key for key in keys if key.split("/")[-2] not in named]:
            stored.store.delete(abandoned)

    def advance(fresh: Manifest) -> None:
        fresh.swept = max(fresh.swept, manifest.floor)

    stored.commit(advance)
