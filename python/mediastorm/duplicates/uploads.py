"""Verdicts for the images that `extract` passed on, as plain functions: the `pivots` job calls them."""

import math
import time
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mediastorm.duplicates.algorithm.amendments import TOGETHER_MS, News
from mediastorm.duplicates.algorithm.verdict import MOST_COPIES, Copy, Verdict
from mediastorm.duplicates.verifier import Place, Verifier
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
        if time.monotonic() - self._refreshed > _STALE_SECONDS or self._searcher.mirror.manifest.sequence < sequence:
            self._searcher.refresh()
            self._refreshed = time.monotonic()
        return [item for upload in uploads for item in self._news_or_error(upload)]

    def _news_or_error(self, upload: Upload) -> list[tuple[str, News]]:
        def attempt(_: object) -> list[tuple[str, News]]:
            self._searcher.refresh()
            return list(self._news(upload))

        try:
            return list(self._news(upload))
        except DamagedError:  # or only compacted away since the refresh
            try:
                return self._searcher.mirror.stored.consistently(attempt)
            except DamagedError as error:
                return [(upload.id, News(upload.rank, Verdict.failed(upload.id, error)))]

    def _news(self, upload: Upload) -> Iterator[tuple[str, News]]:
        id, verifier = upload.id, self._verifier
        if upload.refusal or not (place := verifier.places([id]).get(id)):
            reason = upload.refusal or "it was deleted, or had expired, before it could be checked"
            yield id, News(upload.rank, Verdict.failed(id, reason))
            return
        # If the id was written again meanwhile, this is about the image that it has now.
        verdict, rank = verifier.verdict(verifier.stored_photo(id, place)), _rank_at(place)
        yield id, News(rank, verdict)
        places = verifier.places([copy.id for copy in verdict.duplicates]) if verdict.duplicates else {}
        for copy in (copy for copy in verdict.duplicates if not copy.missing):
            segment, record = places[copy.id]
            arrived = segment.table["time"][record].as_py()
            if abs(arrived - rank[_TIME]) <= TOGETHER_MS and self._has_room(copy.id, arrived):
                yield copy.id, News(_rank_at(places[copy.id]), copies=(Copy(id, copy.score),))

    def _has_room(self, id: str, arrived: int) -> bool:
        """A verdict that lists all it can has no use for more copies."""
        told = self._told[id, arrived] = self._told.pop((id, arrived), 0) + 1
        if len(self._told) > _REMEMBERED_TARGETS:
            self._told.popitem(last=False)
        return told <= 2 * MOST_COPIES


def _rank_at(place: Place) -> list[int]:
    segment, record = place
    return [segment.table[name][record].as_py() for name in _RANK]
