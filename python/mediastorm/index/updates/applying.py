"""Apply the updates whose turn has come: read each record, change it, and store it again.

The copy keeps the record's stamp but for a higher row. It so outranks the record, and nothing that the record did not.
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import orjson

from mediastorm.errors import DamagedError, InputError, UsageError
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.lookup import located, read_whole
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.refusals import Refused, message_place, put_refusals
from mediastorm.index.storage.segments import sort_and_write
from mediastorm.index.storage.sweep import held
from mediastorm.index.updates.waiting import read_updates, retire_applied
from mediastorm.records.answers import Refusal
from mediastorm.records.arrays import from_numpy, from_utf8
from mediastorm.records.block import Records, column, concat
from mediastorm.records.parsing.fields import check_tags
from mediastorm.records.stamps import as_tombstones, with_columns
from mediastorm.records.tag_columns import ID
from mediastorm.records.updates import POSITION, Position, Update, patched
from mediastorm.records.watermarks import WHOLE
from mediastorm.records.where import parse_where

_MIRROR_BYTES = 256 * 2**20
_STEP_BYTES = 32 * 2**20
_ROUND_BYTES = 8 * 2**20  # of updates, as JSON
_NO_RECORD = "there is no record with this id to update; add it first, or check the id"

Fault = tuple[Update, str | None, str]  # with the id that it concerns, and the reason
Precedes = Callable[[Position, Update], bool]


class _OvertakenError(Exception):
    """Another process has applied updates meanwhile, or the sweep has taken what this one read or wrote."""


def next_turn(manifest: Manifest) -> list[int]:
    """The epoch and the time up to which the updates that wait make one round."""
    waiting = sorted(manifest.updates, key=lambda one: one.latest)
    sizes = itertools.accumulate(one.blob.size for one in waiting)
    return waiting[min(len(waiting) - 1, sum(size < _ROUND_BYTES for size in sizes))].latest


class Updater:
    """For one thread. `place` names the message of an update.

    `precedes` says whether a write came before an update, although its stamp is the later one.
    """

    def __init__(
        self,
        stored: StoredCollection,
        place: Callable[[Update], str] = lambda _: "an update",
        precedes: Precedes = lambda *_: False,
    ) -> None:
        self._stored, self._place, self._precedes = stored, place, precedes
        self._mirror = Mirror(stored, Memory(_MIRROR_BYTES))
        self._refusals: list[Refusal] = []
        self._commits = 0

    def apply_all(self) -> None:
        """On the embedded store, where every write publishes its records before its updates."""
        while (manifest := self._stored.manifest()).updates:
            self.apply(next_turn(manifest))
            if self._stored.manifest().update_commits == manifest.update_commits:
                return  # the rest belong to a write that is not over

    def apply(self, turn: list[int]) -> list[Refusal]:
        """Those up to this epoch and time. All writes up to it must be published. Returns what it refused."""
        self._refusals = []
        while True:
            with contextlib.suppress(_OvertakenError):
                self._stored.consistently(lambda manifest: self._apply(manifest, turn))
                return self._refusals

    def _apply(self, manifest: Manifest, turn: list[int]) -> None:
        def is_due(update: Update) -> bool:
            epoch, time, _, offset, _ = update.position
            watermark = manifest.watermarks.get(update.stream) if epoch >= manifest.topic_epoch else None
            return [epoch, time] <= turn and (not watermark or offset <= watermark.through)

        listed, self._commits = [one for one in manifest.updates if one.earliest <= turn], manifest.update_commits
        updates = read_updates(self._stored, manifest, listed)
        if listed and not updates:
            self._commit(None, [], [])
        step = max(1, min(8192, _STEP_BYTES // self._record_bytes(manifest)))
        for has_ids, run in itertools.groupby(filter(is_due, updates), lambda one: _ids_of(one) is not None):
            while some := list(itertools.islice(run, step if has_ids else 1)):
                self._by_id(some) if has_ids else self._by_filter(some[0], step)

    def _record_bytes(self, manifest: Manifest) -> int:
        return 1 + manifest.size // max(1, sum(segment.records for segment in manifest.listed))

    def _by_id(self, updates: list[Update]) -> None:
        mirror, wanted = self._mirror, defaultdict(list)
        for update in updates:
            for id in _ids_of(update) or ():
                wanted[id].append(update)
        mirror.refresh(resolve=False)
        try:
            parts = [read_whole(mirror, segment, chosen) for segment, chosen, _ in located(mirror, [*wanted], True)]
        except DamagedError:
            if mirror.manifest.needed_ids <= self._stored.manifest().needed_ids:
                raise
            raise _OvertakenError from None
        records = concat(parts) if parts else None
        ids = records.table.column("id").to_pylist() if records else []
        missing = (one for id in wanted.keys() - set(ids) for one in wanted[id] if one.change.where is None)
        faults: list[Fault] = [(update, update.id, _NO_RECORD) for update in missing]
        changed = _changed(records, [wanted[id] for id in ids], faults, self._precedes) if records else None
        self._commit(changed, updates, faults)

    def _by_filter(self, update: Update, step: int) -> None:
        """In many commits. Done again after a crash, it finds the first records changed already."""
        faults: list[Fault] = []
        with held(self._stored) as renew:
            try:
                for records in self._passing(update, step):
                    renew()
                    self._commit(_changed(records, [[update]] * len(records), faults, self._precedes), [], [])
            except UsageError as error:
                faults.append((update, None, str(error)))
        self._commit(None, [update], faults)

    def _passing(self, update: Update, step: int) -> Iterator[Records]:
        (mirror := self._mirror).refresh()
        where, parts = mirror.filter(update.change.where), list[Records]()
        no_vectors = np.empty((0, self._stored.spec.dim), self._stored.spec.dtype)
        for segment in mirror.segments.values():
            passing = np.flatnonzero(segment.allowed(where))
            for some in (passing[start : start + step] for start in range(0, len(passing), step)):
                if update.change.patch is None:
                    table = with_columns(segment.fetched.take(some), count=from_numpy(np.zeros(len(some), np.uint32)))
                    parts.append(Records(table, no_vectors))
                else:
                    parts.append(read_whole(mirror, segment, some))
                if sum(map(len, parts)) >= step:
                    yield concat(parts)
                    parts = []
        if parts:
            yield concat(parts)

    def _commit(self, records: Records | None, applied: Sequence[Update], faults: list[Fault]) -> None:
        stored, manifest, refused = self._stored, self._stored.manifest(), defaultdict(list)
        codebook = stored.codebook(manifest.codebook)
        written = sort_and_write(stored, records, codebook, WHOLE, manifest.sequence) if records else []
        for update, id, reason in faults:
            epoch, _, partition, offset, _ = update.position
            refused[message_place(epoch, partition, offset)].append(Refusal(self._place(update), reason, id))
        put_refusals(stored, itertools.starmap(Refused, refused.items()))
        overtaken = False

        def link(fresh: Manifest) -> None:
            nonlocal overtaken
            if overtaken := fresh.update_commits != self._commits or manifest.sequence < fresh.gc_horizon:
                for segment in written:
                    fresh.retire(segment, 0)
                return
            fresh.segments += written
            fresh.update_commits += 1
            fresh.count(len(applied) - len({tuple(update.position) for update, _, _ in faults}), len(faults))
            fresh.updated |= {update.stream: [*update.position[3:]] for update in applied}
            retire_applied(fresh, stored.clock())

        stored.commit(link)
        if overtaken:
            raise _OvertakenError
        self._commits += 1
        self._refusals += itertools.chain.from_iterable(refused.values())


def _ids_of(update: Update) -> list[str] | None:
    """None if only a look at all records can tell."""
    if update.change.where is None:
        return [update.id]
    test = parse_where(update.change.where).only_test
    return [*map(str, test.operands)] if test and (test.name, test.operator) == (ID, "=") else None


def _changed(records: Records, updates: list[list[Update]], faults: list[Fault], precedes: Precedes) -> Records:
    """The copies of those records that their updates change."""
    table, changed, deleted = records.table, np.zeros(len(records), bool), np.zeros(len(records), bool)
    versions, texts = column(table, "version").copy(), list[bytes | None]()
    for at, (row, own) in enumerate(zip(table.to_pylist(), updates, strict=True)):
        position, text = tuple(row[name] for name in POSITION), row["tags"] and row["tags"].encode()
        before = text, row["version"]
        for update in own:
            _, patch, version = update.change
            version = int(versions[at]) if version is None else version
            if deleted[at] or version < versions[at]:
                continue
            if version == versions[at] and update.position <= position and not precedes(position, update):
                continue
            try:
                text = None if patch is None else check_tags(patched(orjson.loads(text or "{}"), patch))
                versions[at], deleted[at] = version, patch is None
            except InputError as error:
                faults.append((update, row["id"], f"after the update, {error}"))
        changed[at] = deleted[at] or (text, versions[at]) != before
        texts.append(text)
    rows = from_numpy(column(table, "row") + np.uint32(1))
    table = with_columns(table, tags=from_utf8(texts), version=from_numpy(versions), row=rows)
    return as_tombstones(replace(records, table=table), deleted).take(np.flatnonzero(changed))
