"""The messages of the `control` topic: the tuner's points, and the user's pins."""

import codecs
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import orjson

from mediastorm.errors import InputError, UsageError
from mediastorm.filter.algorithm.feedback import NO_CORRECTION, Correction
from mediastorm.filter.algorithm.trellis import Plan
from mediastorm.filter.model import Chain
from mediastorm.filter.stage_file import is_point
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.records.parsing.json_text import parse_json
from mediastorm.toml_schema import Finite, Positive

_LONGEST = 2**18
_EXAMPLE = 'send {"stage": NAME, "point": a false-alarm rate from 0 to 1, or "auto"}'


@dataclass(frozen=True)
class Pin:
    stage: int
    point: float | None  # None lets the stage learn again


@dataclass(frozen=True)
class Points:
    """The start of an interval. Nodes with learners of their own take only the utilities from it."""

    interval: int
    plan: Plan
    corrections: tuple[Correction, ...]  # of each stage's scores
    utilities: tuple[float, ...] = ()  # of the interval before, as each stage found it
    room: tuple[float, ...] = ()  # as the planner gives it


def resting_points(chain: Chain) -> Points:
    return Points(-1, chain.trellis.resting([one.start for one in chain.stages]), (NO_CORRECTION,) * len(chain.stages))


def encode_points(chain: Chain, points: Points) -> bytes:
    plan = points.plan
    stages = {
        stage.name: {
            "points": plan.points[at].tolist(),
            "routes": plan.routes[at].tolist(),
            "keeps": plan.keep(at).tolist(),
            "correction": points.corrections[at],
        }
        for at, stage in enumerate(chain.stages)
    }
    shared = {"utilities": points.utilities, "room": points.room}
    return orjson.dumps({"model": chain.id, "interval": points.interval, "stages": stages, **shared})


def parse_control(chain: Chain, payload: bytes | None) -> Pin | Points | None:
    """None for the points of an earlier training. Raises InputError."""
    payload = (payload or b"").removeprefix(codecs.BOM_UTF8)
    if len(payload) > _LONGEST:
        raise InputError(f"it has {len(payload):,} bytes; {_EXAMPLE}")
    with blaming_the_message:
        fields = parse_json(payload)
        if isinstance(fields, dict) and "model" in fields:
            return _points(chain, fields) if fields["model"] == chain.id else None
        if not isinstance(fields, dict) or set(fields) != {"stage", "point"}:
            raise InputError(f"it is {payload[:80]!r}; {_EXAMPLE}")
        return checked_pin(chain, fields["stage"], fields["point"])


def checked_pin(chain: Chain, stage: object, point: Any) -> Pin:
    if point != "auto" and not is_point(point):
        raise UsageError(f'the point is {point!r:.80}; give a false-alarm rate from 0 to 1, or "auto"')
    low, high = chain.stages[number := chain.stage_number(stage)].bounds
    if point != "auto" and not low <= point <= high:
        raise UsageError(f"the point {point} is outside the bounds of {stage}; give one from {low} to {high}")
    return Pin(number, None if point == "auto" else float(point))


def _points(chain: Chain, fields: dict[str, Any]) -> Points:
    trellis, points, routes, keeps, corrections = chain.trellis, [], [], [], []
    try:
        for at, stage in enumerate(chain.stages):
            given, linked = fields["stages"][stage.name], trellis.linked(at)
            points.append(np.array(given["points"], float).reshape(trellis.replicas[at], trellis.streams))
            routes.append(np.array(given["routes"], float).reshape(linked.shape))
            keeps.append(np.broadcast_to(np.array(given.get("keeps", 1), float), points[-1].shape))
            corrections.append(msgspec.convert(given.get("correction", NO_CORRECTION), tuple[Positive, Finite]))
        utilities = msgspec.convert(fields.get("utilities", ()), tuple[Finite, ...])
        room = msgspec.convert(fields.get("room", ()), tuple[Positive, ...])
        shares = all(((array >= 0) & (array <= 1)).all() for array in (*points, *routes, *keeps))
        if shares and type(fields["interval"]) is int and len(utilities) in (0, len(points)) and len(room) in (0, 2):
            return Points(fields["interval"], Plan(points, routes, keeps), tuple(corrections), utilities, room)
    except (LookupError, TypeError, ValueError):
        pass
    raise InputError(f"its points do not fit this filter; to pin one, {_EXAMPLE}")
