"""Let frames into a pipeline no faster than they can leave it in time, and keep the newest of the rest."""

from typing import Any, NamedTuple

# Shares of the latency bound. The rest is for frames that turn out slower than those before them.
_QUEUE_SHARE = 0.45
_TOTAL_SHARE = 0.75
_SMOOTHING = 0.25

SUPERSEDED = "the pipeline was full, and a newer frame took its place"
STALE = "it had waited too long to be done within the bound"


class Waiting(NamedTuple):
    stream: str
    arrived: float
    frame: Any


class Admission:
    """Each stream has room for one frame to wait, and streams take turns. With no bound, every frame goes in."""

    def __init__(self, bound: float | None) -> None:
        self._bound = bound
        self.waiting: dict[str, Waiting] = {}
        self._inside: dict[int, tuple[float, int]] = {}  # by sequence: when it went in, and its place in the queue
        self._turn = (bound or 0) / 8  # the seconds that each frame inside adds to a newcomer's way

    def offer(self, new: Waiting) -> Waiting | None:
        """Returns the frame that it displaces."""
        old, self.waiting[new.stream] = self.waiting.get(new.stream), new
        return old

    def take_stale(self, now: float) -> list[Waiting]:
        limit = _TOTAL_SHARE * self._bound if self._bound else float("inf")
        return [self.waiting.pop(one.stream) for one in list(self.waiting.values()) if now - one.arrived > limit]

    def take_next(self, now: float) -> Waiting | None:
        """A frame for which there is room. Call `entered` for it, unless it proves unreadable."""
        if self._bound:
            # One that is overdue no longer counts, so that a lost frame cannot keep the others out.
            self._inside = {key: entry for key, entry in self._inside.items() if now - entry[0] < 2 * self._bound}
        queue = self._turn * len(self._inside)
        for one in self.waiting.values():
            if not (self._bound and self._inside) or (
                queue <= _QUEUE_SHARE * self._bound
                and now - one.arrived + queue + self._turn <= _TOTAL_SHARE * self._bound
            ):
                return self.waiting.pop(one.stream)
        return None

    def entered(self, sequence: int, now: float) -> None:
        if self._bound:
            self._inside[sequence] = now, len(self._inside) + 1

    def left(self, sequence: int, now: float) -> None:
        if entry := self._inside.pop(sequence, None):
            self._turn += _SMOOTHING * ((now - entry[0]) / entry[1] - self._turn)
