"""Copies of images in a collection, and the groups of copies inside it. Nothing is changed or deleted.

With `where`, only the records that pass it count as copies.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from mediastorm.api.handle import CollectionLike, Opened
from mediastorm.duplicates.algorithm.grouping import whole_copies
from mediastorm.duplicates.algorithm.verdict import Copy, Verdict
from mediastorm.duplicates.stored_photos import Photo, check_has_thumbnails
from mediastorm.duplicates.verifier import Verifier
from mediastorm.errors import InputError, UsageError
from mediastorm.extract.photos import Photos
from mediastorm.index.storage.marks import read_marks
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.images.formats import read_image_file
from mediastorm.io.images.origins import origin_of, sight
from mediastorm.progress import Progress, no_progress
from mediastorm.records.block import take
from mediastorm.records.fingerprints import of_file
from mediastorm.records.origins import FileSighting, distinct_files
from mediastorm.records.parsing.fields import check_id

__all__ = ["Checked", "Copy", "Survey", "Verdict", "check", "groups", "survey", "verdicts"]

Image = bytes | os.PathLike[str] | str  # an image's bytes, the path of a photo or a folder, or an id in the collection

T = TypeVar("T")


class Checked(NamedTuple):
    verdict: Verdict
    thumbnail: bytes | None = None


class Survey(NamedTuple):
    groups: list[list[str]]  # the largest first
    verdicts: list[Verdict]  # of every photo, by id


def verdicts(
    collection: CollectionLike, images_or_ids: Image | Iterable[Image], where: str | None = None
) -> Iterator[Verdict]:
    """A verdict for each image, in order. Text is an id if the collection has it, and else a path if there is one."""
    return (checked.verdict for checked in check(collection, images_or_ids, where))


def check(
    collection: CollectionLike, images_or_ids: Image | Iterable[Image], where: str | None = None
) -> Iterator[Checked]:
    """Like `verdicts`, with each image's thumbnail."""
    check_has_thumbnails(collection.handle.current().stored)
    items = [images_or_ids] if isinstance(images_or_ids, bytes | str | os.PathLike) else images_or_ids
    return (checked for item in items for checked in _check_one(collection, item, where))


def groups(collection: CollectionLike, progress: Progress = no_progress, where: str | None = None) -> list[list[str]]:
    """The files that a chain of whole copies joins, by one id each, the largest group first."""
    return survey(collection, progress, where).groups


def survey(collection: CollectionLike, progress: Progress = no_progress, where: str | None = None) -> Survey:
    check_has_thumbnails(collection.handle.current().stored)
    fingerprints, found, links, searched = collection.handle.read_mirror(partial(_live, where)), [], [], set()
    for number, id in enumerate(sorted(fingerprints)):
        progress("Comparing", number / len(fingerprints))
        if checked := check_id_only(collection, id, where):  # else it was deleted meanwhile
            found.append(checked.verdict)
            links += [(id, copy) for copy in checked.verdict.duplicates]
            if checked.verdict.more and fingerprints[id] not in searched:
                searched.add(fingerprints[id])
                links += [(id, copy) for copy in _verified(collection, partial(_other_pictures, id, where))]
    marked = [pair for pair, is_marked in read_marks(collection.handle.current().stored).items() if is_marked]
    files = (_verified(collection, partial(_files, list(group))) for group in whole_copies(links, fingerprints, marked))
    several = [group for group in map(distinct_files, files) if len(group) > 1]
    return Survey(sorted(several, key=lambda group: (-len(group), group)), found)


def check_id_only(collection: CollectionLike, id: str, where: str | None = None) -> Checked | None:
    """None if the collection has no such id. Unlike `check`, it never takes the text for a path."""
    return _verified(collection, partial(_of_id, id, where))


def check_photo(collection: CollectionLike, photo: Photo, where: str | None = None) -> Checked:
    return Checked(_verified(collection, lambda verifier: verifier.verdict(photo, where)), photo.thumbnail)


def _check_one(collection: CollectionLike, item: Image, where: str | None) -> Iterator[Checked]:
    if isinstance(item, bytes):
        yield _of_image(collection, None, item, where)
    elif isinstance(item, str) and _is_id(item) and (checked := check_id_only(collection, item, where)):
        yield checked
    elif isinstance(item, str) and not os.path.lexists(item):
        yield Checked(Verdict.failed(item, f"{collection.name} has no such id, and there is no such file"))
    elif isinstance(item, str | os.PathLike):
        photos = Photos([item])
        yield from (Checked(Verdict.failed(refusal.source, refusal.reason)) for refusal in photos.refusals)
        yield from (_of_image(collection, photo.id, photo.path, where) for photo in photos.files)
    else:
        raise UsageError(f"cannot look for copies of a {type(item).__name__}; give an image's bytes, a path or an id")


def _is_id(text: str) -> bool:
    try:
        return bool(check_id(text))
    except InputError:
        return False


def _files(ids: list[str], verifier: Verifier) -> dict[str, FileSighting]:
    return {id: verifier.photos.file(id, place) for id, place in verifier.photos.places(ids).items()}


def _other_pictures(id: str, where: str | None, verifier: Verifier) -> list[Copy]:
    place = verifier.photos.places([id]).get(id)
    return verifier.other_pictures(verifier.photos.photo(id, place), where) if place else []


def _of_id(id: str, where: str | None, verifier: Verifier) -> Checked | None:
    if not (place := verifier.photos.places([id]).get(id)):
        return None
    photo = verifier.photos.photo(id, place)
    return Checked(verifier.verdict(photo, where), photo.thumbnail)


def _of_image(collection: CollectionLike, id: str | None, image: bytes | Path, where: str | None) -> Checked:
    try:
        content = image if isinstance(image, bytes) else read_image_file(image)
        features = collection.handle.current().extractor.extract(content, with_thumbnail=True, with_reference=True)
    except InputError as error:
        return Checked(Verdict.failed(id, error))
    file = FileSighting() if isinstance(image, bytes) else sight(str(image), origin_of(image, str(image)), len(content))
    return check_photo(collection, Photo.of(id, features, content)._replace(file=file), where)


def _verified(collection: CollectionLike, work: Callable[[Verifier], T]) -> T:
    """Do `work` on the collection as it is now. Searches take their turn between two calls."""

    def read(opened: Opened) -> T:
        def attempt(_: object) -> T:
            opened.searcher.refresh()
            return work(opened.verifier)

        return opened.stored.consistently(attempt)

    return collection.handle.read(read)


def _live(where: str | None, mirror: Mirror) -> dict[str, int]:
    """The fingerprint of each id."""
    wanted = mirror.filter(where)
    tables = (
        take(segment.table.select(["id", "fingerprint"]), np.flatnonzero(segment.allowed(wanted)))
        for segment in mirror.segments.values()
    )
    return {row["id"]: of_file(row["fingerprint"]) for table in tables for row in table.to_pylist()}
