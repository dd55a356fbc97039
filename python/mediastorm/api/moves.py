"""What adding photos again finds out about the records that are there: which files have moved, and which are gone."""

import contextlib
import functools
import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mediastorm.errors import InputError
from mediastorm.extract.attachments import origin_in
from mediastorm.index.storage.lookup import get_attachments, located
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.images.folders import PhotoFile
from mediastorm.io.images.formats import read_image_file
from mediastorm.io.images.origins import sight
from mediastorm.records.arrays import to_numpy
from mediastorm.records.block import column, take
from mediastorm.records.fingerprints import file_size, fingerprint, has_keypoints, of_file
from mediastorm.records.origins import FileSighting

if TYPE_CHECKING:
    from mediastorm.api.handle import CollectionLike
    from mediastorm.extract.photos import Photos
    from mediastorm.records.answers import AddReport


class _Indexed(NamedTuple):
    fingerprint: int
    tags: str | None
    has_keypoints: bool


class Moves:
    """Made before the write: it leaves in `photos` only those to write, with the tags that they keep."""

    def __init__(self, collection: "CollectionLike", photos: "Photos") -> None:
        self._collection, self._files = collection, {photo.id: photo for photo in photos.files}
        self._folders = tuple(folder.rstrip(os.sep) + os.sep for folder in photos.folders)
        self._fingerprint = functools.cache(_fingerprint)
        known = collection.handle.read_mirror(lambda mirror: _indexed(mirror, list(self._files)))
        unchanged = {id for id, record in known.items() if self._holds(self._files[id], record.fingerprint)}
        self._absent = collection.handle.read_mirror(self._find_absent)
        self._successors: dict[str, str] = {}
        photos.tags = {id: known[id].tags for id in unchanged}

        # A path that now holds another picture gives its tags away too, as when a series is numbered again.
        left = {id: record for id, (record, _) in self._absent.items()} | known
        waiting = defaultdict(list)
        for id in sorted(left.keys() - unchanged):
            waiting[left[id].fingerprint].append(id)
        sizes = set(map(file_size, waiting))
        similar = [photo for photo in photos.files if photo.size in sizes]
        for only_renamed in (True, False):  # among equal files, each takes its own tags
            for photo in similar:
                ids = waiting[self._fingerprint(photo.path)]
                if only_renamed and ids:
                    seen = sight(photo.id, None, photo.size)
                    ids = [id for id in ids if id in self._absent and seen.is_same_file(self._absent[id][1])]
                if ids and (only_renamed or photo.id not in photos.tags):
                    waiting[self._fingerprint(photo.path)].remove(old := ids[0])
                    photos.tags.setdefault(photo.id, left[old].tags)
                    self._successors[old] = photo.id
        if collection.spec.ttl is None:  # else adding a photo again is how it is kept
            wants_keypoints = collection.spec.keypoints
            done = {id for id in unchanged if known[id].has_keypoints or not wants_keypoints}
            photos.files = [photo for photo in photos.files if photo.id not in done]
            photos.skipped += len(done)

    def finish(self, report: "AddReport", prune: bool, wait: bool) -> None:
        """An old id is deleted only once the new one is searchable. Until then, each `add` finds the move again."""
        collection = self._collection
        gone = {id: record for id, (record, seen) in self._absent.items() if seen.gone}
        pairs = {old: new for old, new in self._successors.items() if old in gone}
        now = collection.handle.read_mirror(lambda mirror: _indexed(mirror, list(pairs.values()))) if pairs else {}
        moved = [old for old, new in pairs.items() if new in now and now[new][:2] == gone[old][:2]]
        lost = [id for id in self._absent if id.startswith(self._folders) and not (id in pairs and report.pending)]
        lost = sorted(set(lost) - set(moved))
        pruned = [id for id in lost if prune and id in gone]
        if moved or pruned:
            collection.delete(moved + pruned, wait=wait)
        report.moved, report.pruned, report.gone = len(moved), len(pruned), sorted(set(lost) - set(pruned))

    def _holds(self, photo: PhotoFile, fingerprint: int) -> bool:
        return photo.size == file_size(fingerprint) and self._fingerprint(photo.path) == fingerprint

    def _find_absent(self, mirror: Mirror) -> dict[str, tuple[_Indexed, FileSighting]]:
        """Records whose file is no longer at its path: those in the folders, and those with the size of one found."""
        sizes = np.array([photo.size for photo in self._files.values()], np.int64)
        records: dict[str, _Indexed] = {}
        for segment in mirror.segments.values():
            fingerprints = column(segment.table, "fingerprint")
            wanted = np.isin(file_size(fingerprints), sizes)
            for folder in self._folders:
                wanted |= to_numpy(pc.starts_with(segment.table.column("id"), folder))
            records |= _records(segment.table, np.flatnonzero(wanted & segment.live & (fingerprints != 0)))
        others = {id: record for id, record in records.items() if id not in self._files and os.path.isabs(id)}
        outside = {file_size(record.fingerprint) for id, record in others.items() if not id.startswith(self._folders)}
        found = {self._fingerprint(photo.path) for photo in self._files.values() if photo.size in outside}
        ids = [id for id, record in others.items() if id.startswith(self._folders) or record.fingerprint in found]
        absent = {}
        for id, attachment in get_attachments(mirror, [id for id in ids if not os.path.lexists(id)]).items():
            seen = sight(id, origin_in(attachment), 0)
            if seen.gone or (seen.absent and seen.origin is None):
                absent[id] = records[id], seen
        return absent


def _fingerprint(path: Path) -> int:
    with contextlib.suppress(InputError):  # the write refuses it
        return fingerprint(read_image_file(path))
    return -1


def _indexed(mirror: Mirror, ids: list[str]) -> dict[str, _Indexed]:
    return {
        id: record
        for segment, rows, _ in located(mirror, ids)
        for id, record in _records(segment.fetched.take(rows), np.arange(len(rows))).items()
    }


def _records(table: pa.RecordBatch, rows: np.ndarray) -> dict[str, _Indexed]:
    found = take(table.select(["id", "fingerprint", "tags"]), rows).to_pylist()
    return {
        row["id"]: _Indexed(of_file(row["fingerprint"]), row["tags"], has_keypoints(row["fingerprint"]))
        for row in found
    }
