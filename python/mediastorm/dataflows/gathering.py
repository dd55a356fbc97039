"""The one safe way to batch in PyFlink: keep items in keyed state until there are enough, or a timer fires."""

from collections.abc import Iterator
from typing import Any

from pyflink.datastream import KeyedProcessFunction, RuntimeContext, TimerService
from pyflink.datastream.state import ListStateDescriptor

from mediastorm.dataflows.kafka_io import bytes_type

_END_OF_INPUT = 2**63 - 1
_WATCH_MS = 5000


def keep_watch(timers: TimerService) -> None:
    """Have the current key's `on_timer` called every few seconds, for as long as it calls `keep_watch_from`.

    PyFlink leaves a timer out of a checkpoint if it was set in the bundle that the checkpoint ends, so after a restore
    state could wait for a timer that never comes. With two always ahead, one is from an earlier bundle.
    """
    turn = timers.current_processing_time() // _WATCH_MS
    for ahead in (1, 2):
        timers.register_processing_time_timer((turn + ahead) * _WATCH_MS)


def keep_watch_from(timestamp: int, timers: TimerService) -> None:
    if timestamp % _WATCH_MS == 0:
        keep_watch(timers)


class Gathering(KeyedProcessFunction):
    """Takes (key, bytes), and emits `batch(key, items)`."""

    def __init__(self, most_bytes: int, most_ms: int, bounded: bool) -> None:
        self._most_bytes, self._most_ms, self._bounded = most_bytes, most_ms, bounded

    def batch(self, key: str, items: list[bytes]) -> Any:
        raise NotImplementedError

    def open(self, context: RuntimeContext) -> None:
        self._items = context.get_list_state(ListStateDescriptor("gathered", bytes_type()))
        self._watched: set[str] = set()
        # Only hints: after a restore the watch goes on, and these start again from nothing.
        self._sizes: dict[str, int] = {}
        self._due: dict[str, int] = {}

    def process_element(self, value: tuple[str, bytes], ctx: KeyedProcessFunction.Context) -> Iterator[Any]:
        key, item = value
        self._items.add(item)
        if key not in self._watched and not self._bounded:
            self._watched.add(key)
            keep_watch(ctx.timer_service())
        self._sizes[key] = self._sizes.get(key, 0) + len(item)
        if self._sizes[key] >= self._most_bytes:
            yield from self._flush(key)
        elif key not in self._due:
            timers = ctx.timer_service()
            self._due[key] = timers.current_processing_time() + self._most_ms
            timers.register_processing_time_timer(self._due[key])
            if self._bounded:
                timers.register_event_time_timer(_END_OF_INPUT)  # the other kind does not fire once the input ends

    def on_timer(self, timestamp: int, ctx: KeyedProcessFunction.OnTimerContext) -> Iterator[Any]:
        key = ctx.get_current_key()
        if not self._bounded:
            keep_watch_from(timestamp, ctx.timer_service())
        if timestamp >= self._due.get(key, 0):
            yield from self._flush(key)

    def _flush(self, key: str) -> Iterator[Any]:
        if items := list(self._items.get()):
            yield self.batch(key, items)
            self._items.clear()
        self._sizes.pop(key, None)
        self._due.pop(key, None)
