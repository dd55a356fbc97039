"""How busy each stage of the `pivots` job is. Workers keep it in the store, so that it outlasts the job."""

import math
import time
from dataclasses import dataclass

from mediastorm.index.storage import rows
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.io.stores.base import prefixed
from mediastorm.limits import MAX_PARALLELISM

STAGES = ("SIEVE", "SELECT", "TABLE", "VERDICT")
MOST_UTILISATION = 0.5  # beyond this the paper adds a worker

_WINDOW_SECONDS = 30
_SHORTEST_SECONDS = 5  # one burst, measured alone, would look like full use


class Meter:
    """One subtask's work in windows of half a minute. An idle window is not stored, so the last busy one stands."""

    def __init__(self, stored: StoredCollection, stage: str, subtask: int, subtasks: int) -> None:
        self._stored, self._subtasks = stored, subtasks
        self._key = f"{rows.loads_prefix(stored.uid)}{stage}/{subtask}"
        self._begun, self._saved = -math.inf, 0.0
        self._busy, self._items = 0.0, 0

    def add(self, items: int, start: float) -> None:
        """Work that began at `start` has just ended."""
        now = time.monotonic()
        if start - self._begun > _WINDOW_SECONDS:
            self._begun, self._busy, self._items = start, 0.0, 0
        self._busy, self._items = self._busy + now - start, self._items + items
        seconds = now - self._begun
        if self._items and now - self._saved >= 1 and (seconds >= _SHORTEST_SECONDS or self._is_first_in_a_while(now)):
            window = {"busy": self._busy, "seconds": max(seconds, _SHORTEST_SECONDS), "items": self._items}
            window |= {"subtasks": self._subtasks, "time": self._stored.clock()}
            self._stored.store.put([(self._key, rows.seal_json(self._key, window))])
            self._saved = now

    def _is_first_in_a_while(self, now: float) -> bool:
        return not self._saved or now - self._saved > _WINDOW_SECONDS


@dataclass(frozen=True)
class Load:
    stage: str
    subtasks: int
    service_ms: float  # for a vector, or for VERDICT an image
    utilisation: float  # the mean of its subtasks
    parallelism: int  # at which that would be at most MOST_UTILISATION
    time: float  # when it last worked, in seconds since 1970


def read_loads(stored: StoredCollection) -> list[Load]:
    loads = []
    for stage in STAGES:
        found = stored.store.scan(*prefixed(f"{rows.loads_prefix(stored.uid)}{stage}/"))
        if windows := sorted((rows.unseal_json(*row) for row in found), key=lambda window: -window["time"]):
            subtasks, latest = windows[0]["subtasks"], windows[0]["time"]
            windows = [one for one in windows if one["subtasks"] == subtasks and latest - one["time"] < _WINDOW_SECONDS]
            workers = sum(one["busy"] / one["seconds"] for one in windows)
            service = sum(one["busy"] for one in windows) / sum(one["items"] for one in windows)
            wanted = 1 if stage == "SELECT" else min(math.ceil(workers / MOST_UTILISATION), MAX_PARALLELISM)
            loads.append(Load(stage, subtasks, 1000 * service, workers / subtasks, max(wanted, 1), latest))
    return loads
