"""Keep a searcher's snapshot fresh and tidy on threads of their own, so that no query waits for either.

A snapshot may answer for as long as the store's lease, counted from just before its manifest was read. One thread
renews it while queries keep coming. Another does the slow work on a copy, and hands that over when it is done.
"""

import atexit
import contextlib
import logging
import math
import threading
import time
import weakref
from collections.abc import Callable

from mediastorm.errors import DamagedError, MediastormError
from mediastorm.index.storage.mirror import Mirror
from mediastorm.search.snapshot import Snapshot

_RENEWALS_A_LEASE = 3
IDLE_SECONDS = 3  # without a query, after which nothing is renewed
_RETRY_SECONDS = 3

_followers: "weakref.WeakSet[Follower]" = weakref.WeakSet()


class Follower:
    def __init__(self, mirror: Mirror) -> None:
        self.latest, self._lease = Snapshot(mirror), mirror.stored.store.lease_seconds
        self._checked = self._asked = self._tidy_failed = -math.inf
        self._failure: tuple[float, Exception | None] = -math.inf, None
        self._advancing, self._closed = threading.Lock(), threading.Event()
        self._threads: dict[str, threading.Thread] = {}
        _followers.add(self)

    def leased(self, seen: Mirror, renew: bool = True, asked: float | None = None) -> Snapshot:
        """One that has every write that was reported as searchable when it was `asked` for, and all that was `seen`."""
        now = time.monotonic()
        began = asked or now
        if renew:
            if self._lease and now - self._asked < IDLE_SECONDS:
                self._keep_running("renews", self._renew)
            self._asked = now
        if not self._is_valid(seen, began):
            with self._advancing:
                if not self._is_valid(seen, began):
                    failed_at, error = self._failure
                    if error and failed_at > began:
                        raise error  # this call has waited for the store once already
                    self._advance(self.latest, hurry=True, start=seen if self.latest.sequence < 0 else None)
        return self.latest

    def whole(self, seen: Mirror) -> Snapshot:
        """The very segments that the manifest lists now."""
        with self._advancing:
            ahead = self.latest.sequence < 0 or seen.manifest.sequence > self.latest.sequence
            self._advance(self.latest, hurry=False, start=seen if ahead else None)
            return self.latest

    def tidy_soon(self) -> None:
        if not self.latest.is_tidy and time.monotonic() - self._tidy_failed > _RETRY_SECONDS:
            self._keep_running("tidies", self._tidy_quietly)

    def tidy(self) -> None:
        """Until nothing is left that would speed up a search."""
        while not self.latest.is_tidy and not self._closed.is_set():
            tidied = self._tidy_once()
            with self._advancing:
                self._advance(tidied or self.latest, hurry=True)

    def offer(self, old: Snapshot, better: Snapshot) -> None:
        """Keep what a query has found out about `old`, unless a newer one has come."""
        if self._advancing.acquire(blocking=False):
            self.latest = better if self.latest is old else self.latest
            self._advancing.release()

    def close(self) -> None:
        """End the threads. Queries still work, and do their own catching up."""
        self._closed.set()
        for thread in list(self._threads.values()):
            thread.join(2)

    def _is_valid(self, seen: Mirror, now: float) -> bool:
        return now < self._checked + self._lease and self.latest.sequence >= seen.manifest.sequence

    def _advance(self, snapshot: Snapshot, hurry: bool, start: Mirror | None = None) -> None:
        began = time.monotonic()
        try:
            self.latest = snapshot.refreshed(hurry, start)
        except MediastormError as error:
            self._failure = time.monotonic(), error
            raise
        self._checked, self._failure = began, (-math.inf, None)

    def _keep_running(self, name: str, work: Callable[[], None]) -> None:
        if not ((thread := self._threads.get(name)) and thread.is_alive()) and not self._closed.is_set():
            label = f"{name} the searcher of {self.latest.mirror.stored.name}"
            self._threads[name] = thread = threading.Thread(target=work, name=label, daemon=True)
            thread.start()

    def _renew(self) -> None:
        with contextlib.suppress(MediastormError):  # the next query meets it, once the lease is over
            while time.monotonic() - self._asked < IDLE_SECONDS:
                if self._closed.wait(max(0.01, self._checked + self._lease / _RENEWALS_A_LEASE - time.monotonic())):
                    return
                with self._advancing:
                    self._advance(self.latest, hurry=True)

    def _tidy_quietly(self) -> None:
        try:
            self.tidy()
        except MediastormError as error:  # answers stay right without it
            self._tidy_failed = time.monotonic()
            logging.getLogger(__name__).info("the search layout stays as it is for now: %s", error)

    def _tidy_once(self) -> Snapshot | None:
        steps = (snapshot := self.latest).tidied()
        try:
            while not self._closed.is_set():
                next(steps)
        except StopIteration as end:
            return end.value and end.value.refreshed(hurry=True)  # most of what came meanwhile, while others advance
        except DamagedError:
            if not snapshot.is_overtaken():
                raise
        return None


@atexit.register
def _close_all() -> None:
    """A thread that is inside Arrow when Python ends would abort the process."""
    for follower in list(_followers):
        follower.close()
