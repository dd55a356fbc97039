"""Duplicate verdicts: candidates from the index, each confirmed by aligning the two thumbnails."""

import contextlib
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import simplejpeg

from mediastorm.duplicates.algorithm.alignment import LEAST_SCORE, Comparison, PreparedThumbnail
from mediastorm.duplicates.algorithm.verdict import MOST_COPIES, Copy, Verdict
from mediastorm.duplicates.candidates import Candidates
from mediastorm.duplicates.thumbnails import SegmentThumbnails
from mediastorm.errors import InputError, UsageError
from mediastorm.extract.extraction import origin_in, thumbnail_in
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.fetched import FetchedSegment
from mediastorm.index.storage.lookup import located
from mediastorm.index.storage.views import FlatView, MirroredSegment
from mediastorm.io.images.origins import sight
from mediastorm.records.block import column
from mediastorm.records.origins import FileSighting
from mediastorm.records.where import Filter
from mediastorm.search.searcher import Searcher

_PATIENCE = (10, 6, 4)  # for each list of candidates: after so many in a row that are no copy, the rest is left
_CROWDS = 8
_REMEMBERED_THUMBNAILS = 2048  # 25 KB each
_REMEMBERED_SCORES = 4096
_LARGEST_THUMBNAIL = 512
_ROUNDING = 2  # grey levels

Place = tuple[MirroredSegment, int]  # of a record


class Photo(NamedTuple):
    id: str | None  # a photo is no copy of the record with its own id
    vectors: np.ndarray
    thumbnail: bytes | None
    fingerprint: int
    file: FileSighting = FileSighting()


def check_has_thumbnails(stored: StoredCollection) -> None:
    if not stored.spec.of_photos:
        advice = "`search --radius` finds records that are alike"
        raise UsageError(f"{stored.name} holds {stored.spec.contents}, not photos; {advice}")
    if not stored.spec.thumbnails:
        raise UsageError(
            f"{stored.name} keeps no thumbnails, and copies are confirmed by them; add the photos to one that does"
        )


