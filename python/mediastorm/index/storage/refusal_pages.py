"""A collection's refusals, the newest first. They are stored by their place, so this keeps the time of each row."""

import heapq
import re
import threading
from dataclasses import asdict
from typing import Any, NamedTuple

from mediastorm.errors import UsageError
from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.refusals import read_rows
from mediastorm.io.stores.base import prefixed


class RefusalPage(NamedTuple):
    refusals: list[dict[str, Any]]  # each with its `time`
    next: str | None
    total: int


class RefusalPages:
    def __init__(self, stored: StoredCollection) -> None:
        self._stored, self._prefix, self._lock = stored, rows.refusals_prefix(stored.uid), threading.Lock()
        self._rows: dict[str, tuple[int, int]] = {}  # by key: its first time, which a replay changes, and its count

    def page(self, limit: int, after: str | None) -> RefusalPage:
        """One that stays is on exactly one page, whatever comes meanwhile."""
        start, known = self._place(after), self._refreshed()
        earlier = ((time, key) for key, (time, _) in known.items() if (time, key) <= start[:2])
        keys, found = [key for _, key in heapq.nlargest(limit + 2, earlier)], list[tuple[str, dict[str, Any]]]()
        for key, written, refusals in read_rows(self._stored, keys):
            time = known[key][0]
            found += [
                (f"{time}-{at}-{key.removeprefix(self._prefix)}", asdict(refusal) | {"time": written and time / 1e6})
                for at, refusal in reversed(list(enumerate(refusals)))
                if (time, key, at) < start
            ]
            if len(found) > limit:
                break
        following = found[limit - 1][0] if len(found) > limit else None
        return RefusalPage([one for _, one in found[:limit]], following, sum(count for _, count in known.values()))

    def _refreshed(self) -> dict[str, tuple[int, int]]:
        with self._lock:
            keys = list(self._stored.store.keys(*prefixed(self._prefix)))
            known = {key: self._rows[key] for key in keys if key in self._rows}
            for key, written, refusals in read_rows(self._stored, [key for key in keys if key not in known]):
                known[key] = int((written or 0) * 1e6), len(refusals)
            self._rows = known
            return known

    def _place(self, after: str | None) -> tuple[int, str, int]:
        if after is None:
            return 2**63, "", 0
        if not (parts := re.fullmatch(r"([0-9]{1,19})-([0-9]{1,9})-(.+)", after)):
            raise UsageError(f"after is {after!r:.80}; give the `next` of the page before, or leave it out")
        return int(parts[1]), self._prefix + parts[3], int(parts[2])
