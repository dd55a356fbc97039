"""Which offsets of a partition are searchable. A message counts once every shard has published its slice.

A lane, "1/2", is the second of two shards. Lanes of different counts can be pending together after a change of
parallelism. Adding the same offsets twice changes nothing, so a replay counts nothing twice.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

WHOLE = "0/1"  # the lane of a message that was not cut

Spans = list[list[int]]  # [first, last], both included


def lane_name(shard: int, shards: int) -> str:
    return f"{shard}/{shards}"


def joined(spans: Iterable[Sequence[int]]) -> Spans:
    result: Spans = []
    for first, last in sorted(map(tuple, spans)):
        if result and first <= result[-1][1] + 1:
            result[-1][1] = max(result[-1][1], last)
        else:
            result.append([first, last])
    return result


def _common(left: Spans, right: Spans) -> Spans:
    result, i, j = [], 0, 0
    while i < len(left) and j < len(right):
        first, last = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if first <= last:
            result.append([first, last])
        i, j = (i + 1, j) if left[i][1] < right[j][1] else (i, j + 1)
    return result


@dataclass
class Progress:
    through: int = -1
    pending: dict[str, Spans] = field(default_factory=dict)

    def add(self, lane: str, spans: Spans) -> None:
        self.pending[lane] = joined([*self.pending.get(lane, []), *spans])
        complete: Spans = [[-1, self.through]]
        for shards in {int(name.split("/")[1]) for name in self.pending}:
            complete += reduce(_common, (self.pending.get(lane_name(shard, shards), []) for shard in range(shards)))
        self.through = joined(complete)[0][1]
        ahead = {name: [span for span in held if span[1] > self.through] for name, held in self.pending.items()}
        self.pending = {name: held for name, held in ahead.items() if held}
