"""Background compaction: train codebooks, join segments and drop dead records. A crash here loses no data."""

import logging
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mediastorm.errors import MediastormError, NoSuchCollectionError
from mediastorm.index.ivf import training
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.garbage import younger
from mediastorm.index.storage.keyed import Keyed
from mediastorm.index.storage.liveness import Liveness
from mediastorm.index.storage.manifest import Manifest, SegmentInfo
from mediastorm.index.storage.purge import PURGE_SECONDS, WAITING, Steps, purge_steps
from mediastorm.index.storage.segments import SegmentReader, even_sample, replace_segments
from mediastorm.index.storage.sweep import sweep
from mediastorm.records.block import Records, column, concat, concat_tables, take
from mediastorm.records.stamps import among, matching, winners

RETRY_SECONDS = 60  # how long what failed is set aside
MAX_COMPACTION_BYTES = 48 * 2**20  # bounds the compactor's memory

# (segments below this many bytes, how many of them in one shard make a compaction). Searchers have their own layout, so
# a big segment costs little more than its line in the manifest, and rewriting it is put off.
_TIERS = ((256 * 2**10, 12), (16 * 2**20, 48))
_FIRST_TRAINING_ROWS = 2048
_RETRAINING_GROWTH = 3
_DEAD_SHARE = 0.25
_EXACT_CENSUS_RECORDS = 32_768


class _CompactorTask(NamedTuple):
    subjects: list[str]  # what to set aside if it fails: the ids of its segments, or its name
    work: Callable[[Manifest], bool | None]  # False if there was nothing to do after all


