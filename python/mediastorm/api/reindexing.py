"""`reindex`: fill a new collection from the originals of an old one, follow its writes, and take over its aliases.

Each copy keeps its record's stamp. That shows what is left to do, and lets every later write outrank it.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.api.handle import HomeLike
from mediastorm.errors import MediastormError, UsageError
from mediastorm.extract import streams
from mediastorm.extract.attachments import source_in
from mediastorm.extract.photos import feature_spec
from mediastorm.index import phases
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.compaction import Compactor
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.marks import copy_marks
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.sweep import held, sweep
from mediastorm.index.storage.views import MirroredSegment
from mediastorm.io.objects import Objects
from mediastorm.progress import Progress
from mediastorm.records.answers import Refusal
from mediastorm.records.arrays import from_numpy
from mediastorm.records.block import Records, column, concat_tables
from mediastorm.records.fingerprints import of_file
from mediastorm.records.parsing.images import ImageMessage
from mediastorm.records.stamps import RANK, among, with_columns
from mediastorm.runtime.registry import ingest_jobs

_RECORDS_A_STEP = 4096
_FEW = 1000  # after a pass that copies no more, the topics take over
_MOST_PASSES = 8
_SPARE_EPOCHS = 2**16  # for the embedded writes that are under way as the aliases move
_NO_ORIGINAL = "it was sent as bytes, or as a vector, so no original is known; add it to the new collection yourself"
_CHANGED = "its original has changed since it was indexed; add it again"


def reindex(
    home: HomeLike, name: str, new: str, features: str, allow_missing: bool, progress: Progress
) -> dict[str, Any]:
    old = home.catalog.open(name)
    copier = _Reindexer(home, old, target := _target(home, old, new, features), progress)
    for _ in range(_MOST_PASSES):
        manifest = old.manifest()  # all that it lists is in the pass
        if copier.copy() <= (0 if home.settings.embedded else _FEW):
            break
    if (missing := copier.missing()) and not allow_missing:
        raise MediastormError(
            f"{len(missing):,} records could not be reindexed, such as {missing[0].id}: {missing[0].reason}. The rest "
            f"are in {new}, and no alias has moved. Run this again once they are mended, or with --allow-missing"
        )
    spare = _SPARE_EPOCHS * home.settings.embedded
    target.commit(lambda fresh: setattr(fresh, "epoch", max(fresh.epoch, old.manifest().epoch + spare)))
    if not home.settings.embedded:
        _follow(home, old, manifest, target, progress)
    copy_marks(old, target)
    aliases = sorted(alias for alias, at in home.aliases().items() if at == name)
    for alias in aliases:
        home.alias(alias, new)
    if home.settings.embedded:
        copier.copy()
    count = home.collection(new).count()
    return {"name": name, "new": new, "count": count, "missing": copier.missing(), "aliases": aliases}


def _target(home: HomeLike, old: StoredCollection, new: str, features: str) -> StoredCollection:
    spec, manifest = old.spec, old.manifest()
    if not spec.features or any((one["mapping"] or {}).get("vector") for one in manifest.attached):
        raise UsageError(f"{old.name} is given its vectors, and has no originals; add the new ones to a new collection")
    kept = {name: getattr(spec, name) for name in ("thumbnails", "keypoints", "key", "versioned", "ttl")}
    wanted = feature_spec(features, **kept)
    if wanted.contents != spec.contents:
        raise UsageError(f"{old.name} holds {spec.contents}, and {features} is for {wanted.contents}; choose another")
    if (begun := home.catalog.find(new)) and home.catalog.origin(new) == old.uid and begun.spec == wanted:
        return begun

    def fill(target: StoredCollection) -> Manifest:
        copy_marks(old, target)
        return Manifest(epoch=manifest.epoch, blocklist=manifest.blocklist)

    return home.catalog.create(new, wanted, fill, origin=old.uid)


def _follow(
    home: HomeLike, old: StoredCollection, copied: Manifest, target: StoredCollection, progress: Progress
) -> None:
    """From now on it reads all the old one's topics, beginning where the copy ends."""
    from mediastorm.api.attaching import restart_ingest
    from mediastorm.api.watch import JobWatch
    from mediastorm.index.offsets.inputs import input_topics
    from mediastorm.index.offsets.topics import attach_topic, bind_topics
    from mediastorm.io.kafka.log import Log
    from mediastorm.io.kafka.translation import INHERITED

    searchable = copied.searchable(copied.topic_epoch)
    with Log(home.settings) as log:
        epoch = bind_topics(home.settings, target, log.topics)
        for read in input_topics(old, copied):
            firsts = {number: at + 1 for of, at in searchable.items() if (number := read.partition_of(of)) is not None}
            attach_topic(target, log, replace(read, mapping=read.mapping or {INHERITED: asdict(old.spec)}), firsts)
    restart_ingest(home, target, progress)
    jobs = [job.name for job in ingest_jobs(target.spec.of_photos)]
    JobWatch(home.settings, target, epoch, jobs, progress).until_caught_up()


