"""What became of a frame: its outcome, and its events."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from mediastorm.pipeline.packets import PROCESSED, REFUSED, Packet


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