class Compactor:
    """One is enough for a collection, and several do no harm.

    What fails is recorded in the manifest and set aside for a while, so that it stops nothing else.
    """

    def __init__(self, stored: StoredCollection) -> None:
        self._stored = stored
        self._census, self._census_is_exact = Liveness(), True
        self._purge: Steps | None = None

    def due(self) -> bool:
        """Whether a training or a compaction is due."""
        return self._stored.consistently(
            lambda now: bool(
                self._training_is_due(now) or _crowded_tier(_healthy(now)) or self._wasteful_segments(now)[0]
            )
        )

    def step(self) -> bool:
        """Do the most pressing task. False if none is due."""
        manifest = self._stored.manifest()
        return any(self._attempt(task, manifest) for task in self._tasks(manifest))

    def settle(self) -> None:
        while self.step():
            pass

    def compact(self, grace: float) -> bool:
        """Delete the segments that were retired `grace` seconds ago, then do one `step`."""
        if "sweep" not in (manifest := self._stored.manifest()).failures:
            self._attempt(_CompactorTask(["sweep"], lambda _: sweep(self._stored, grace)), manifest)
        return self.step()

    def _tasks(self, manifest: Manifest) -> list[_CompactorTask]:
        now, failures = self._stored.clock(), manifest.failures
        tasks = []
        if self._training_is_due(manifest) and "training" not in failures:
            tasks.append(_CompactorTask(["training"], self._train))
        if segments := _crowded_tier(_healthy(manifest)):
            tasks.append(self._compaction_of(segments))
        if "rewrite" not in failures:
            tasks.append(_CompactorTask(["rewrite"], self._rewrite_waste))
        if abs(now - manifest.purged_at) < PURGE_SECONDS:
            self._purge = None
        elif "purge" not in failures:
            tasks.append(_CompactorTask(["purge"], self._purge_step))
        again = [subject for subject, (when, _) in failures.items() if abs(now - when) >= RETRY_SECONDS]
        return tasks + [_CompactorTask([subject], partial(self._retry, subject)) for subject in again]

    def _attempt(self, task: _CompactorTask, manifest: Manifest) -> bool:
        try:
            return task.work(manifest) is not False
        except NoSuchCollectionError:
            raise
        except Exception as error:
            self._set_aside(task.subjects, manifest, error)
            return True

    def _set_aside(self, subjects: list[str], manifest: Manifest, error: Exception) -> None:
        known = isinstance(error, MediastormError)
        message, stored = str(error) if known else repr(error), self._stored
        # The error of a damaged row has its key, and so its segment, which alone is to blame.
        subjects = [segment for segment in manifest.segment_ids if segment in message] or subjects

        def record(fresh: Manifest) -> None:
            # Swept while it was being read, which is no failure.
            gone = manifest.segment_ids - fresh.segment_ids
            fresh.failures |= {subject: (stored.clock(), message[:500]) for subject in subjects if subject not in gone}

        if stored.commit(record).failures.keys() & set(subjects):
            text = "compaction of %s failed in part, and will try again: %s"
            logging.getLogger(__name__).warning(text, stored.name, message, exc_info=None if known else error)

    def _retry(self, subject: str, manifest: Manifest) -> None:
        """A segment is rewritten alone, which shows whether it is sound. A task may simply come up again."""
        if segments := [segment for segment in manifest.segments if segment.id == subject]:
            self._compact(manifest, segments)
        else:
            self._stored.commit(lambda fresh: fresh.failures.pop(subject, None))

    def _purge_step(self, manifest: Manifest) -> bool:
        steps, self._purge = self._purge or purge_steps(self._stored, set(manifest.failures)), None
        if step := next(steps, None):
            self._purge = steps
        return not step or step[0] != WAITING

    def _training_is_due(self, manifest: Manifest) -> bool:
        rows = sum(segment.rows for segment in _healthy(manifest))
        if self._stored.spec.key == "dvc":
            return not manifest.codebook and rows >= training.DVC_SAMPLE
        # Counting writes, not size, also follows a collection whose content turns over.
        grown = manifest.rows_since_training >= _RETRAINING_GROWTH * manifest.trained_rows
        return grown and rows >= _FIRST_TRAINING_ROWS

    def _train(self, manifest: Manifest) -> None:
        stored = self._stored
        sample = (_earliest if stored.spec.key == "dvc" else _training_sample)(stored, _healthy(manifest))
        codebook = training.train(secrets.token_hex(6), stored.spec, sample, manifest.rows)
        stored.put_codebook(codebook)

        def adopt(fresh: Manifest) -> None:
            if fresh.codebook == manifest.codebook:
                fresh.codebook, fresh.trained_rows = codebook.id, manifest.rows
                fresh.rows_since_training -= manifest.rows_since_training

        stored.commit(adopt)

    def _rewrite_waste(self, manifest: Manifest) -> bool:
        segments, others = self._wasteful_segments(manifest)
        return bool(segments) and self._attempt(self._compaction_of(segments, others), manifest)

    def _compaction_of(self, segments: list[SegmentInfo], others: list[SegmentInfo] | None = None) -> _CompactorTask:
        ids = [segment.id for segment in segments]
        return _CompactorTask(ids, partial(self._compact, segments=segments, others=others))

    def _wasteful_segments(self, manifest: Manifest) -> tuple[list[SegmentInfo], list[SegmentInfo] | None]:
        """Segments with many dead records, and the `others` whose newer records may have replaced theirs.

        A big collection is judged by sketches.
        """
        segments, cutoff = _healthy(manifest), self._stored.expiry_cutoff()
        census, horizon = self._take_census(segments), self._horizon(manifest)
        young = None
        if horizon is not None and any((column(table, "time") < horizon).any() for table in census.tables.values()):
            young = np.sort(np.concatenate([younger(table, horizon) for table in census.tables.values()]))
        expired, wasteful = [], []
        for segment in (segment for segment in segments if segment.id in census.tables):
            table, kept = census.tables[segment.id], census.wins[segment.id]
            weights = column(table, "count") + 0.25  # a record's own columns take some room too
            if young is not None:
                kept = kept & among(column(table, "hash"), young)
            lapsed = kept & ~column(table, "deleted") & ~census.live(segment.id, cutoff)
            if weights[lapsed].sum() > _DEAD_SHARE * weights.sum():
                expired.append(segment)
            elif weights[lapsed | ~kept].sum() > _DEAD_SHARE * weights.sum():
                wasteful.append(segment)
        chosen = expired or wasteful
        chosen = _fitting([segment for segment in chosen if segment.shard == chosen[0].shard])
        # Expiry needs no look at the other segments, which would cost as much as the collection is big.
        return chosen, None if expired else [segment for segment in segments if segment not in chosen]

    def _take_census(self, segments: list[SegmentInfo]) -> Liveness:
        exact = sum(segment.records for segment in segments) <= _EXACT_CENSUS_RECORDS
        if exact != self._census_is_exact:
            self._census, self._census_is_exact = Liveness(), exact
        tables = {}
        for segment in segments:
            if segment.id in self._census.tables:
                tables[segment.id] = self._census.tables[segment.id]
            elif exact or segment.ends[0]:
                reader = SegmentReader(self._stored, segment)
                tables[segment.id] = reader.table() if exact else reader.sketch()
        self._census.update(tables)
        return self._census

    def _horizon(self, manifest: Manifest) -> int | None:
        """No tombstone ends while a segment is set aside, since it may be hiding a record in there."""
        return self._stored.tombstone_horizon() if len(_healthy(manifest)) == len(manifest.segments) else None

    def _compact(
        self, manifest: Manifest, segments: list[SegmentInfo], others: list[SegmentInfo] | None = None
    ) -> None:
        """Replace `segments` by one. Given all the `others`, leave out what they replaced, and old tombstones."""
        stored, witnesses = self._stored, list[SegmentInfo]()
        codebook = stored.codebook(manifest.codebook)
        keyed = Keyed.joined([Keyed.read(SegmentReader(stored, segment), codebook) for segment in segments])
        if others is not None:
            kept, witnesses = _without_dead(stored, keyed.records, segments, others, self._horizon(manifest))
            keyed = keyed.where(kept)
        keyed = keyed.expired(stored.expiry_cutoff())
        replace_segments(stored, manifest, segments, keyed.records, witnesses, keyed.keys)


