"""Duplicate verdicts: candidates from the index, each confirmed by a second look at its thumbnail."""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import simplejpeg

from mediastorm.errors import InputError, UsageError
from mediastorm.index.candidates import Candidates
from mediastorm.index.lookup import located
from mediastorm.index.mirror import MirroredRun
from mediastorm.index.searcher import Searcher
from mediastorm.index.stored import StoredCollection
from mediastorm.index.thumbnails import RunThumbnails
from mediastorm.methods.copies.look import LEAST_SCORE, Comparison, Look
from mediastorm.methods.copies.verdict import MOST_COPIES, Copy, Verdict

_PATIENCE = (10, 6, 4)  # for each list of candidates: after so many in a row that are no copy, the rest is left
_CROWDS = 8
_REMEMBERED_LOOKS = 2048  # 25 KB each
_REMEMBERED_SCORES = 4096
_LARGEST_THUMBNAIL = 512

Place = tuple[MirroredRun, int]  # of a record


class Photo(NamedTuple):
    id: str | None  # a photo is no copy of the record with its own id
    vectors: np.ndarray
    thumbnail: bytes | None


def check_has_thumbnails(stored: StoredCollection) -> None:
    if not stored.spec.features:
        raise UsageError(f"{stored.name} holds vectors, not photos; `search --radius` finds vectors that are alike")
    if not stored.spec.thumbnails:
        raise UsageError(
            f"{stored.name} keeps no thumbnails, and copies are confirmed by them; add the photos to one that does"
        )


class Judge:
    """Answers as of its searcher's last refresh. Not for use by two threads at once."""

    def __init__(self, searcher: Searcher) -> None:
        check_has_thumbnails(searcher.mirror.stored)
        self._mirror, self._candidates = searcher.mirror, Candidates(searcher)
        self._thumbnails: dict[str, RunThumbnails] = {}
        self._rows: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        # The copies of photos that have more than a verdict lists. One more of those needs no search, which would
        # have to pass all the others.
        self._crowds: deque[list[str]] = deque(maxlen=_CROWDS)
        self._look = lru_cache(_REMEMBERED_LOOKS)(_look_at)
        self._comparison = lru_cache(1)(lambda thumbnail: Comparison(self._look(thumbnail)))
        self._score = lru_cache(_REMEMBERED_SCORES)(self._compare)

    def places(self, ids: Sequence[str]) -> dict[str, Place]:
        found = located(self._mirror, ids)
        return {
            id: (run, record)
            for run, records, names in found
            for record, id in zip(records.tolist(), names, strict=True)
        }

    def stored_photo(self, id: str, place: Place) -> Photo:
        run, record = place
        if run.info.id not in self._rows:
            self._rows = {held: rows for held, rows in self._rows.items() if held in self._mirror.runs}
            order = np.argsort(run.owners, kind="stable").astype(np.int32)
            self._rows[run.info.id] = order, run.owners[order]
        order, owners = self._rows[run.info.id]
        start, stop = np.searchsorted(owners, np.array([record, record + 1], owners.dtype))
        return Photo(id, run.vectors[order[start:stop]], self._thumbnail(place))

    def verdict(self, photo: Photo) -> Verdict:
        """A fault of the store is raised. One of the image's own, or of a candidate's, is the verdict."""
        try:
            if not photo.thumbnail:
                raise InputError("it was added as a vector, so there is no picture to compare; add the image itself")
            if self._look(photo.thumbnail).is_blank:
                return Verdict(photo.id, "blank")
            return Verdict.of(photo.id, [Copy(*found) for found in self._copies(photo, photo.thumbnail).items()])
        except InputError as error:
            return Verdict.failed(photo.id, error)

    def _copies(self, photo: Photo, thumbnail: bytes) -> dict[str, float]:
        places = self.places([id for crowd in self._crowds for id in crowd[:2]]) if self._crowds else {}
        for crowd in self._crowds:
            if self._confirmed(photo.id, thumbnail, [crowd[:2]], places, (1,)):
                copies = self._confirmed(photo.id, thumbnail, [crowd], self.places(crowd), (2,))
                if len(copies) > MOST_COPIES:
                    return copies
        if not len(photo.vectors):
            raise InputError("it has no features to find candidates with")
        lists = [[id for id in ids if id != photo.id] for ids in self._candidates.lists(photo.vectors)]
        places = self.places([id for ids in lists for id in ids])
        copies = self._confirmed(photo.id, thumbnail, lists, places, _PATIENCE)
        if len(copies) > MOST_COPIES:
            self._crowds.appendleft([*copies, *([photo.id] if photo.id else [])])
        if not copies and lists[0] and not self._thumbnail(places[lists[0][0]]):
            raise InputError(f"its nearest neighbour, {lists[0][0]}, was added as a vector and has no picture")
        return copies

    def _confirmed(
        self,
        own: str | None,
        thumbnail: bytes,
        lists: list[list[str]],
        places: dict[str, Place],
        patience: Sequence[int],
    ) -> dict[str, float]:
        copies: dict[str, float] = {}
        for ids, most_misses in zip(lists, patience, strict=False):
            misses = 0
            for id in (id for id in ids if id != own and id in places):
                other = self._thumbnail(places[id])
                if other and (score := self._score(thumbnail, other)) >= LEAST_SCORE:
                    copies[id], misses = round(score, 3), 0
                else:
                    misses += 1
                if len(copies) > MOST_COPIES:
                    return copies
                if misses == most_misses:
                    break
        return copies

    def _compare(self, thumbnail: bytes, other: bytes) -> float:
        return 1.0 if thumbnail == other else self._comparison(thumbnail).score(self._look(other))

    def _thumbnail(self, place: Place) -> bytes | None:
        run, record = place
        if run.info.id not in self._thumbnails:
            self._thumbnails = {id: held for id, held in self._thumbnails.items() if id in self._mirror.runs}
            self._thumbnails[run.info.id] = RunThumbnails(self._mirror, run)
        return self._thumbnails[run.info.id].get(record)


def _look_at(thumbnail: bytes) -> Look:
    try:
        if max(simplejpeg.decode_jpeg_header(thumbnail)[:2]) > _LARGEST_THUMBNAIL:
            raise ValueError("it is too large")
        return Look(simplejpeg.decode_jpeg(thumbnail, "GRAY")[:, :, 0])
    except (ValueError, KeyError) as error:
        raise InputError(f"a stored thumbnail cannot be read ({error}); add its image again") from None
