"""The copies of a photo in one collection: candidates from its indexes, each confirmed by laying one over the other."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mediastorm.duplicates.algorithm.alignment import Miniature, likely_poses
from mediastorm.duplicates.algorithm.judgement import Match, is_blank, judge
from mediastorm.duplicates.algorithm.overlay import Overlay
from mediastorm.duplicates.algorithm.point_lists import Vote, votes
from mediastorm.duplicates.algorithm.poses import QueryPoints, pose_near
from mediastorm.duplicates.algorithm.verdict import Copy
from mediastorm.duplicates.candidates import Candidates
from mediastorm.duplicates.point_index import PointIndex
from mediastorm.duplicates.stored_photos import (
    Photo,
    Place,
    StoredPhotos,
    check_has_thumbnails,
    fingerprint_at,
    grey_of,
    id_at,
)
from mediastorm.errors import InputError
from mediastorm.extract.attachments import reference_in, thumbnail_in
from mediastorm.records.fingerprints import has_keypoints, of_file
from mediastorm.records.where import Filter
from mediastorm.search.searcher import Searcher

_PATIENCE = (10, 6, 4)  # for each list of nearest neighbours: after so many in a row that are no copy, the rest is left
_VOTE_PATIENCE, _MOST_VOTES = 14, 300
_JUDGEMENT = 4  # takes as much patience as so many votes that give no pose
_FEW_POINTS = 100
_ROUNDING = 2  # grey levels


class Suspect:
    """A photo, and what is worked out of it once for all the collections that it is checked against."""

    def __init__(self, photo: Photo) -> None:
        self.photo = photo

    @cached_property
    def grey(self) -> np.ndarray:
        if not (jpeg := self.photo.picture or self.photo.thumbnail):
            raise InputError("it was added as a vector, so there is no picture to compare; add the image itself")
        return grey_of(jpeg)

    @cached_property
    def is_blank(self) -> bool:
        return is_blank(self.grey)

    @cached_property
    def points(self) -> QueryPoints:
        return QueryPoints(self.grey)

    @cached_property
    def miniature(self) -> Miniature:
        return Miniature(self.grey)


class Found(NamedTuple):
    copy: Copy
    place: Place
    match: Match | None = None  # unless it is the same file

    @property
    def fingerprint(self) -> int:
        return of_file(fingerprint_at(self.place))


class CopyFinder:
    """Answers as of its searcher's last refresh, and works only as far as it is read. `own` is an id to skip."""

    def __init__(self, searcher: Searcher) -> None:
        check_has_thumbnails(searcher.mirror.stored)
        self.searcher, self.mirror, self.photos = searcher, searcher.mirror, StoredPhotos(searcher.mirror)
        self._candidates, self._index = Candidates(searcher), PointIndex(searcher.mirror)
        self._lacking: tuple[object, bool] = None, False

    def identical(self, query: Suspect, wanted: Filter | None, own: str | None) -> Iterator[Found]:
        """Those with the same bytes, which no search can miss. The thumbnails rule out a clash of checksums."""
        for place in self.photos.with_fingerprint(query.photo.fingerprint, wanted):
            if (id := id_at(place)) != own and self._has_same_thumbnail(query.photo, place):
                yield Found(Copy(id, 1.0, kind="file"), place)

    def alike(
        self, query: Suspect, where: str | None, wanted: Filter | None, own: str | None, every: bool = False
    ) -> Iterator[Iterator[Found]]:
        """For each other picture that is a copy, the records that have it. One may come twice.

        The search sees some dozens at a time. To find `every` copy, it is made again without those found so far.
        """
        if query.is_blank:
            return
        allowed, is_fruitful = self._index.allowed(wanted), True
        if allowed[1:].any():
            allowed = allowed.copy() if every else allowed
            while is_fruitful:
                is_fruitful = False
                for number, found in self._by_points(query, allowed, wanted, own):
                    if every:
                        allowed[number], is_fruitful = False, True
                    yield found
        if len(query.photo.vectors) and (self._lacks_keypoints(wanted) or self._has_few_points(query, allowed)):
            yield from (
                iter([found]) for found in self._by_features(query, where, own, self._has_few_points(query, allowed))
            )

    def _by_points(
        self, query: Suspect, allowed: np.ndarray, wanted: Filter | None, own: str | None
    ) -> Iterator[tuple[int, Iterator[Found]]]:
        misled, patience, confirmed = np.zeros(len(query.points.signatures), int), _VOTE_PATIENCE, set[int]()
        for vote in itertools.islice(votes(query.points, self._index.lists, allowed), _MOST_VOTES):
            # Points that have led to two other pictures belong to a template, and must not hide the votes of the rest.
            if vote.owner in confirmed or vote.weights[misled[vote.voters] < 2].sum() < 0.15 * vote.weights.sum():
                continue
            places = (place for place in self._index.records(vote.owner, wanted) if self._is_other(query, place, own))
            if not (first := next(places, None)):
                continue
            overlay = self._overlay(query, vote, first)
            if match := judge(overlay):
                patience, confirmed = _VOTE_PATIENCE, confirmed | {vote.owner}
                yield vote.owner, (_found(place, match) for place in itertools.chain([first], places))
                continue
            misled[vote.voters] += bool(overlay)
            if (patience := patience - (_JUDGEMENT if overlay else 1)) <= 0:
                return

    def _overlay(self, query: Suspect, vote: Vote, place: Place) -> Overlay | None:
        if not (reference := reference_in(self.photos.attachment(place))):
            return None
        pose = pose_near(vote.seed, vote.is_mirrored, query.points, reference.keypoints)
        return None if pose is None else Overlay.of(grey_of(reference.picture), query.grey, pose)

    def _by_features(self, query: Suspect, where: str | None, own: str | None, all_photos: bool) -> Iterator[Found]:
        """Among the nearest neighbours. Unless for `all_photos`, the points have settled those that have some."""
        lists = [[id for id in ids if id != own] for ids in self._candidates.lists(query.photo.vectors, where)]
        places, matches = self.photos.places([id for ids in lists for id in ids]), dict[str, Match | None]()
        for ids, most_misses in zip(lists, _PATIENCE, strict=False):
            misses = 0
            for id, place in (
                (id, places[id]) for id in ids if id in places and self._is_other(query, places[id], own)
            ):
                if id not in matches and (all_photos or not has_keypoints(fingerprint_at(place))):
                    matches[id] = match = self._aligned(query, place)
                    yield from [_found(place, match)] if match else []
                if (misses := 0 if matches.get(id) else misses + 1) == most_misses:
                    break
        if lists[0] and not any(matches.values()) and not self.photos.attachment(places[lists[0][0]]):
            raise InputError(f"its nearest neighbour, {lists[0][0]}, was added as a vector and has no picture")

    def _aligned(self, query: Suspect, place: Place) -> Match | None:
        reference = reference_in(attachment := self.photos.attachment(place))
        if not (jpeg := reference.picture if reference else thumbnail_in(attachment)):
            return None
        poses = likely_poses(Miniature(grey := grey_of(jpeg)), query.miniature)
        match = next(filter(None, (judge(Overlay.of(grey, query.grey, pose)) for pose in poses)), None)
        return None if match and is_blank(grey) else match

    def _has_few_points(self, query: Suspect, allowed: np.ndarray) -> bool:
        return bool(allowed[1:].any()) and len(query.points.signatures) < 2 * _FEW_POINTS

    def _lacks_keypoints(self, wanted: Filter | None) -> bool:
        if self._lacking[0] != (state := (self.mirror.version, wanted)):
            segments = self.mirror.segments.values()
            bare = (one.allowed(wanted) & ~has_keypoints(one.fetched.column("fingerprint")) for one in segments)
            self._lacking = state, any(map(np.any, bare))
        return self._lacking[1]

    def _is_other(self, query: Suspect, place: Place, own: str | None) -> bool:
        """Neither the photo's own record, nor one that `identical` gives."""
        is_twin = of_file(fingerprint_at(place)) == query.photo.fingerprint != 0
        return id_at(place) != own and not (is_twin and self._has_same_thumbnail(query.photo, place))

    def _has_same_thumbnail(self, photo: Photo, place: Place) -> bool:
        """Two JPEG libraries can make different thumbnails of one file."""
        own, other = photo.thumbnail, thumbnail_in(self.photos.attachment(place))
        if own == other or not (own and other):
            return own == other
        with contextlib.suppress(InputError):
            first, second = grey_of(own), grey_of(other)
            return first.shape == second.shape and np.abs(first - second.astype(float)).mean() < _ROUNDING
        return False


def _found(place: Place, match: Match) -> Found:
    return Found(Copy.at(id_at(place), match.score, match.in_query, match.in_reference), place, match)