def _healthy(manifest: Manifest) -> list[SegmentInfo]:
    return [segment for segment in manifest.segments if segment.id not in manifest.failures]


def _fitting(segments: Sequence[SegmentInfo]) -> list[SegmentInfo]:
    sizes = np.cumsum([segment.size for segment in segments])
    return list(segments[: max(1, int((sizes <= MAX_COMPACTION_BYTES).sum()))])


def _crowded_tier(segments: Sequence[SegmentInfo]) -> list[SegmentInfo]:
    tiers = defaultdict(list)
    for segment in segments:
        if tier := next((tier for tier in _TIERS if segment.size < tier[0]), None):
            tiers[tier, segment.shard].append(segment)
    return next((_fitting(held) for ((_, most), _), held in sorted(tiers.items()) if len(held) >= most), [])


def _without_dead(
    stored: StoredCollection,
    records: Records,
    segments: list[SegmentInfo],
    others: list[SegmentInfo],
    horizon: int | None,
) -> tuple[np.ndarray, list[SegmentInfo]]:
    """Which records to keep, and the segments that hold an equal copy of a dropped record.

    Those must still be listed at the commit, or two compactions could each drop their copy for the other's sake.
    """
    slots = range(min(segment.slots[0] for segment in segments), max(segment.slots[1] for segment in segments) + 1)
    others = [segment for segment in others if segment.overlaps(slots)]
    kept, witnesses = winners(records.table), []
    hashes = column(records.table, "hash")
    needed = np.ones(len(hashes), bool) if horizon is None else column(records.table, "time") >= horizon
    for other in others:
        theirs = SegmentReader(stored, other).table()
        rivals = np.flatnonzero(kept & among(hashes, column(theirs, "hash")))
        if len(rivals):
            mine = take(records.table, rivals)
            theirs = take(theirs, matching(column(theirs, "hash"), np.unique(hashes[rivals])))
            wins = winners(concat_tables([mine, theirs]))[: len(mine)]
            if (wins != winners(concat_tables([theirs, mine]))[len(theirs) :]).any():
                witnesses.append(other)
            kept[rivals] = wins
            if horizon is not None:
                needed[rivals] |= among(hashes[rivals], younger(theirs, horizon))
    return kept & needed, witnesses


def _training_sample(stored: StoredCollection, segments: list[SegmentInfo]) -> np.ndarray:
    rows = sum(segment.rows for segment in segments)
    return np.concatenate(even_sample(stored, segments, training.sample_size(stored.spec, rows) / rows))


def _earliest(stored: StoredCollection, segments: list[SegmentInfo]) -> np.ndarray:
    """The first vectors that the collection was given."""
    parts: list[Records] = []
    for segment in segments:
        if sum(len(part.vectors) for part in parts) >= training.DVC_SAMPLE and segment.shard in {
            earlier.shard for earlier in segments[: len(parts)]
        }:
            break
        parts.append(SegmentReader(stored, segment).records())
    records = concat(parts)
    order = np.lexsort([column(records.table, name) for name in ("row", "offset", "partition", "time", "epoch")])
    return records.take(order).vectors[: training.DVC_SAMPLE]
