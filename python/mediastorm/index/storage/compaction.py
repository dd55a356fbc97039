"""Background upkeep: which task is due, and what happens when one fails. A crash here loses no data."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from mediastorm.errors import MediastormError, NoSuchCollectionError
from mediastorm.index.storage import paging_policy as policy
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.flat_compaction import FlatCompaction, crowded_tier
from mediastorm.index.storage.manifest import AnyInfo, Manifest, PagedInfo, SegmentInfo
from mediastorm.index.storage.paging import Pager
from mediastorm.index.storage.purge import PURGE_SECONDS, WAITING, Steps, purge_steps
from mediastorm.index.storage.retraining import retrain, training_is_due
from mediastorm.index.storage.sweep import sweep
from mediastorm.records.hashing import shard_slots

RETRY_SECONDS = 60  # how long what failed is set aside


class _CompactorTask(NamedTuple):
    subjects: list[str]  # what to set aside if it fails: the ids of its segments, or its name
    work: Callable[[Manifest], bool | None]  # False if there was nothing to do after all
    needs_all_paged: bool = False  # then it cannot go on without one that is damaged


class Compactor:
    """One is enough for a collection, and several do no harm.

    What fails is recorded in the manifest and set aside for a while, so that it stops nothing else.
    """

    def __init__(self, stored: StoredCollection, shard: int | None = 0, shards: int = 1, leads: bool = True) -> None:
        """It pages and merges the segments of one `shard`. If it `leads`, it does all other tasks."""
        self._stored, self._shard, self._shards, self._leads = stored, shard, shards, leads
        self._flat, self._pager = FlatCompaction(stored), Pager(stored, shards)
        self._purge: Steps | None = None
        self._tail_clock = policy.TailClock()
        self._spare_rows = math.inf  # for rewrites that only make searches faster

    def due(self) -> bool:
        """Whether a training or a compaction is due, in any of the shards."""

        def look(now: Manifest) -> bool:
            if training_is_due(self._stored, now):
                return True
            if policy.is_large(self._stored.spec, now):
                return any(any(self._paged_tasks(now, shard, finishing=True)) for shard in range(self._shards))
            return bool(crowded_tier(now.healthy(now.segments)) or self._flat.wasteful_segments(now)[0])

        return self._stored.consistently(look)

    def step(self, finishing: bool = False) -> bool:
        """Do the most pressing task. False if none is due. When `finishing`, no more writes are awaited."""
        manifest = self._stored.manifest()
        return any(self._attempt(task, manifest) for task in self._tasks(manifest, finishing))

    def settle(self, finishing: bool = True, written: float = math.inf) -> None:
        """For a writer that does this work itself. What can be put off, it does only in proportion to its rows."""
        self._spare_rows = 4 * written + (self._spare_rows if self._spare_rows < math.inf else 0)
        while self.step(finishing):
            pass

    def compact(self, grace: float) -> bool:
        """Delete the segments that were retired `grace` seconds ago, then do one `step`."""
        if self._leads and "sweep" not in (manifest := self._stored.manifest()).failures:
            self._attempt(_CompactorTask(["sweep"], lambda _: sweep(self._stored, grace)), manifest)
        return self.step()

    def _tasks(self, manifest: Manifest, finishing: bool) -> Iterator[_CompactorTask]:
        stored, failures = self._stored, manifest.failures
        now, is_large = stored.clock(), policy.is_large(stored.spec, manifest)
        if self._leads and training_is_due(stored, manifest) and "training" not in failures:
            yield _CompactorTask(["training"], partial(retrain, stored))
        if is_large and self._shard is not None:
            yield from self._paged_tasks(manifest, self._shard, finishing)
        if not self._leads:
            return
        # While paging fails, flat segments must still not pile up.
        if (not is_large or failures) and (segments := crowded_tier(manifest.healthy(manifest.segments))):
            yield self._compaction_of(segments)
        if not is_large and "rewrite" not in failures:
            yield _CompactorTask(["rewrite"], self._rewrite_waste)
        if abs(now - manifest.purged_at) < PURGE_SECONDS:
            self._purge = None
        elif "purge" not in failures:
            yield _CompactorTask(["purge"], self._purge_step)
        for subject in (subject for subject, (when, _) in failures.items() if abs(now - when) >= RETRY_SECONDS):
            yield _CompactorTask([subject], partial(self._retry, subject))

    def _paged_tasks(self, manifest: Manifest, shard: int, finishing: bool) -> Iterator[_CompactorTask]:
        """Merges come first. There are only so many, and a tail that waits is paged in larger pieces."""
        slots, now = shard_slots(shard, self._shards), self._stored.clock()
        tail = policy.owned(manifest.healthy(manifest.segments), slots)
        paged = policy.owned(manifest.healthy(manifest.paged), slots)
        if segments := policy.crowded_tier(paged):
            yield self._merge_of(segments)
        is_due = finishing or self._tail_clock.is_due(tail, now)
        if tail and is_due and (name := f"paging of shard {shard}") not in manifest.failures:
            yield _CompactorTask([name], partial(self._page, policy.fitting(tail)), needs_all_paged=True)
        if segments := policy.wasteful(self._stored, paged):
            yield self._merge_of(segments)
        segments = policy.outdated(paged, manifest.codebook, self._shards)
        if segments and _rows(segments) <= self._spare_rows:
            yield self._merge_of(segments, spends=True)

    def _attempt(self, task: _CompactorTask, manifest: Manifest) -> bool:
        try:
            return task.work(manifest) is not False
        except NoSuchCollectionError:
            raise
        except Exception as error:
            self._set_aside(task, manifest, error)
            return True

    def _set_aside(self, task: _CompactorTask, manifest: Manifest, error: Exception) -> None:
        known = isinstance(error, MediastormError)
        message, stored = str(error) if known else repr(error), self._stored
        # The error of a damaged row has its key, and so its segment, which alone is to blame.
        paged = [one.id for one in manifest.paged if one.id in message or (one.dead and one.dead.id in message)]
        blamed = paged + [segment.id for segment in manifest.segments if segment.id in message]
        subjects = blamed + task.subjects if not blamed or (paged and task.needs_all_paged) else blamed

        def record(fresh: Manifest) -> None:
            gone = manifest.needed_ids - fresh.needed_ids
            if not any(id in message for id in gone):  # swept while it was being read, which is no failure
                fresh.failures |= {one: (stored.clock(), message[:500]) for one in subjects if one not in gone}

        if stored.commit(record).failures.keys() & set(subjects):
            text = "compaction of %s failed in part, and will try again: %s"
            logging.getLogger(__name__).warning(text, stored.name, message, exc_info=None if known else error)

    def _retry(self, subject: str, manifest: Manifest) -> None:
        """A segment is rewritten alone, which shows whether it is sound. A task may simply come up again."""
        if flat := [segment for segment in manifest.segments if segment.id == subject]:
            self._flat.compact(manifest, flat)
        elif paged := [segment for segment in manifest.paged if segment.id == subject]:
            self._pager.merge(manifest, paged)
        else:
            self._stored.commit(lambda fresh: fresh.failures.pop(subject, None))

    def _purge_step(self, manifest: Manifest) -> bool:
        steps, self._purge = self._purge or purge_steps(self._stored, set(manifest.failures)), None
        if step := next(steps, None):
            self._purge = steps
        return not step or step[0] != WAITING

    def _rewrite_waste(self, manifest: Manifest) -> bool:
        segments, others = self._flat.wasteful_segments(manifest)
        return bool(segments) and self._attempt(self._compaction_of(segments, others), manifest)

    def _compaction_of(self, segments: list[SegmentInfo], others: list[SegmentInfo] | None = None) -> _CompactorTask:
        ids = [segment.id for segment in segments]
        return _CompactorTask(ids, partial(self._flat.compact, segments=segments, others=others))

    def _merge_of(self, segments: list[PagedInfo], spends: bool = False) -> _CompactorTask:
        def merge(manifest: Manifest) -> None:
            self._spare_rows -= spends * _rows(segments)
            self._pager.merge(manifest, segments)

        return _CompactorTask([segment.id for segment in segments], merge)

    def _page(self, segments: list[SegmentInfo], manifest: Manifest) -> None:
        self._tail_clock = policy.TailClock()
        self._pager.page(manifest, segments)


def _rows(segments: Sequence[AnyInfo]) -> int:
    return sum(segment.rows for segment in segments)
