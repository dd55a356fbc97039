"""Verdicts for the images that `extract` passed on, as plain functions: the `pivots` job calls them."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from mediastorm.duplicates.algorithm.amendments import TOGETHER_MS, News
from mediastorm.duplicates.algorithm.verdict import MOST_COPIES, Copy, Verdict
from mediastorm.duplicates.blocklist_watch import note_blocked
from mediastorm.duplicates.stored_photos import Photo, Place, record_keys
from mediastorm.duplicates.verifier import Verifier
from mediastorm.errors import DamagedError
from mediastorm.index.derived import Derived
from mediastorm.records.block import column, take
from mediastorm.records.updates import update_rows
from mediastorm.search.searcher import Searcher

_RANK = ("version", "epoch", "time", "partition", "offset")
_TIME = _RANK.index("time")
_REMEMBERED_TARGETS = 4096
_STALE_SECONDS = 1


class Upload(NamedTuple):
    id: str
    rank: list[int]  # empty for an image that was refused
    refusal: str | None = None


def uploads_in(derived: Derived) -> list[Upload]:
    table = derived.records.table
    photos = np.setdiff1d(np.flatnonzero(~column(table, "deleted")), update_rows(derived.records))
    kept = take(table.select(["id", *_RANK]), photos)
    uploads = [Upload(row["id"], [row[name] for name in _RANK]) for row in kept.to_pylist()]
    refusals = [*derived.refusals, *(refusal for refused in derived.refused for refusal in refused.refusals)]
    return uploads + [Upload(one.id, [], one.reason) for one in refusals if one.id is not None]


class UploadVerifier:
    def __init__(self, searcher: Searcher) -> None:
        self._searcher, self._verifier = searcher, Verifier(searcher)
        self._told: OrderedDict[tuple[str, int], int] = OrderedDict()
        self._refreshed = -math.inf

    def news(self, uploads: list[Upload], sequence: float = math.inf) -> list[tuple[str, News]]:
        """By id: each upload's verdict, and news for the copies that arrived with it. They must be indexed already.

        `sequence` is that of a manifest that lists them. With it, a verifier that is behind catches up less often.
        """
        mirror = self._searcher.mirror
        # With a blocklist it never lags, or a photo that is blocked just now and its copy could miss each other.
        is_stale = mirror.manifest.blocklist or time.monotonic() - self._refreshed > _STALE_SECONDS
        if is_stale or mirror.manifest.sequence < sequence:
            self._searcher.refresh()
            self._refreshed = time.monotonic()
        return [item for upload in uploads for item in self._or_error(upload, partial(self._news, upload))]

    def check(self, photo: Photo, where: str | None) -> Verdict:
        """Of a photo that is not added."""

        def news() -> Iterator[tuple[str, News]]:
            yield "", News([], self._verifier.verdict(photo, where))

        self._searcher.refresh()
        ((_, only),) = self._or_error(Upload(photo.id or "", []), news)
        assert only.verdict
        return only.verdict

    def after_blocking(self, id: str) -> list[tuple[str, News]]:
        """New verdicts for all the copies of a photo on the blocklist, unless it has left that again."""

        def attempt(_: object) -> list[tuple[str, News]]:
            self._searcher.refresh()
            listed = self._verifier.blocklist()
            if not listed or not (place := listed.reader.photos.places([id]).get(id)):
                return []
            copies = self._verifier.every_copy(listed.reader.photos.photo(id, place), listed.reader)
            found = {copy.id: copy for copy in copies} if place[0].allowed(listed.wanted)[place[1]] else {}
            return [
                one for copy in found.values() for one in self._news(Upload(copy.id, []), [copy.reversed(id)], False)
            ]

        return self._searcher.mirror.stored.consistently(attempt)

    def after_unblocking(self, id: str) -> list[tuple[str, News]]:
        """A new verdict for a photo, if it is still there."""
        self._searcher.refresh()
        return self._or_error(upload := Upload(id, []), partial(self._news, upload, (), False))

    def _or_error(self, upload: Upload, news: Callable[[], Iterable[tuple[str, News]]]) -> list[tuple[str, News]]:
        def attempt(_: object) -> list[tuple[str, News]]:
            self._searcher.refresh()
            return list(news())

        try:
            return list(news())
        except DamagedError:  # or only compacted away since the refresh
            try:
                return self._searcher.mirror.stored.consistently(attempt)
            except DamagedError as error:
                return [(upload.id, News(upload.rank, Verdict.failed(upload.id, error)))]

    def _news(self, upload: Upload, suspects: Iterable[Copy] = (), is_new: bool = True) -> Iterator[tuple[str, News]]:
        id, photos = upload.id, self._verifier.photos
        if upload.refusal or not (place := photos.places([id]).get(id)):
            reason = upload.refusal or "it was deleted, or had expired, before it could be checked"
            yield from [(id, News(upload.rank, Verdict.failed(id, reason)))] if is_new else []
            return
        # If the id was written again meanwhile, this is about the image that it has now.
        verdict, rank = self._verifier.verdict(photos.photo(id, place), None, suspects), _rank_at(place)
        yield id, News(rank, verdict, as_of=self._noted(verdict, place))
        places = photos.places([copy.id for copy in verdict.duplicates]) if verdict.duplicates and is_new else {}
        for copy in (copy for copy in verdict.duplicates if not copy.missing and is_new):
            segment, record = places[copy.id]
            arrived = segment.table["time"][record].as_py()
            if abs(arrived - rank[_TIME]) <= TOGETHER_MS and self._has_room(copy.id, arrived):
                yield copy.id, News(_rank_at(places[copy.id]), copies=(copy.reversed(id),))

    def _noted(self, verdict: Verdict, place: Place) -> tuple[int, ...]:
        """Store which blocked photos it names. Returns the state of the blocklist that it saw."""
        mirror, listed = self._searcher.mirror, self._verifier.last_blocklist
        if not listed or verdict.blocked is None:
            return mirror.manifest.blocklist_changes, 0
        named = listed.reader.photos.places([copy.id for copy in verdict.blocked]) if verdict.blocked else {}
        entries = [int(record_keys(segment)[record]) for segment, record in named.values()]
        note_blocked(mirror.stored, entries, int(place[0].fetched.column("hash")[place[1]]))
        return mirror.manifest.blocklist_changes, listed.reader.mirror.manifest.sequence

    def _has_room(self, id: str, arrived: int) -> bool:
        """A verdict that lists all it can has no use for more copies."""
        told = self._told[id, arrived] = self._told.pop((id, arrived), 0) + 1
        if len(self._told) > _REMEMBERED_TARGETS:
            self._told.popitem(last=False)
        return told <= 2 * MOST_COPIES


def _rank_at(place: Place) -> list[int]:
    segment, record = place
    return [segment.table[name][record].as_py() for name in _RANK]
