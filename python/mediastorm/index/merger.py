"""Upkeep beside the stream: train codebooks, merge runs and drop what is dead. It holds no unstored data."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mediastorm.index.liveness import Liveness
from mediastorm.index.manifest import Manifest, RunInfo
from mediastorm.index.runs import RunReader, write_run
from mediastorm.index.stored import StoredCollection
from mediastorm.methods import cdvc, training
from mediastorm.methods.records import Records, column, concat, concat_tables, take
from mediastorm.methods.stamps import among, expire, matching, winners

MAX_MERGE_BYTES = 48 * 2**20  # bounds the merger's memory

# (runs below this many bytes, how many of them in one shard make a merge). Searchers repack what they mirror, so a
# big run costs little more than its line in the manifest, and rewriting it is put off.
_TIERS = ((256 * 2**10, 12), (2 * 2**20, 16), (16 * 2**20, 32))
_FIRST_TRAINING_ROWS = 2048
_RETRAINING_GROWTH = 3
_DEAD_SHARE = 0.25
_EXACT_CENSUS_RECORDS = 32_768


class Merger:
    """One is enough for a collection, and several do no harm."""

    def __init__(self, stored: StoredCollection) -> None:
        self._stored = stored
        self._census, self._census_is_exact = Liveness(), True

    def due(self) -> bool:
        return self._stored.consistently(self._next_task) is not None

    def step(self) -> bool:
        """Do the most pressing task. False if none is due."""

        def work(manifest: Manifest) -> bool:
            task = self._next_task(manifest)
            if task:
                task()
            return task is not None

        return self._stored.consistently(work)

    def settle(self) -> None:
        while self.step():
            pass

    def _next_task(self, manifest: Manifest) -> Callable[[], None] | None:
        if self._training_is_due(manifest):
            return partial(self._train, manifest)
        if runs := _crowded_tier(manifest.runs):
            return partial(self._merge, manifest, runs, [])
        if runs := self._wasteful_runs(manifest):
            return partial(self._merge, manifest, runs, [run for run in manifest.runs if run not in runs])
        return None

    def _training_is_due(self, manifest: Manifest) -> bool:
        if self._stored.spec.key == "dvc":
            return not manifest.codebook and manifest.rows >= training.DVC_SAMPLE
        # Counting writes, not size, also follows a collection whose content turns over.
        grown = manifest.rows_since_training >= _RETRAINING_GROWTH * manifest.trained_rows
        return grown and manifest.rows >= _FIRST_TRAINING_ROWS

    def _train(self, manifest: Manifest) -> None:
        stored = self._stored
        sample = _earliest(stored, manifest) if stored.spec.key == "dvc" else _even_sample(stored, manifest)
        codebook = training.train(secrets.token_hex(6), stored.spec, sample, manifest.rows)
        stored.put_codebook(codebook)

        def adopt(fresh: Manifest) -> None:
            if fresh.codebook == manifest.codebook:
                fresh.codebook, fresh.trained_rows = codebook.id, manifest.rows
                fresh.rows_since_training -= manifest.rows_since_training

        stored.commit(adopt)

    def _wasteful_runs(self, manifest: Manifest) -> list[RunInfo]:
        """Runs with many replaced or expired records. A big collection is judged by the runs' sketches."""
        exact = sum(run.records for run in manifest.runs) <= _EXACT_CENSUS_RECORDS
        if exact != self._census_is_exact:
            self._census, self._census_is_exact = Liveness(), exact
        census, cutoff = self._census, self._stored.expiry_cutoff()
        tables = {}
        for run in manifest.runs:
            if run.id in census.tables:
                tables[run.id] = census.tables[run.id]
            elif exact or run.ends[0]:
                reader = RunReader(self._stored, run)
                tables[run.id] = reader.table() if exact else reader.sketch()
        census.update(tables)

        def is_wasteful(run: RunInfo) -> bool:
            table = tables[run.id]
            needed = census.live(run.id, cutoff) | (census.wins[run.id] & column(table, "deleted"))
            weights = column(table, "count") + 0.25  # a record's own columns take some room too
            return weights[~needed].sum() > _DEAD_SHARE * weights.sum()

        wasteful = [run for run in manifest.runs if run.id in tables and is_wasteful(run)]
        return _fitting([run for run in wasteful if run.lane == wasteful[0].lane])

    def _merge(self, manifest: Manifest, runs: list[RunInfo], others: list[RunInfo]) -> None:
        """Replace `runs` by one run, without the records that they or `others` have replaced."""
        stored, codebook = self._stored, self._stored.codebook(manifest.codebook)
        records = concat([RunReader(stored, run).records() for run in runs])
        records, witnesses = _without_outranked(stored, records, runs, others)
        if (cutoff := stored.expiry_cutoff()) is not None:
            records = expire(records, cutoff)
        merged = []
        if len(records):
            run = cdvc.multi_sort(codebook, records, cdvc.sort_keys(codebook, records.vectors))
            merged.append(write_run(stored, run, runs[0].lane, codebook.id, manifest.sequence))

        def replace(fresh: Manifest) -> None:
            listed = {run.id for run in fresh.runs}
            if manifest.sequence < fresh.floor or not listed.issuperset(run.id for run in runs + witnesses):
                gone = merged
            else:
                gone = runs
                place = fresh.runs.index(runs[0])
                fresh.runs[place:place] = merged
            for run in gone:
                fresh.retire(run, stored.clock())

        stored.commit(replace)


