"""The messages of the `control` topic: the tuner's points, and the user's pins."""

import codecs
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from mediastorm.errors import InputError, UsageError
from mediastorm.filter.algorithm.trellis import Plan
from mediastorm.filter.model import Chain
from mediastorm.filter.stage_file import is_point
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.records.parsing.json_text import parse_json

_LONGEST = 2**18
_EXAMPLE = 'send {"stage": NAME, "point": a false-alarm rate from 0 to 1, or "auto"}'


@dataclass(frozen=True)
class Pin:
    stage: int
    point: float | None  # None lets the stage learn again


@dataclass(frozen=True)
class Points:
    interval: int
    plan: Plan


def encode_points(chain: Chain, points: Points) -> bytes:
    stages = {
        stage.name: {"points": played.tolist(), "routes": routes.tolist()}
        for stage, played, routes in zip(chain.stages, points.plan.points, points.plan.routes, strict=True)
    }
    return orjson.dumps({"model": chain.id, "interval": points.interval, "stages": stages})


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
    return Pin(chain.stage_number(stage), None if point == "auto" else float(point))


def _points(chain: Chain, fields: dict[str, Any]) -> Points:
    trellis, plan = chain.trellis, Plan([], [])
    try:
        for stage, senders, replicas in zip(chain.stages, (1, *trellis.replicas), trellis.replicas, strict=False):
            given = fields["stages"][stage.name]
            plan.points.append(np.array(given["points"], float).reshape(replicas, trellis.streams))
            plan.routes.append(np.array(given["routes"], float).reshape(senders, replicas))
        shares = all(((array >= 0) & (array <= 1)).all() for array in (*plan.points, *plan.routes))
        if shares and type(fields["interval"]) is int:
            return Points(fields["interval"], plan)
    except (LookupError, TypeError, ValueError):
        pass
    raise InputError(f"its points do not fit this filter; to pin one, {_EXAMPLE}")
