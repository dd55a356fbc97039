"""Works off the `overflow` topic, which has what was shed, as fast as the chain has capacity to spare."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import orjson
import pyarrow as pa
from kafka import TopicPartition

from mediastorm.errors import InputError
from mediastorm.filter.items import Batch, Read, read_messages
from mediastorm.filter.model import Chain
from mediastorm.io.kafka.log import Entry, Log
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records, column
from mediastorm.records.hashing import hash_ids
from mediastorm.records.messages import Message, Messages
from mediastorm.records.stamps import among
from mediastorm.runtime.contract import Binding
from mediastorm.settings import Settings

_BUSIEST = 0.8  # with new and retried items together
_MOST_ITEMS, _MOST_BYTES = 20_000, 32 * 2**20  # at a time
_SETTLED_SECONDS = 120  # by when an item has left the chain, and a checkpoint has passed it


class _Header(msgspec.Struct):
    sequences: list[int]


class Writes:
    """The ids that were read while something waited in the overflow, in 16 bytes each.

    An item that was shed must not undo a later write or delete of its id.
    """

    def __init__(self) -> None:
        self._parts: deque[tuple[np.ndarray, np.ndarray]] = deque()  # hashes and sequences
        self._new: list[tuple[str, int]] = []

    def add(self, ids: list[str], sequences: list[int]) -> None:
        self._new += zip(ids, sequences, strict=True)
        if len(self._new) > _MOST_ITEMS:
            self._pack()

    def forget(self, before: float) -> None:
        self._pack()
        while self._parts and self._parts[0][1].max() < before * 1e6:
            self._parts.popleft()

    def latest(self, ids: list[str]) -> np.ndarray:
        self._pack()
        wanted, places = np.unique(hash_ids(pa.array(ids, pa.string())), return_inverse=True)
        latest = np.zeros(len(wanted), np.int64)
        for hashes, sequences in self._parts:
            found = among(hashes, wanted)
            np.maximum.at(latest, wanted.searchsorted(hashes[found]), sequences[found])
        return latest[places]

    def _pack(self) -> None:
        if self._new:
            ids, sequences = zip(*self._new, strict=True)
            part, self._new = (hash_ids(pa.array(ids, pa.string())), np.array(sequences, np.int64)), []
            if self._parts and len(self._parts[-1][0]) < _MOST_ITEMS:
                hashes, earlier = self._parts.pop()
                part = np.r_[hashes, part[0]], np.r_[earlier, part[1]]
            self._parts.append(part)


class Overflow(contextlib.AbstractContextManager):
    """`position` is the offset of the next message, and how many of its items are done. The job checkpoints it."""

    def __init__(self, settings: Settings, binding: Binding, chain: Chain) -> None:
        self._log, self._chain, self._group = Log(settings), chain, f"{binding.group}.overflow"
        self._place, self._decisions = (TopicPartition(binding.topics[kind], 0) for kind in ("overflow", "decisions"))
        self.position: tuple[int, int] | None = None
        self.waiting = 0  # messages
        self._writes, self._known_since = Writes(), time.time()
        self._arrivals, self._is_behind, self._looked, self._allowed = 0, False, time.time(), 0.0
        self._passed: deque[tuple[float, int]] = deque()  # when each offset was reached

    def __exit__(self, *_: object) -> None:
        self._log.__exit__()

    def note(self, batch: Batch) -> None:
        """Of the input."""
        self._writes.add(batch.ids, batch.sequences.tolist())
        self._arrivals += len(batch.sequences)
        self._is_behind |= time.time() - batch.arrived > self._chain.options.deadline / 3

    def work_off(self, room: tuple[float, ...]) -> tuple[Read, int]:
        """The items to judge again now, and how many others were superseded. `room` is as the planner gives it."""
        now, topics, place = time.time(), self._log.topics, self._place
        self._allow(room, now)
        self.position = self.position or (max(topics.committed(self._group).get(place, 0), 0), 0)
        end, offset = topics.next_offsets([place])[place], self.position[0]
        read: Read = self._read(min(offset, end), end) if offset != end and self._allowed >= 1 else ([], [])
        self.waiting = max(end - self.position[0], 0)
        batches, superseded = self._still_wanted(read[0])
        if not self.waiting and not read[0] and now - self._longest_stay > self._known_since:
            self._known_since = now - self._longest_stay
            self._writes.forget(self._known_since)
        self._commit(now, self.position[0])
        return (batches, read[1]), superseded

    @property
    def _longest_stay(self) -> float:
        return self._chain.options.deadline + _SETTLED_SECONDS

    def _allow(self, room: tuple[float, ...], now: float) -> None:
        trained = min(sum(min(one, 1 / stage.seconds) for one in stage.capacity) for stage in self._chain.stages)
        usual, whole_way = room or (trained, trained)
        seconds = max(now - self._looked, 1e-3)
        spare = 0 if self._is_behind else whole_way * max(_BUSIEST - self._arrivals / seconds / usual, 0)
        self._allowed = min(self._allowed % 1 + spare * min(seconds, 1), _MOST_ITEMS)
        self._arrivals, self._is_behind, self._looked = 0, False, now

    def _read(self, offset: int, end: int) -> Read:
        batches, refusals, size = list[Batch](), list[Refusal](), 0
        if (first := self._log.topics.first_offsets([self._place])[self._place]) > offset:
            reason = f"{first - offset:,} messages expired before there was capacity for them; raise its retention.ms"
            refusals.append(Refusal(f"{self._place.topic} partition 0 offset {offset}", reason))
        done = self.position[1] if self.position and self.position[0] == max(offset, first) else 0
        for entry in self._entries(self._place, range(max(offset, first), end)):
            if self._allowed < 1 or size > _MOST_BYTES:
                self.position = entry.offset, 0
                return batches, refusals
            (own, refused), size, start = self._parse(entry), size + len(entry.value or b""), 0
            refusals += [] if done else refused
            for batch in own:
                rows = np.arange(len(batch.deleted))[max(done - start, 0) :][: int(self._allowed)]
                batches += [batch.take(rows)] if len(rows) else []
                start, done, self._allowed = start + len(batch.deleted), done + len(rows), self._allowed - len(rows)
            if done < start:
                self.position = entry.offset, done
                return batches, refusals
            done = 0
        self.position = end, 0
        return batches, refusals

    def _parse(self, entry: Entry) -> Read:
        header, _, payload = (entry.value or b"").partition(b"\n")
        messages = Messages.of([Message(payload, 0, entry.offset, int(time.time() * 1000))])
        try:
            with blaming_the_message:
                sequences = np.array(msgspec.json.decode(header, type=_Header).sequences, np.int64)
                ((batches, refusals),) = read_messages(self._chain, self._place.topic, messages, _no_path)
                return [replace(one, sequences=sequences[_rows(one)], retried=True) for one in batches], refusals
        except InputError as error:
            reason = f"only the job may write to this topic; send items to its input ({error})"
            return [], [Refusal(messages.place(self._place.topic, 0), reason)]

    def _still_wanted(self, batches: list[Batch]) -> tuple[list[Batch], int]:
        if not batches:
            return [], 0
        sequences = np.concatenate([batch.sequences for batch in batches])
        if (oldest := sequences.min() / 1e6) < self._known_since:
            self._recall(oldest - self._longest_stay)
        stale = self._writes.latest([id for batch in batches for id in batch.ids]) > sequences
        parts = np.split(~stale, np.cumsum([len(batch.sequences) for batch in batches])[:-1])
        wanted = [batch.take(np.flatnonzero(own)) for batch, own in zip(batches, parts, strict=True) if own.any()]
        return wanted, int(stale.sum())

    def _recall(self, since: float) -> None:
        """What was read before this process began, or has been forgotten, is known by its decisions."""
        topics, place = self._log.topics, self._decisions
        first, end = topics.offsets_since([place], since)[place], topics.next_offsets([place])[place]
        for entry in self._entries(place, range(first if first >= 0 else end, end)):
            with contextlib.suppress(orjson.JSONDecodeError, LookupError, TypeError):  # not the job's own
                lines: list[dict[str, Any]] = [*map(orjson.loads, (entry.value or b"").splitlines())]
                self._writes.add([str(line["id"]) for line in lines], [int(line["sequence"]) for line in lines])
        self._known_since = since

    def _entries(self, place: TopicPartition, offsets: range) -> Iterator[Entry]:
        for entries in self._log.read(place, offsets):
            yield from entries

    def _commit(self, now: float, offset: int) -> None:
        """For a job that starts with no saved state, as after a new training."""
        if not self._passed or self._passed[-1][1] != offset:
            self._passed.append((now, offset))
        if len(self._passed) > 1 and now - self._passed[1][0] > self._longest_stay:
            self._passed.popleft()
            self._log.topics.commit(self._group, self._place, self._passed[0][1])


def _rows(batch: Batch) -> np.ndarray:
    return column(batch.content.table, "row") if isinstance(batch.content, Records) else np.zeros(1, int)


def _no_path(path: str) -> Any:
    raise InputError("it names a path")
