"""Threads for the work that would hold up the event loop, with a bound on how much may wait."""

import asyncio
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from mediastorm.server.replies import RequestError

T = TypeVar("T")


class BoundedPool:
    """Each kind of work has its own, so that slow writes cannot take the threads of searches."""

    def __init__(self, kind: str, threads: int, room: int) -> None:
        self.kind, self.held = kind, 0  # requests that wait or run
        self._threads, self._room = threads, room
        self._started = 0
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future] | None] = queue.SimpleQueue()

    def run(self, call: Callable[[], T]) -> "asyncio.Future[T]":
        """Called on the event loop."""
        if self.held >= self._room:
            raise RequestError(429, f"the server has {self.held} {self.kind} requests under way; try again in a second")
        self.held += 1
        if self._started < min(self.held, self._threads):
            self._started += 1
            # Daemons, unlike an executor's threads: a write that waits for a stalled job must not hold up the exit.
            threading.Thread(target=self._serve, name=self.kind, daemon=True).start()
        answer = asyncio.get_running_loop().create_future()
        self._queue.put((call, answer))
        return answer

    def close(self) -> None:
        for _ in range(self._started):
            self._queue.put(None)

    def _serve(self) -> None:
        while self._serve_one():  # a call of its own, so that an idle thread keeps no request's body alive
            pass

    def _serve_one(self) -> bool:
        if not (task := self._queue.get()):
            return False
        call, answer = task
        try:
            outcome = answer.set_result, call()
        except Exception as error:
            outcome = answer.set_exception, error
        if not answer.get_loop().is_closed():
            answer.get_loop().call_soon_threadsafe(self._finish, answer, *outcome)
        return True

    def _finish(self, answer: asyncio.Future, settle: Callable[[Any], None], value: Any) -> None:
        self.held -= 1
        if not answer.cancelled():
            settle(value)
