"""The tail of a large collection: its flat segments, whose records no paged segment's bitmap knows of yet."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mediastorm.index.storage.paged.reader import fetch
from mediastorm.index.storage.paged.rivals import contest
from mediastorm.index.storage.views import FlatView, MirroredSegment, PagedView
from mediastorm.records.block import column, concat_tables, take
from mediastorm.records.stamps import RANK, among, matching

Losers = dict[str, np.ndarray]  # records, by their segment's id

_COMPARED = ["hash", "id", *RANK]
_RECORDS_AT_ONCE = 1_000_000


class Tail:
    def __init__(self, views: Sequence[FlatView]) -> None:
        self._segments = [view.fetched for view in views]

    def losers(self, paged: Sequence[PagedView], hashes: np.ndarray | None = None) -> Losers:
        """Of both kinds, when the tail meets these segments: all of it, or its records with these sorted hashes."""
        if not paged:
            return {}
        rivals = [
            (one, np.arange(len(one.table)) if hashes is None else matching(one.column("hash"), hashes))
            for one in self._segments
        ]
        rivals = [(one, records) for one, records in rivals if len(records)]
        groups, found = np.cumsum([len(records) for _, records in rivals]) // _RECORDS_AT_ONCE, dict[str, list]()
        for group in np.unique(groups):
            some = [rival for rival, own in zip(rivals, groups == group, strict=True) if own]
            table = concat_tables([take(one.table.select(_COMPARED), records) for one, records in some])
            lost, beaten = contest(table, [view.fetched.reader for view in paged])
            for one, records in some:
                found[one.info.id], lost = [records[lost[: len(records)]]], lost[len(records) :]
            for view, records in zip(paged, beaten, strict=True):
                found.setdefault(view.info.id, []).append(records)
        return {id: records for id, parts in found.items() if len(records := np.concatenate(parts))}

    def losers_among(self, found: Sequence[tuple[MirroredSegment, np.ndarray]], paged: Sequence[PagedView]) -> Losers:
        """At least those among `found`. It looks only into the paged segments that can hold or outrank one."""
        fetch([view.fetched.reader.lacking("hash", some) for view, some in found if isinstance(view, PagedView)])
        contested, asked = [np.empty(0, np.uint64)], set[str]()
        for view, records in found:
            if isinstance(view, PagedView):
                hashes = view.fetched.reader.at("hash", records)
                hashes, rivals = hashes[among(hashes, self._hashes)], {view.info.id}
            else:
                hashes = view.fetched.column("hash")[records]
                lowest = [int(column(view.table, name)[records].min()) for name in ("version", "epoch", "time")]
                rivals = {one.info.id for one in paged if one.info.newest >= lowest}
            if len(hashes) and rivals:
                contested.append(hashes)
                asked |= rivals
        return self.losers([view for view in paged if view.info.id in asked], np.unique(np.concatenate(contested)))

    @cached_property
    def _hashes(self) -> np.ndarray:
        return np.sort(np.concatenate([one.column("hash") for one in self._segments]))
