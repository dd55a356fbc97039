"""The photos of a mirror, as verdicts need them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import simplejpeg

from mediastorm.duplicates.attachment_cache import SegmentAttachments
from mediastorm.errors import InputError, UsageError
from mediastorm.extract.attachments import origin_in, reference_in, thumbnail_in
from mediastorm.features.extractors import Features
from mediastorm.features.keypoints.reference import LONGEST_SIDE
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.fetched import FetchedSegment
from mediastorm.index.storage.lookup import located
from mediastorm.index.storage.mirror import Mirror
from mediastorm.index.storage.views import FlatView, MirroredSegment
from mediastorm.io.images.origins import sight
from mediastorm.records.fingerprints import file_size, fingerprint, of_file
from mediastorm.records.origins import FileSighting
from mediastorm.records.where import Filter

Place = tuple[MirroredSegment, int]  # of a record


class Photo(NamedTuple):
    id: str | None  # a photo is no copy of the record with its own id
    vectors: np.ndarray
    thumbnail: bytes | None
    picture: bytes | None  # the larger one of its reference
    fingerprint: int
    file: FileSighting = FileSighting()

    @classmethod
    def of(cls, id: str | None, features: Features, image: bytes) -> "Photo":
        picture = features.reference.picture if features.reference else None
        return cls(id, features.vectors, features.thumbnail, picture, fingerprint(image))


def check_has_thumbnails(stored: StoredCollection) -> None:
    if not stored.spec.of_photos:
        advice = "`search --radius` finds records that are alike"
        raise UsageError(f"{stored.name} holds {stored.spec.contents}, not photos; {advice}")
    if not stored.spec.thumbnails:
        raise UsageError(
            f"{stored.name} keeps no thumbnails, and copies are confirmed by them; add the photos to one that does"
        )


def record_keys(segment: MirroredSegment) -> np.ndarray:
    """A number for each id with its image, which compaction and updates keep."""
    hashes, fingerprints = (segment.fetched.column(name).astype(np.uint64) for name in ("hash", "fingerprint"))
    return hashes ^ fingerprints * np.uint64(0x9E3779B97F4A7C15)


def grey_of(jpeg: bytes) -> np.ndarray:
    try:
        if max(simplejpeg.decode_jpeg_header(jpeg)[:2]) > LONGEST_SIDE:
            raise ValueError("it is too large")
        return simplejpeg.decode_jpeg(jpeg, "GRAY")[:, :, 0]
    except (ValueError, KeyError) as error:
        raise InputError(f"a stored picture cannot be read ({error}); add its image again") from None


def id_at(place: Place) -> str:
    return place[0].table["id"][place[1]].as_py()


def fingerprint_at(place: Place) -> int:
    return place[0].table["fingerprint"][place[1]].as_py()


class StoredPhotos:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._attachments = WeakKeyDictionary[FetchedSegment, SegmentAttachments]()
        self._rows = WeakKeyDictionary[object, tuple[np.ndarray, np.ndarray]]()
        self._fingerprints = WeakKeyDictionary[object, tuple[np.ndarray, np.ndarray]]()

    def places(self, ids: Sequence[str]) -> dict[str, Place]:
        found = located(self._mirror, ids)
        return {
            id: (segment, record)
            for segment, records, names in found
            for record, id in zip(records.tolist(), names, strict=True)
        }

    def photo(self, id: str, place: Place) -> Photo:
        segment, record = place
        if segment.fetched not in self._rows:
            self._rows[segment.fetched] = _sorted(segment.owners)
        vectors, attachment = (
            segment.fetched.vectors_at(_equal(*self._rows[segment.fetched], record)),
            self.attachment(place),
        )
        picture = reference.picture if (reference := reference_in(attachment)) else None
        return Photo(
            id, vectors, thumbnail_in(attachment), picture, of_file(fingerprint_at(place)), self.file(id, place)
        )

    def file(self, id: str, place: Place) -> FileSighting:
        return sight(id, origin_in(self.attachment(place)), file_size(fingerprint_at(place)))

    def with_fingerprint(self, wanted: int, where: Filter | None) -> Iterator[Place]:
        for segment in self._mirror.segments.values() if wanted else ():
            if segment.fetched not in self._fingerprints:
                self._fingerprints[segment.fetched] = _sorted(of_file(segment.fetched.column("fingerprint")))
            if len(records := _equal(*self._fingerprints[segment.fetched], wanted)):
                yield from ((segment, record) for record in records[segment.allowed(where)[records]].tolist())

    def attachment(self, place: Place) -> bytes | None:
        segment, record = place
        if not isinstance(segment, FlatView):
            return segment.fetched.attachments(np.array([record]))[0]
        if segment.fetched not in self._attachments:
            self._attachments[segment.fetched] = SegmentAttachments(self._mirror, segment)
        return self._attachments[segment.fetched].attachment(record)


def _sorted(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(values, kind="stable").astype(np.int32)
    return order, values[order]


def _equal(order: np.ndarray, values: np.ndarray, wanted: int) -> np.ndarray:
    return order[slice(*values.searchsorted(np.array([wanted, wanted + 1], values.dtype)))].astype(np.int64)
