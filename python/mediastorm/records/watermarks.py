"""Which offsets of a partition are searchable. A message counts once every shard has published its slice.

The shard "1/2" is the second of two. Shards of different counts can be pending together after a change of
parallelism. Adding the same offsets twice changes nothing, so a replay counts nothing twice.

An offset names one message only while Kafka keeps its log whole. A witness, [offset, time], says that the log reached
that offset by that time. Once Kafka has lost its tail, the offset is missing or holds a later message.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

WHOLE = "0/1"  # the shard of a message that was not cut

Spans = list[list[int]]  # [first, last], both included
Witnesses = list[list[int]]  # [offset, milliseconds], oldest first

PAUSE_MS = 1000  # no broker restarts, and no replica that is out of sync is elected, in less


def shard_name(shard: int, shards: int) -> str:
    return f"{shard}/{shards}"


def joined(spans: Iterable[Sequence[int]]) -> Spans:
    result: Spans = []
    for first, last in sorted(map(tuple, spans)):
        if result and first <= result[-1][1] + 1:
            result[-1][1] = max(result[-1][1], last)
        else:
            result.append([first, last])
    return result


def thinned(witnesses: Iterable[Sequence[int]]) -> Witnesses:
    """The last, and each after which the log may have lost its tail. The others are true if the next one is."""
    ordered = sorted({(time, offset) for offset, time in witnesses})
    doubted = [one for one, then in itertools.pairwise(ordered) if then[0] - one[0] >= PAUSE_MS or then[1] <= one[1]]
    return [[offset, time] for time, offset in doubted + ordered[-1:]]


def _common(left: Spans, right: Spans) -> Spans:
    result, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        first, last = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if first <= last:
            result.append([first, last])
        i, j = (i + 1, j) if left[i][1] < right[j][1] else (i, j + 1)
    return result


@dataclass
class Watermark:
    through: int = -1
    pending: dict[str, Spans] = field(default_factory=dict)
    witnesses: Witnesses = field(default_factory=list)
    ticks: list[list[int]] = field(default_factory=list)  # [offset, the least time from there on]: see stamping.py

    @property
    def highest(self) -> int:
        """The last offset that any shard has published."""
        return max([self.through, *(held[-1][1] for held in self.pending.values())])

    def add(self, shard: str, spans: Spans) -> None:
        self.pending[shard] = joined([*self.pending.get(shard, []), *spans])
        complete: Spans = [[-1, self.through]]
        for shards in {int(name.split("/")[1]) for name in self.pending}:
            complete += reduce(_common, (self.pending.get(shard_name(one, shards), []) for one in range(shards)))
        self.through = joined(complete)[0][1]
        ahead = {name: [span for span in held if span[1] > self.through] for name, held in self.pending.items()}
        self.pending = {name: held for name, held in ahead.items() if held}
        while len(self.ticks) > 1 and self.ticks[1][0] <= self.through + 1:
            del self.ticks[0]

    def rewind(self, offset: int, time: int) -> None:
        """Forget this offset and all after it. What comes before it was in the log by `time`."""
        self.through = min(self.through, offset - 1)
        kept = {name: _common(held, [[0, offset - 1]]) for name, held in self.pending.items()}
        self.pending = {name: held for name, held in kept.items() if held}
        self.witnesses = [one for one in self.witnesses if one[0] < offset - 1] + [[offset - 1, time]] * (offset > 0)
        if self.ticks:
            self.ticks = [*(tick for tick in self.ticks if tick[0] < offset), [offset, self.ticks[-1][1] + 1]]
