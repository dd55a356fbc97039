"""The one safe way to batch in PyFlink: keep items in keyed state until there are enough, or a timer fires."""

from collections.abc import Iterator
from typing import Any

from pyflink.datastream import KeyedProcessFunction, RuntimeContext
from pyflink.datastream.state import ListStateDescriptor

from mediastorm.runtime.flink.kafka_source import bytes_type

_END_OF_INPUT = 2**63 - 1


class Batching(KeyedProcessFunction):
    """Takes (key, bytes), and emits `batch(key, items)`."""

    def __init__(self, most_bytes: int, most_ms: int, bounded: bool) -> None:
        self._most_bytes, self._most_ms, self._bounded = most_bytes, most_ms, bounded

    def batch(self, key: str, items: list[bytes]) -> Any:
        raise NotImplementedError

    def open(self, context: RuntimeContext) -> None:
        self._items = context.get_list_state(ListStateDescriptor("gathered", bytes_type()))
        # Only hints: after a restore the timers go on, and these start again from nothing.
        self._sizes: dict[str, int] = {}
        self._due: dict[str, int] = {}

    def process_element(self, value: tuple[str, bytes], ctx: KeyedProcessFunction.Context) -> Iterator[Any]:
        key, item = value
        self._items.add(item)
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
        if timestamp >= self._due.get(key, 0):
            yield from self._flush(key)

    def _flush(self, key: str) -> Iterator[Any]:
        if items := list(self._items.get()):
            yield self.batch(key, items)
            self._items.clear()
        self._sizes.pop(key, None)
        self._due.pop(key, None)
