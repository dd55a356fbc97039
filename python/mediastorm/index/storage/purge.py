"""Remove from the store all that was deleted, replaced or expired when the purge began, while writers go on."""

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from mediastorm.errors import DamagedError
from mediastorm.index.storage import paging_policy as policy
from mediastorm.index.storage import pivot_sets as pivots
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.garbage import Garbage
from mediastorm.index.storage.manifest import Info, Manifest
from mediastorm.index.storage.paging import Pager
from mediastorm.index.storage.pivot_table import fill_table, remove_strays
from mediastorm.index.storage.refusals import erase_reasons, expire_refusals
from mediastorm.index.storage.segments import SegmentReader, replace_segments
from mediastorm.index.storage.sweep import abandon, held, sweep, unpublished
from mediastorm.io.stores.base import prefixed
from mediastorm.progress import Progress

PURGE_SECONDS = 24 * 3600  # the compactor purges this often
WAITING = "Waiting for a backup, an export or a write to end"

_SORTING_SECONDS = 0.25  # from a writer's read of small segments to the first row of its own
_PUBLISHING_SECONDS = 10  # a writer that is slower than this has to repeat its write
_POLL_SECONDS = 0.1

Steps = Iterator[tuple[str, float | None]]  # what is going on, and the share of it that is done


@dataclass(frozen=True)
class PurgeReport:
    stored_bytes: int
    freed_bytes: int  # less what was written meanwhile


def purge(stored: StoredCollection, report: Progress) -> PurgeReport:
    """On request. It also takes what otherwise waits longer: the rows of dead writers, and the reasons of refusals."""
    before = stored.manifest().size
    erase_reasons(stored)
    for stage, done in purge_steps(stored, (), lambda: _outwait_writers(stored, report)):
        report(stage, done)
        if stage == WAITING:
            time.sleep(_POLL_SECONDS)
    after = stored.manifest().size
    return PurgeReport(after, max(before - after, 0))


def purge_steps(
    stored: StoredCollection, skipped: Collection[str], outwait_writers: Callable[[], None] = lambda: None
) -> Steps:
    """Yields between pieces of work, so that compaction can go on in between. The `skipped` segments are not read."""
    begun, had_tables = stored.clock(), bool(stored.manifest().tables)
    pivot_sets = set(stored.store.keys(*prefixed(rows.pivots_key(stored.uid, ""))))

    def readable(segments: Sequence[Info]) -> list[Info]:
        return [segment for segment in segments if segment.id not in skipped]

    def is_paged() -> bool:
        return policy.is_large(stored.spec, stored.manifest())

    def find_garbage(manifest: Manifest) -> Garbage:
        return Garbage(stored, readable(manifest.segments), renew, readable(manifest.segments) == manifest.listed)

    yield "Looking for deleted, replaced and expired records", None
    if not is_paged():
        with held(stored) as renew:
            garbage = stored.consistently(find_garbage)
        yield from itertools.takewhile(
            lambda _: not is_paged(), _rewrite(stored, garbage, set(skipped), outwait_writers)
        )
    if is_paged():
        yield from _rewrite_paged(stored, skipped, outwait_writers)
    stored.consistently(lambda manifest: pivots.drop_dead(stored, manifest.pivots, readable(manifest.listed)))
    expire_refusals(stored)

    sequence = stored.manifest().sequence
    while (manifest := stored.manifest()).held_since(stored.clock()) < sequence:
        yield WAITING, None
    sweep(stored, grace=0)  # a reader that is in the middle of a retired segment starts over
    if pivot_sets:
        stored.store.delete(list(pivot_sets - {rows.pivots_key(stored.uid, manifest.pivots)}))
        remove_strays(stored)
    yield "Erasing freed space", None
    stored.store.erase()
    for _ in manifest.listed if had_tables and not skipped else ():
        if not fill_table(stored):
            break
        yield "Computing distances to the pivots", None

    def finish(fresh: Manifest) -> None:
        fresh.purged_at = begun

    stored.commit(finish)


def _rewrite(stored: StoredCollection, garbage: Garbage, clean: set[str], outwait_writers: Callable[[], None]) -> Steps:
    """Garbage that a compaction or a writer carries into a new segment is followed there."""
    found = True
    while found:  # segments made from clean ones are clean, so a steady stream of them does not keep this going
        outwait_writers()
        found, waiting = False, [segment for segment in stored.manifest().segments if segment.id not in clean]
        # The smallest first: they are the ones that writers soon replace.
        for number, segment in enumerate(sorted(waiting, key=lambda segment: segment.size), 1):
            reader, manifest = SegmentReader(stored, segment), stored.manifest()
            try:
                if garbage.is_in(reader.table()):
                    found = True
                    clean |= replace_segments(stored, manifest, [segment], garbage.removed_from(reader.records()))
                else:
                    clean.add(segment.id)
            except DamagedError:
                if segment in stored.manifest().segments:
                    raise
                found = True
            yield "Rewriting", number / len(waiting)


def _rewrite_paged(stored: StoredCollection, skipped: Collection[str], outwait_writers: Callable[[], None]) -> Steps:
    """Once the flat segments are paged, the bitmaps mark all garbage, and any merge that begins later leaves it out."""
    pager = Pager(stored)

    def page_some(manifest: Manifest) -> bool:
        if old := [one for one in manifest.segments if one.begun <= since and one.id not in skipped]:
            pager.page(manifest, policy.fitting([one for one in old if one.shard == old[0].shard]))
        return bool(old)

    def rewrite_one(manifest: Manifest) -> int:
        old = (one for one in manifest.paged if one.begun < since and one.id not in skipped)
        if dirty := [one for one in old if policy.has_garbage(stored, one)]:
            pager.merge(manifest, dirty[:1])
        return len(dirty)

    outwait_writers()
    since = stored.manifest().sequence
    while stored.consistently(page_some):
        yield "Rewriting", None
    since, most = stored.commit(lambda _: None).sequence, 0
    while left := stored.consistently(rewrite_one):
        most = max(most, left)
        yield "Rewriting", 1 - (left - 1) / most
    outwait_writers()


def _outwait_writers(stored: StoredCollection, report: Progress) -> None:
    """A segment on its way to the manifest can hold garbage from the small segments that it absorbed."""
    stored.commit(lambda _: None)  # puts later writes beyond the GC horizon that `abandon` may raise
    time.sleep(_SORTING_SECONDS)
    segments, deadline = unpublished(stored), time.monotonic() + _PUBLISHING_SECONDS
    while segments and time.monotonic() < deadline:
        report(WAITING, None)
        time.sleep(_POLL_SECONDS)
        segments &= unpublished(stored)
    if segments:
        abandon(stored, segments)