class _Reindexer:
    def __init__(self, home: HomeLike, old: StoredCollection, target: StoredCollection, progress: Progress) -> None:
        self._settings, self._old, self._target, self._progress = home.settings, old, target, progress
        self._objects, self._compactor = Objects(home.settings), Compactor(target)
        self._mirrors = Mirror.of(old, home.settings, at_home=True), Mirror.of(target, home.settings, at_home=True)
        self._failed: dict[int, Refusal] = {}  # by signature
        self._still_wanted = np.empty(0, np.uint64)

    def missing(self) -> list[Refusal]:
        return [self._failed[one] for one in self._still_wanted.tolist() if one in self._failed]

    def copy(self) -> int:
        """One pass over all that the new collection lacks. Returns how many records that was."""
        (old, new), copied = self._mirrors, 0
        with held(self._old) as renew:
            with held(self._target):
                new.refresh()
                has = np.sort(
                    np.concatenate(
                        [np.empty(0, np.uint64), *(_signatures(one)[one.wins] for one in new.segments.values())]
                    )
                )
            old.refresh()
            failed, wanted, left = np.sort(np.array([*self._failed], np.uint64)), [np.empty(0, np.uint64)], []
            for segment in old.segments.values():
                own = _signatures(segment)
                lacks = (segment.live | (segment.wins & segment.fetched.column("deleted"))) & ~among(own, has)
                wanted.append(own[lacks])
                left.append((segment, np.flatnonzero(lacks & ~among(own, failed))))
            self._still_wanted, total = np.concatenate(wanted), sum(len(rows) for _, rows in left)
            for records in self._made(left):
                renew()
                for part in phases.with_vectors(self._target.spec, records) if len(records) else ():
                    phases.write_stamped(self._target, part)
                self._compactor.settle(finishing=False, written=0)
                self._progress("Reindexing", (copied := copied + len(records)) / total)
        self._compactor.settle(written=copied)
        sweep(self._target, grace=0 if self._settings.embedded else 10)
        return total

    def _made(self, left: list[tuple[MirroredSegment, np.ndarray]]) -> Iterator[Records]:
        """Tombstones and texts have no vectors yet."""
        spec, photos = self._target.spec, []
        for segment, rows in left:
            is_photo = ~segment.fetched.column("deleted")[rows] & spec.of_photos
            photos.append((segment, rows[is_photo]))
            for some in _steps(rows[~is_photo]):
                table = with_columns(segment.fetched.take(some), count=from_numpy(np.zeros(len(some), np.uint32)))
                yield Records(table, np.empty((0, spec.dim), spec.dtype))
        waiting: dict[str, tuple[pa.RecordBatch, int]] = {}
        listed = (
            one for segment, rows in photos for some in _steps(rows) for one in self._originals(segment, some, waiting)
        )
        for records, refusals, _ in streams.extracted(listed, spec, self._settings.parallelism, self._objects):
            for refusal in refusals:
                self._failed[waiting.pop(refusal.id or "")[1]] = refusal
            if ids := records.table.column("id").to_pylist():
                rows, signatures = zip(*map(waiting.pop, ids), strict=True)
                table, made = concat_tables(rows), records.table
                # Anybody who writes to a topic can name a file, but not know its checksum.
                same = of_file(column(table, "fingerprint")) == of_file(column(made, "fingerprint"))
                table = with_columns(table, count=made.column("count"), fingerprint=made.column("fingerprint"))
                self._failed |= {signatures[at]: Refusal(ids[at], _CHANGED, ids[at]) for at in np.flatnonzero(~same)}
                yield replace(records, table=table).take(np.flatnonzero(same))

    def _originals(
        self, segment: MirroredSegment, rows: np.ndarray, waiting: dict[str, tuple[pa.RecordBatch, int]]
    ) -> Iterator[streams.Listed]:
        table, attachments = segment.fetched.take(rows), segment.fetched.attachments(rows)
        signatures = _signature_of({name: column(table, name) for name in ("hash", *RANK)}).tolist()
        for at, id in enumerate(table.column("id").to_pylist()):
            waiting[id], path = (table.slice(at, 1), signatures[at]), source_in(id, attachments[at])[0]
            version = 0 if self._target.spec.versioned else None
            yield ImageMessage(id, path=path, version=version) if path else Refusal(id, _NO_ORIGINAL, id), None


def _steps(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _RECORDS_A_STEP] for start in range(0, len(rows), _RECORDS_A_STEP))


def _signatures(segment: MirroredSegment) -> np.ndarray:
    return _signature_of({name: segment.fetched.column(name) for name in ("hash", *RANK)})


def _signature_of(columns: dict[str, np.ndarray]) -> np.ndarray:
    """A number for each write of an id."""
    mixed = np.zeros(len(columns["hash"]), np.uint64)
    for values in columns.values():
        mixed = (mixed ^ (mixed >> np.uint64(29)) ^ values.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed
