"""The way into a job: read each message, and let its frame in, drop it or refuse it."""

import itertools
import time
from collections.abc import Callable, Iterator

from mediastorm.errors import InputError
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.recognize.algorithm.admission import STALE, SUPERSEDED, Admission, Waiting
from mediastorm.recognize.messages import decode_frame, parse_frame
from mediastorm.recognize.pipeline.packets import DROPPED, PROBE, REFUSED, Packet
from mediastorm.recognize.pipeline.stage import Frame
from mediastorm.records.messages import check_size
from mediastorm.records.parsing.json_text import parse_json

NOT_LET_IN = -1  # the sequence of a packet that goes no further
# Flink starts a Python worker only at its first record, which takes seconds. On `acks`, this sends one to each.
WAKE = b'{"wake":true}'

_FORGET_SECONDS = 5  # after which a stream may begin again at any number


class FrameIntake:
    """Every frame comes out of `offer` or `done` once: with its pixels and a sequence, or as NOT_LET_IN."""

    def __init__(self, bound: float | None, clock: Callable[[], float] = time.time) -> None:
        self._admission, self._clock = Admission(bound), clock
        self._sequences = itertools.count()
        self._last: dict[str, tuple[int, float | None, float]] = {}  # number, time and arrival, oldest first

    def waiting(self) -> list[Packet]:
        return [one.frame.but(value=None) for one in self._admission.waiting.values()]

    def probes(self, count: int) -> list[Packet]:
        now = self._clock()
        return [Packet(next(self._sequences), now, Frame("", 0, now), status=PROBE) for _ in range(count)]

    def offer(
        self, payload: bytes | None, key: bytes | None, source: str, offset: int, arrived: float
    ) -> Iterator[Packet]:
        try:
            with blaming_the_message:
                check_size(payload)
                message = parse_frame(payload, key, offset)
        except InputError as error:
            yield Packet(NOT_LET_IN, arrived, Frame("", offset, arrived), source).failed(REFUSED, str(error))
            return
        frame = Frame(message.stream, message.number, arrived if message.time is None else message.time)
        packet = Packet(NOT_LET_IN, arrived, frame, source, value=message.image)
        if self._is_late(message.stream, message.number, message.time, arrived):
            yield packet.failed(DROPPED, "it came after a later frame of its stream, or twice")
        elif displaced := self._admission.offer(Waiting(message.stream, arrived, packet)):
            yield displaced.frame.failed(DROPPED, SUPERSEDED)
        yield from self._admit()

    def done(self, sequence: int) -> Iterator[Packet]:
        self._admission.left(sequence, self._clock())
        yield from self._admit()

    def _is_late(self, stream: str, number: int, when: float | None, arrived: float) -> bool:
        while self._last and arrived - self._last[oldest := next(iter(self._last))][2] > _FORGET_SECONDS:
            del self._last[oldest]
        if last := self._last.get(stream):
            began_again = when is not None and last[1] is not None and when > last[1] and number < last[0]
            if number <= last[0] and not began_again:
                return True
            del self._last[stream]
        self._last[stream] = number, when, arrived
        return False

    def _admit(self) -> Iterator[Packet]:
        for stale in self._admission.take_stale(self._clock()):
            yield stale.frame.failed(DROPPED, STALE)
        while chosen := self._admission.take_next(now := self._clock()):
            packet: Packet = chosen.frame
            try:
                with blaming_the_message:
                    picture = decode_frame(packet.value)
            except InputError as error:
                yield packet.failed(REFUSED, str(error))
                continue
            sequence, (height, width) = next(self._sequences), picture.rgb.shape[:2]
            self._admission.entered(sequence, now)
            frame = Frame(packet.frame.stream, packet.frame.number, packet.frame.time, width, height)
            yield packet.but(sequence=sequence, frame=frame, scale=picture.step, value=picture.rgb)


def done_in(ack: bytes | None) -> int | None:
    """The sequence number of the frame that has left the pipeline, if the message says so."""
    found = parse_json(ack or b"")
    return found["done"] if isinstance(found, dict) and type(found.get("done")) is int else None
