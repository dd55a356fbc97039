"""What travels between stages (a frame's value, or the reason why it has none), and what became of a frame."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from mediastorm.index.storage import rows
from mediastorm.recognize.algorithm.tiles import Tile
from mediastorm.recognize.pipeline.stage import Frame

DROPPED, REFUSED, PROCESSED = "dropped", "refused", "processed"
PROBE = "probe"  # the status of a packet that only wakes the workers on its way

_BUFFER = "\0buffer"


@dataclass(frozen=True)
class Packet:
    sequence: int  # counts the frames that were let in, over all streams
    arrived: float
    frame: Frame
    source: str = ""  # the frame's place in its topic or file
    scale: int = 1  # pixels of the original along one of the frame's
    stage: str = ""  # the one that it comes from
    part: int = 0
    parts: int = 1
    status: str = PROCESSED  # with any other, it has no value and stages pass it on untouched
    reason: str = ""
    value: Any = None

    def but(self, **changes: Any) -> "Packet":
        return dataclasses.replace(self, **changes)

    def failed(self, status: str, reason: str) -> "Packet":
        return self.but(status=status, reason=reason, value=None) if self.status == PROCESSED else self


def encode_packet(packet: Packet) -> bytes:
    """Raises TypeError for a value that cannot travel."""
    buffers: list[Any] = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bytes):
            buffers.append(value)
            return {_BUFFER: [len(buffers) - 1, None, None]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8))
            return {_BUFFER: [len(buffers) - 1, value.dtype.str, value.shape]}
        raise TypeError(f"it gave a {type(value).__name__}; give arrays of numbers, bytes, and what JSON can hold")

    text = json.dumps(vars(packet) | {"frame": vars(packet.frame)}, default=set_aside)
    return rows.frame({}, [text.encode(), *buffers])


def decode_packet(data: bytes | memoryview) -> Packet:
    text, *buffers = rows.unframe(data)[1]

    def take_back(found: dict[str, Any]) -> Any:
        if _BUFFER not in found:
            return found
        at, kind, shape = found[_BUFFER]
        return bytes(buffers[at]) if kind is None else np.frombuffer(buffers[at], kind).reshape(shape).copy()

    fields = json.loads(bytes(text), object_hook=take_back)
    tile = fields["frame"].pop("tile")
    return Packet(**fields | {"frame": Frame(**fields["frame"], tile=tile and Tile(tile[0], tile[1], tuple(tile[2])))})


@dataclass(frozen=True)
class Result:
    packet: Packet
    events: list[dict[str, Any]]

    def outcome(self, now: float) -> dict[str, Any]:
        packet = self.packet
        outcome = _identity(packet) | {"status": packet.status, "latency": round(now - packet.arrived, 4)}
        return outcome | ({"events": len(self.events)} if packet.status == PROCESSED else {"reason": packet.reason})

    def refusal(self) -> dict[str, Any]:
        return {"source": self.packet.source, "id": self.packet.frame.stream or None, "reason": self.packet.reason}


def result_of(packet: Packet) -> Result:
    """`packet` is merged from the last stages, or has failed."""
    events = []
    for part in packet.value or ():
        try:
            events += events_of(part)
        except Exception as error:  # it is whatever the user's stage gave
            wanted = "a last stage gives a list of dictionaries that JSON can hold, and an outline is [[x, y], ...]"
            return Result(packet.failed(REFUSED, f"the stage {part.stage} gave no events ({error}); {wanted}"), [])
    return Result(packet.but(value=None), events)


def events_of(part: Packet) -> list[dict[str, Any]]:
    events = []
    for event in [part.value] if isinstance(part.value, dict) else [] if part.value is None else part.value:
        if not isinstance(event, dict):
            raise TypeError(f"it gave a {type(event).__name__}")
        event = _identity(part) | event | _identity(part) | {"type": str(event.get("type", part.stage))}
        if "outline" in event:
            outline = np.array(event["outline"], float)
            if outline.ndim != 2 or outline.shape[1] != 2 or not outline.size or not np.isfinite(outline).all():
                raise ValueError("its outline is not a list of points")
            event["outline"] = ((outline + 0.5) * part.scale).round(1)
        events.append(orjson.loads(orjson.dumps(event, option=orjson.OPT_SERIALIZE_NUMPY)))
    return events


def _identity(packet: Packet) -> dict[str, Any]:
    return {"stream": packet.frame.stream, "frame": packet.frame.number, "time": packet.frame.time}
