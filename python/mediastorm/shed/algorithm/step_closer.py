"""When a step of a stream is closed, and how much a backlog leaves to spend on it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mediastorm.shed.algorithm.model import LONGEST_PAUSE, ShedOptions

LEAST_BUDGET = 0.05

# A partition that has reached a step this much later is not expected to hold more of the step.
_DISORDER_STEPS = 10
# Offsets can count messages that never come, such as the marks of transactions. These bound the wait for them.
_PATIENCE_WHEN_IDLE = 15.0
_PATIENCE_WHEN_BUSY = 120.0


def budget_for(delay: float, max_delay: float) -> float:
    """Everything while readings wait less than a fifth of `max_delay`, falling evenly to the least at `max_delay`."""
    return round(min(1.0, max(LEAST_BUDGET, 1.25 * (1 - delay / max_delay))), 3)


@dataclass
class StepProgress:
    """The part of a `StepCloser` that must survive a restart."""

    next_step: int | None = None
    arrived: dict[int, float] = field(default_factory=dict)  # open step: when its last reading reached the broker
    latest: dict[str, int] = field(default_factory=dict)  # source: the step of its last reading
    read: dict[str, int] = field(default_factory=dict)  # partition: the next offset
    reached: dict[str, int] = field(default_factory=dict)  # partition: the step of its last reading


class StepCloser:
    """Closes steps in order, by the rules in docs/jobs/shed.md.

    Flink's watermarks would call a partition idle after a time without a message, which also happens to a busy one
    during a replay, and one wrong clock would move them for good. This class asks the broker what is unread.
    """

    def __init__(self, options: ShedOptions, sources: int, progress: StepProgress) -> None:
        self.progress = progress
        self._options = options
        self._sources = sources
        self._awaited: dict[str, float] = {}  # partition: since when it has had unread messages and given none
        self._last_message = float("-inf")
        self._barrier: dict[str, int] = {}
        self._barrier_time = float("-inf")

    def note_message(self, partition: str, offset: int, now: float) -> None:
        self.progress.read[partition] = offset + 1
        self._awaited.pop(partition, None)
        self._last_message = now

    def admit(self, partition: str, source: str, step: int, arrived: float) -> bool:
        """Note a reading. False if its step is closed."""
        progress = self.progress
        if progress.next_step is not None and step < progress.next_step:
            return False
        progress.latest[source] = progress.reached[partition] = step
        progress.arrived[step] = max(arrived, progress.arrived.get(step, arrived))
        return True

    def close_next(
        self, now: float, is_complete: Callable[[int], bool], end_offsets: Callable[[], dict[str, int]]
    ) -> tuple[int, float] | None:
        """The oldest step with readings and the time of its last one, if it may be decided now."""
        progress = self.progress
        if not progress.arrived:
            return None
        step = progress.next_step if progress.next_step in progress.arrived else min(progress.arrived)
        assert step is not None
        complete = is_complete(step)
        if step != progress.next_step or not complete:
            due = self._due(step, complete)
            if due > now:
                return None
            if due > self._barrier_time:
                self._barrier, self._barrier_time = end_offsets(), now
            passed = {key for key, reached in progress.reached.items() if reached > step + _DISORDER_STEPS}
            if self.awaits({key: end for key, end in self._barrier.items() if key not in passed}, now):
                return None
        progress.next_step = step + 1
        return step, progress.arrived.pop(step)

    def awaits(self, ends: dict[str, int], now: float) -> bool:
        """Whether any of these partitions has yet to be read to its end."""
        unread = [key for key, end in ends.items() if self.progress.read.get(key, 0) < end]
        for partition in unread:
            since = self._awaited.setdefault(partition, now)
            if now - max(since, self._last_message) > _PATIENCE_WHEN_IDLE or now - since > _PATIENCE_WHEN_BUSY:
                self.progress.read[partition] = ends[partition]
                del self._awaited[partition]
        return bool(unread)

    def _due(self, step: int, complete: bool) -> float:
        """From when the step can do without the readings that it, or the empty steps before it, still lack."""
        progress, options = self.progress, self._options
        if progress.next_step is None and complete:
            return progress.arrived[step]
        if progress.next_step is not None and step > progress.next_step:
            # One reading with a wrong time must not close all the steps up to it.
            short = step - progress.next_step <= LONGEST_PAUSE
            confirmed = any(step < other <= step + LONGEST_PAUSE for other in progress.arrived)
            if not (confirmed or (short and (complete or self._most_reached(step)))):
                return float("inf")
        last = progress.arrived[step]
        end = (step + 1) * options.step
        over = end <= last or complete or self._most_reached(step + 1)
        return (last if over else end) + options.lateness

    def _most_reached(self, step: int) -> bool:
        return 2 * sum(latest >= step for latest in self.progress.latest.values()) > self._sources