def _fitting(runs: Sequence[RunInfo]) -> list[RunInfo]:
    sizes = np.cumsum([run.size for run in runs])
    return list(runs[: max(1, int((sizes <= MAX_MERGE_BYTES).sum()))])


def _crowded_tier(runs: Sequence[RunInfo]) -> list[RunInfo]:
    tiers = defaultdict(list)
    for run in runs:
        if tier := next((tier for tier in _TIERS if run.size < tier[0]), None):
            tiers[tier, run.lane].append(run)
    return next((_fitting(held) for ((_, most), _), held in sorted(tiers.items()) if len(held) >= most), [])


def _without_outranked(
    stored: StoredCollection, records: Records, runs: list[RunInfo], others: list[RunInfo]
) -> tuple[Records, list[RunInfo]]:
    """Also returns the runs that hold an equal copy of a dropped record.

    Those must still be listed at the commit, or two merges could each drop their copy for the other's sake.
    """
    slots = range(min(run.slots[0] for run in runs), max(run.slots[1] for run in runs) + 1)
    others = [run for run in others if run.overlaps(slots)]
    if not others:
        return records, []
    kept, witnesses = winners(records.table), []
    hashes = column(records.table, "hash")
    for other in others:
        theirs = RunReader(stored, other).table()
        rivals = np.flatnonzero(kept & among(hashes, column(theirs, "hash")))
        if len(rivals):
            mine = take(records.table, rivals)
            theirs = take(theirs, matching(column(theirs, "hash"), np.unique(hashes[rivals])))
            wins = winners(concat_tables([mine, theirs]))[: len(mine)]
            if (wins != winners(concat_tables([theirs, mine]))[len(theirs) :]).any():
                witnesses.append(other)
            kept[rivals] = wins
    return records.take(np.flatnonzero(kept)), witnesses


def _even_sample(stored: StoredCollection, manifest: Manifest) -> np.ndarray:
    share = training.sample_size(stored.spec, manifest.rows) / manifest.rows
    return np.concatenate([RunReader(stored, run).vectors(0, int(np.ceil(run.rows * share))) for run in manifest.runs])


def _earliest(stored: StoredCollection, manifest: Manifest) -> np.ndarray:
    """The first vectors that the collection was given."""
    parts: list[Records] = []
    for run in manifest.runs:
        if sum(len(part.vectors) for part in parts) >= training.DVC_SAMPLE and run.lane in {
            earlier.lane for earlier in manifest.runs[: len(parts)]
        }:
            break
        parts.append(RunReader(stored, run).records())
    records = concat(parts)
    order = np.lexsort([column(records.table, name) for name in ("row", "offset", "partition", "time", "epoch")])
    return records.take(order).vectors[: training.DVC_SAMPLE]