class Verifier:
    """Answers as of its searcher's last refresh. Not for use by two threads at once."""

    def __init__(self, searcher: Searcher) -> None:
        check_has_thumbnails(searcher.mirror.stored)
        self._mirror, self._candidates = searcher.mirror, Candidates(searcher)
        self._thumbnails = WeakKeyDictionary[FetchedSegment, SegmentThumbnails]()
        self._rows = WeakKeyDictionary[object, tuple[np.ndarray, np.ndarray]]()
        self._fingerprints = WeakKeyDictionary[object, np.ndarray]()  # a segment's records in their order
        # The copies of photos that have more than a verdict lists. One more of those needs no search, which would
        # have to pass all the others.
        self._crowds: deque[list[str]] = deque(maxlen=_CROWDS)
        self._prepared = lru_cache(_REMEMBERED_THUMBNAILS)(lambda thumbnail: PreparedThumbnail(_grey(thumbnail)))
        self._comparison = lru_cache(1)(lambda thumbnail: Comparison(self._prepared(thumbnail)))
        self._score = lru_cache(_REMEMBERED_SCORES)(self._compare)

    def places(self, ids: Sequence[str]) -> dict[str, Place]:
        found = located(self._mirror, ids)
        return {
            id: (segment, record)
            for segment, records, names in found
            for record, id in zip(records.tolist(), names, strict=True)
        }

    def stored_photo(self, id: str, place: Place) -> Photo:
        segment, record = place
        if segment.fetched not in self._rows:
            order = np.argsort(segment.owners, kind="stable").astype(np.int32)
            self._rows[segment.fetched] = order, segment.owners[order]
        order, owners = self._rows[segment.fetched]
        start, stop = np.searchsorted(owners, np.array([record, record + 1], owners.dtype))
        vectors, fingerprint = (
            segment.fetched.vectors_at(order[start:stop].astype(np.int64)),
            segment.table["fingerprint"][record].as_py(),
        )
        return Photo(id, vectors, self._thumbnail(place), fingerprint, self.file_of(id, place))

    def file_of(self, id: str, place: Place) -> FileSighting:
        segment, record = place
        return sight(id, origin_in(self._attachment(place)), segment.table["fingerprint"][record].as_py() >> 32)

    def verdict(self, photo: Photo, where: str | None = None) -> Verdict:
        """Among the records that pass `where`.

        A fault of the store is raised. One of the image's own, or of a candidate's, is the verdict.
        """
        copies = self._identical(photo, self._mirror.filter(where))
        try:
            if not photo.thumbnail:
                raise InputError("it was added as a vector, so there is no picture to compare; add the image itself")
            if self._prepared(photo.thumbnail).is_blank:
                return Verdict.of(photo.id, copies.values()) if copies else Verdict(photo.id, "blank")
            if len(copies) <= MOST_COPIES:
                copies |= self._alike(photo, where)
        except InputError as error:
            if not copies:
                return Verdict.failed(photo.id, error)
        return Verdict.of(photo.id, copies.values())

    def _identical(self, photo: Photo, wanted: Filter | None) -> dict[str, Copy]:
        """Those with the same bytes, which no search can miss. The thumbnails rule out a clash of checksums."""
        copies: dict[str, Copy] = {}
        for segment in self._mirror.segments.values() if photo.fingerprint else ():
            if segment.fetched not in self._fingerprints:
                self._fingerprints[segment.fetched] = np.argsort(column(segment.table, "fingerprint"), kind="stable")
            order, edges = self._fingerprints[segment.fetched], [photo.fingerprint, photo.fingerprint + 1]
            records = order[slice(*np.searchsorted(column(segment.table, "fingerprint"), edges, sorter=order))]
            for record in records[segment.allowed(wanted)[records]] if len(records) else ():
                id, place = segment.table["id"][record].as_py(), (segment, int(record))
                if (
                    id != photo.id
                    and self._is_same_picture(photo, place)
                    and (copy := self._copy(photo, id, place, 1.0))
                ):
                    copies[id] = copy
                if len(copies) > MOST_COPIES:
                    return copies
        return copies

    def _alike(self, photo: Photo, where: str | None) -> dict[str, Copy]:
        crowds = [] if where else self._crowds
        places = self.places([id for crowd in crowds for id in crowd[:2]]) if crowds else {}
        for crowd in crowds:
            if self._confirmed(photo, [crowd[:2]], places, (1,)):
                copies = self._confirmed(photo, [crowd], self.places(crowd), (2,))
                if len(copies) > MOST_COPIES:
                    return copies
        if not len(photo.vectors):
            raise InputError("it has no features to find candidates with")
        lists = [[id for id in ids if id != photo.id] for ids in self._candidates.lists(photo.vectors, where)]
        places = self.places([id for ids in lists for id in ids])
        copies = self._confirmed(photo, lists, places, _PATIENCE)
        if len(copies) > MOST_COPIES:
            self._crowds.appendleft([*copies, *([photo.id] if photo.id else [])])
        if not copies and lists[0] and not self._thumbnail(places[lists[0][0]]):
            raise InputError(f"its nearest neighbour, {lists[0][0]}, was added as a vector and has no picture")
        return copies

    def _confirmed(
        self, photo: Photo, lists: list[list[str]], places: dict[str, Place], patience: Sequence[int]
    ) -> dict[str, Copy]:
        copies: dict[str, Copy] = {}
        for ids, most_misses in zip(lists, patience, strict=False):
            misses = 0
            for id in (id for id in ids if id != photo.id and id in places):
                other = self._thumbnail(places[id])
                if other and (score := self._score(photo.thumbnail, other)) >= LEAST_SCORE:
                    misses = 0
                    if copy := self._copy(photo, id, places[id], round(score, 3)):
                        copies[id] = copy
                else:
                    misses += 1
                if len(copies) > MOST_COPIES:
                    return copies
                if misses == most_misses:
                    break
        return copies

    def _copy(self, photo: Photo, id: str, place: Place, score: float) -> Copy | None:
        """None if it is the photo's own file, or the only one left of the two."""
        other = self.file_of(id, place)
        if photo.file.is_same_file(other) or (other.here and photo.file.is_missing_beside(other)):
            return None
        return Copy(id, score, other.is_missing_beside(photo.file))

    def _is_same_picture(self, photo: Photo, place: Place) -> bool:
        """Two JPEG libraries can make different thumbnails of one file."""
        own, other = photo.thumbnail, self._thumbnail(place)
        if own == other or not (own and other):
            return own == other
        with contextlib.suppress(InputError):
            first, second = _grey(own), _grey(other)
            return first.shape == second.shape and np.abs(first - second.astype(float)).mean() < _ROUNDING
        return False

    def _compare(self, thumbnail: bytes, other: bytes) -> float:
        return 1.0 if thumbnail == other else self._comparison(thumbnail).score(self._prepared(other))

    def _thumbnail(self, place: Place) -> bytes | None:
        return thumbnail_in(self._attachment(place))

    def _attachment(self, place: Place) -> bytes | None:
        segment, record = place
        if not isinstance(segment, FlatView):
            return segment.fetched.attachments(np.array([record]))[0]
        if segment.fetched not in self._thumbnails:
            self._thumbnails[segment.fetched] = SegmentThumbnails(self._mirror, segment)
        return self._thumbnails[segment.fetched].attachment(record)


def _grey(thumbnail: bytes) -> np.ndarray:
    try:
        if max(simplejpeg.decode_jpeg_header(thumbnail)[:2]) > _LARGEST_THUMBNAIL:
            raise ValueError("it is too large")
        return simplejpeg.decode_jpeg(thumbnail, "GRAY")[:, :, 0]
    except (ValueError, KeyError) as error:
        raise InputError(f"a stored thumbnail cannot be read ({error}); add its image again") from None
