"""The adapters between stages: deal a frame out to workers, gather its parts again, and restore the order."""

import collections
import dataclasses
import zlib

import numpy as np

from mediastorm.recognize.algorithm.tiles import cut_tiles
from mediastorm.recognize.pipeline.packets import DROPPED, PROBE, PROCESSED, REFUSED, Packet
from mediastorm.recognize.pipeline.template import GATHERING, Stage

_PATIENCE = 0.85  # of the bound: then a frame stops waiting for another, and still has time to get out
_REMEMBERED = 10_000


def deal(packet: Packet, stage: Stage, workers: int) -> list[tuple[int, Packet]]:
    """What goes to which of the stage's workers. For the adapter "split", the packet's value is already its parts."""
    if stage.via == "duplicate":
        return [(worker, packet.but(part=worker, parts=workers)) for worker in range(workers)]
    parts = _tiles(packet, stage) if stage.via == "tiles" else [packet]
    if stage.via == "split" and packet.status == PROCESSED:
        parts = [packet.but(part=at, parts=len(packet.value), value=value) for at, value in enumerate(packet.value)]
    sticks = stage.sticky and packet.status != PROBE
    turn = zlib.crc32(packet.frame.stream.encode()) if sticks else packet.sequence
    # The turn moves on with each frame, so that no worker always gets the busy middle of the picture.
    return [((turn + (0 if stage.via in GATHERING else part.part)) % workers, part) for part in parts]


def _tiles(packet: Packet, stage: Stage) -> list[Packet]:
    count = stage.tiles[0] * stage.tiles[1]
    if not (isinstance(packet.value, np.ndarray) and packet.value.ndim in (2, 3)):
        packet = packet.failed(REFUSED, f"the stage {packet.stage} gave no picture to cut into tiles")
        return [packet.but(part=part, parts=count) for part in range(count)]
    return [
        packet.but(part=part, parts=count, frame=dataclasses.replace(packet.frame, tile=tile), value=pixels)
        for part, (tile, pixels) in enumerate(cut_tiles(packet.value, *stage.tiles, stage.overlap))
    ]


class Merge:
    """Gives one packet for each frame. Its value is the list of its parts' packets, by input and then by part."""

    def __init__(self, inputs: tuple[str, ...], bound: float | None) -> None:
        self._inputs, self._bound = inputs, bound
        self._waiting: dict[int, list[Packet]] = {}
        self._given_up: collections.deque[int] = collections.deque(maxlen=_REMEMBERED)

    def add(self, packet: Packet) -> list[Packet]:
        if packet.sequence not in self._waiting and packet.sequence in self._given_up:
            return []
        parts = self._waiting.setdefault(packet.sequence, [])
        parts.append(packet)
        expected = {part.stage: part.parts for part in parts}
        if len(expected) < len(self._inputs) or len(parts) < sum(expected.values()):
            return []
        return [self._whole(packet.sequence)]

    def due(self) -> float | None:
        firsts = (parts[0] for parts in self._waiting.values() if parts[0].status != PROBE)
        return min((first.arrived + self._bound for first in firsts), default=None) if self._bound else None

    def expire(self, now: float) -> list[Packet]:
        firsts = [parts[0] for parts in self._waiting.values() if parts[0].status != PROBE]
        overdue = [first.sequence for first in firsts if self._bound and now >= first.arrived + self._bound]
        self._given_up.extend(overdue)
        return [
            self._whole(sequence).failed(DROPPED, "a part of it was lost, or came too late") for sequence in overdue
        ]

    def _whole(self, sequence: int) -> Packet:
        parts = sorted(self._waiting.pop(sequence), key=lambda part: (self._inputs.index(part.stage), part.part))
        lead = next((part for part in parts if part.status != PROCESSED), parts[0].but(value=parts))
        return lead.but(part=0, parts=1, frame=dataclasses.replace(lead.frame, tile=None))


class Order:
    """Gives frames in the order in which they were let in. One that others could not wait for is dropped."""

    def __init__(self, bound: float | None) -> None:
        self._bound, self._next = bound, 0
        self._waiting: dict[int, Packet] = {}

    def add(self, packet: Packet) -> list[Packet]:
        if packet.sequence < self._next:
            return [packet.failed(DROPPED, "it took so long that later frames went ahead")]
        self._waiting[packet.sequence] = packet
        return self._release(-1)

    def due(self) -> float | None:
        if not self._bound or not self._waiting:
            return None
        return min(packet.arrived for packet in self._waiting.values()) + _PATIENCE * self._bound

    def expire(self, now: float) -> list[Packet]:
        limit = now - _PATIENCE * self._bound if self._bound else -np.inf
        return self._release(max((at for at, packet in self._waiting.items() if packet.arrived <= limit), default=-1))

    def _release(self, through: int) -> list[Packet]:
        ready = []
        for sequence in sorted(self._waiting):
            if sequence > max(self._next, through):
                break
            ready.append(self._waiting.pop(sequence))
            self._next = sequence + 1
        return ready
