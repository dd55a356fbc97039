"""What users tell the verdicts: which photos are blocked, and which pairs are no copies."""

import os
from collections.abc import Sequence
from pathlib import Path

from mediastorm.api.handle import CollectionLike
from mediastorm.duplicates.blocklist import open_blocklist
from mediastorm.duplicates.stored_photos import check_has_thumbnails
from mediastorm.errors import InputError, UsageError
from mediastorm.index.storage.lookup import located
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.marks import put_marks
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.selection import count_passing
from mediastorm.index.storage.sizes import count_with_keypoints
from mediastorm.io.images.formats import read_image_file
from mediastorm.records.block import column
from mediastorm.records.fingerprints import fingerprint, of_file
from mediastorm.records.where import parse_where


def set_blocklist(collection: CollectionLike, other: str | None, where: str | None) -> int:
    check_has_thumbnails(stored := collection.handle.current().stored)
    chosen, count = None, 0
    if other is not None or where is not None:
        # A filter may name a tag that no record has yet, as long as nothing is blocked.
        wanted, listed = None if where is None else parse_where(where), open_blocklist(stored, other)
        if listed.uid == stored.uid and not wanted:
            raise UsageError(f"all of {stored.name} would be blocked; give a filter, or another collection")
        (mirror := Mirror.of(listed, collection.handle.settings)).refresh()
        if listed.spec.features != stored.spec.features and (
            not listed.spec.keypoints or count_with_keypoints(mirror) < mirror.count()
        ):
            raise UsageError(
                f"{listed.name} has other features than {stored.name}, and photos without keypoints, whose copies "
                "would be missed; add those photos again to a collection that keeps keypoints"
            )
        chosen, count = {"collection": other, "where": where}, count_passing(mirror, wanted)

    def change(manifest: Manifest) -> None:
        manifest.blocklist, manifest.blocklist_changes = chosen, manifest.blocklist_changes + 1

    stored.commit(change)
    stored.outlast_leases()
    return count


def mark(collection: CollectionLike, photos: Sequence[object], undo: bool) -> None:
    """Text is an id if the collection or its blocklist has it, and else a path."""
    known = _fingerprints(collection, [one for one in photos if isinstance(one, str)])
    _put(collection, [known[one] if isinstance(one, str) and one in known else _of_image(one) for one in photos], undo)


def mark_ids(collection: CollectionLike, ids: Sequence[str], undo: bool) -> None:
    known = _fingerprints(collection, ids)
    if absent := [id for id in ids if id not in known]:
        raise UsageError(f"neither {collection.name} nor its blocklist has a photo with the id {absent[0]!r}")
    _put(collection, [known[id] for id in ids], undo)


def _put(collection: CollectionLike, fingerprints: Sequence[int], undo: bool) -> None:
    first, second = fingerprints
    if first == second:
        raise UsageError("those two have the same bytes, which always makes a copy; delete one instead")
    put_marks(collection.handle.current().stored, [((first, second), not undo)])


def _fingerprints(collection: CollectionLike, ids: Sequence[str]) -> dict[str, int]:
    def read(mirror: Mirror) -> dict[str, int]:
        found = located(mirror, ids)
        own = ((names, column(segment.fetched.take(rows), "fingerprint")) for segment, rows, names in found)
        return {id: int(of_file(one)) for names, all in own for id, one in zip(names, all, strict=True) if one}

    check_has_thumbnails(stored := collection.handle.current().stored)
    known, other = collection.handle.read_mirror(read), (stored.manifest().blocklist or {}).get("collection")
    if other and set(ids) - known.keys():
        (mirror := Mirror.of(open_blocklist(stored, other), collection.handle.settings)).refresh()
        return read(mirror) | known
    return known


def _of_image(image: object) -> int:
    if isinstance(image, bytes):
        return fingerprint(image)
    if not isinstance(image, str | os.PathLike):
        raise UsageError(f"cannot mark a {type(image).__name__}; give an image's bytes, a path or an id")
    try:
        return fingerprint(read_image_file(Path(image)))
    except InputError as error:
        raise UsageError(f"no photo has the id {os.fspath(image)!r}, and as a file {error}") from None
