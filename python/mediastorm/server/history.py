"""The last minutes of each collection's rates and backlog, kept whether or not a page is open."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from mediastorm.errors import MediastormError

KEPT_SECONDS = 600

_WATCHED_SECONDS, _UNWATCHED_SECONDS = 2, 10  # between snapshots, which cost Kafka and Flink some calls
_RATE_SECONDS = 4  # receipts come in bursts, so a rate is over a few snapshots
_GAP_SECONDS = 25
_FIGURES = ("arrival_rate", "indexed_rate", "lag_records", "freshness")

Snapshot = dict[str, Any]


class RateHistory:
    def __init__(self) -> None:
        self._seen: deque[tuple[float, dict[str, dict[str, Any]]]] = deque()
        self._lock, self._closed, self._asked = threading.Lock(), threading.Event(), -float(KEPT_SECONDS)

    def follow(self, take: Callable[[], object]) -> None:
        """Call `take`, which adds a snapshot, from now on."""

        def keep_taking() -> None:
            taken = time.monotonic() - _UNWATCHED_SECONDS
            while not self._closed.wait(_WATCHED_SECONDS):
                if time.monotonic() - self._asked < KEPT_SECONDS or time.monotonic() - taken >= _UNWATCHED_SECONDS:
                    taken = time.monotonic()
                    with contextlib.suppress(MediastormError):  # it leaves a gap
                        take()

        threading.Thread(target=keep_taking, name="keeps the history", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def add(self, snapshot: Snapshot) -> None:
        with self._lock:
            self._seen.append((snapshot["time"], {one["name"]: one for one in snapshot["collections"]}))
            while snapshot["time"] - self._seen[0][0] > KEPT_SECONDS:
                self._seen.popleft()

    def samples(self, name: str) -> list[dict[str, Any]]:
        """Oldest first. Where nothing is known there is a sample with no figures, and no rate reaches across it."""
        with self._lock:
            self._asked, seen = time.monotonic(), [(when, by_name.get(name, {})) for when, by_name in self._seen]
        samples, recent = list[dict[str, Any]](), deque[tuple[float, dict[str, Any]]]()
        for when, now in seen:
            if now.get("lag") is None or (recent and when - recent[-1][0] > _GAP_SECONDS):
                samples.append({"time": when, **dict.fromkeys(_FIGURES)})
                recent.clear()
            if now.get("lag") is not None:
                recent.append((when, now))
                while len(recent) > 2 and when - recent[1][0] >= _RATE_SECONDS:
                    recent.popleft()
                figures = *_rates(recent[0][1], now, when - recent[0][0]), now["lag_records"], now["freshness"]
                samples.append({"time": when, **dict(zip(_FIGURES, figures, strict=True))})
        return samples


def _rates(before: dict[str, Any], now: dict[str, Any], seconds: float) -> tuple[float | None, float | None]:
    """Records a second. Those that arrive are not read yet, so their messages count as large as those around them."""
    arrived, done, read, indexed = (now[key] - before[key] for key in ("arrived", "done", "read", "indexed"))
    if seconds <= 0 or min(arrived, done, read, indexed) < 0:  # the name has gone to a new collection
        return None, None
    size = read / done if done and read else now["lag_records"] / now["lag"] if now["lag"] else 0
    return arrived * size / seconds, indexed / seconds
