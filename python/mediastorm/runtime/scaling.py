"""When a job needs more subtasks, or can do with fewer. It goes by the job's backlog in Kafka."""

import math
from typing import NamedTuple

_LEAST_GAIN = 1.1
_CALM_PERIODS = 10  # before it lowers
_RESTING_PERIODS = 40  # after a raise that gained nothing


class Progress(NamedTuple):
    """In messages, at one time."""

    time: float
    arrived: int
    done: int


class Rescale(NamedTuple):
    parallelism: int
    reason: str


class Scaler:
    """It doubles and halves, so the shards of a job's subtasks always nest."""

    def __init__(self, least: int, lowers: bool) -> None:
        self._least, self._lowers = least, lowers
        self._last: Progress | None = None
        self._raised_from: tuple[int, float] | None = None  # subtasks, and their messages a second
        self._each, self._calm, self._resting = math.inf, 0, 0  # `_each` is what one subtask can do in a second

    def see(self, now: Progress, subtasks: int, most: int) -> Rescale | None:
        """Once a period. The period after a change does not count, since the job restarts in it."""
        before, self._last, self._resting = self._last, now, max(self._resting - 1, 0)
        if not before:
            return None
        arriving, doing = ((now[at] - before[at]) / (now.time - before.time) for at in (1, 2))
        lags = [one.arrived - one.done for one in (before, now)]
        raised_from, self._raised_from = self._raised_from, None
        if doing > 0 and min(lags) > now.done - before.done:  # more than a period's work, all the time
            self._each, self._calm = doing / subtasks, 0
            if raised_from and doing < _LEAST_GAIN * raised_from[1]:
                self._resting = _RESTING_PERIODS
                return self._change(raised_from[0], "the added subtasks gained nothing") if self._lowers else None
            if 2 * subtasks > most or self._resting:
                return None
            self._raised_from = subtasks, doing
            return self._change(2 * subtasks, f"{lags[1]:,} messages wait, and it does {doing:,.0f} a second")
        fewer, is_stuck = max(subtasks // 2, self._least), doing <= 0 < arriving
        self._calm = self._calm + 1 if arriving <= fewer * self._each / 2 and not is_stuck else 0
        if self._lowers and fewer < subtasks and self._calm >= _CALM_PERIODS:
            return self._change(fewer, f"only {arriving:,.0f} messages a second arrive")
        return None

    def _change(self, parallelism: int, reason: str) -> Rescale:
        self._last, self._calm = None, 0
        return Rescale(parallelism, reason)
