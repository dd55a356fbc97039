"""Ends each interval: turns the nodes' reports into the shared utility, and hands that to each node's learner."""

import math
from typing import Any

import numpy as np
import orjson

from mediastorm.filter.algorithm.learners import LEARNERS, TIGHTEST, LearnerGroup
from mediastorm.filter.algorithm.meters import Rates, loads, should_retreat, timely_shares
from mediastorm.filter.algorithm.trellis import shared_utility, stream_utilities
from mediastorm.filter.control import Pin, Points, encode_points, parse_control
from mediastorm.filter.model import Chain

COUNTS = ("read", "accepted", "rejected", "shed", "refused")

_LEAST_ITEMS = 20  # An interval lasts until it has had so many.
_RESEND_SECONDS = 3

Sent = list[tuple[str, bytes]]  # messages, each with its kind of topic


class Tuner:
    def __init__(self, chain: Chain, saved: bytes | None = None) -> None:
        self._chain, self._trellis = chain, chain.trellis
        self._group = LearnerGroup(self._trellis, chain.options.learner, [stage.start for stage in chain.stages])
        self._interval, self.counts = 0, dict.fromkeys(COUNTS, 0)
        self._pins: list[float | None] = [None] * len(chain.stages)
        self._measured: dict[str, Any] = {"utility": None, "rate": None, "nodes": []}
        if saved:
            state = orjson.loads(saved)
            self._interval, self.counts, self._pins = state["interval"], state["counts"], state["pins"]
            self._group.learners = [LEARNERS[chain.options.learner](**fields) for fields in state["learners"]]
        self._reports: dict[tuple[int, int], dict[str, Any]] = {}
        self._sent, self._complete = -math.inf, math.inf  # when the points went out, and when all nodes had them
        self._rates, self._arrivals = Rates(self._trellis.streams), np.zeros(self._trellis.streams)
        self._fresh, self._counted_to = 0, math.inf

    def saved(self) -> bytes:
        learners = [vars(learner) for learner in self._group.learners]
        state = {"interval": self._interval, "counts": self.counts, "pins": self._pins, "learners": learners}
        return orjson.dumps({"version": 1, **state})

    def control(self, payload: bytes | None, now: float) -> Sent:
        """Raises InputError."""
        message = parse_control(self._chain, payload)
        if not isinstance(message, Pin):
            return []
        self._pins[message.stage] = message.point
        for learner in self._group.learners:
            learner.restart()
        return self._next_interval(now)

    def note(self, note: dict[str, Any], now: float) -> Sent:
        for name, count in note.get("counts", {}).items():
            self.counts[name] += count
        if arrivals := note.get("arrivals"):
            self._arrivals, self._fresh = self._arrivals + arrivals, self._fresh + sum(arrivals)
            self._counted_to = min(self._counted_to, now)
        if (report := note.get("report")) and report["interval"] == self._interval:
            self._reports[report["stage"], report["replica"]] = report
        if len(self._reports) < sum(self._trellis.replicas):
            # At the start, and after a restore, when the topic may hold later points than this state does.
            return [self._points(now)] if now - self._sent > _RESEND_SECONDS else []
        self._complete = min(self._complete, now)
        if now - self._complete < self._chain.options.interval or self._fresh < _LEAST_ITEMS:
            return []
        utilities = self._utilities(now)
        self._group.learn(utilities, np.random.default_rng([self._chain.options.seed, self._interval]))
        return self._next_interval(now)

    def status(self) -> dict[str, Any]:
        """`utility`, `rate` and `nodes` are of the interval that ended last."""
        plan = self._trellis.plan(self._group.baseline())
        baseline = {
            stage.name: {"points": points.tolist(), "routes": routes.tolist(), "pin": pin}
            for stage, points, routes, pin in zip(self._chain.stages, plan.points, plan.routes, self._pins, strict=True)
        }
        return {"interval": self._interval, **self.counts, **self._measured, "baseline": baseline}

    def _next_interval(self, now: float) -> Sent:
        for stage, learner in zip(self._group.stages, self._group.learners, strict=True):
            if stage >= 0 and (pin := self._pins[stage]) is not None:
                learner.hold(pin)
        self._interval, self._reports, self._complete, self._fresh = self._interval + 1, {}, math.inf, 0
        return [self._points(now), ("status", orjson.dumps(self.status()))]

    def _points(self, now: float) -> tuple[str, bytes]:
        self._sent = now
        return "control", encode_points(self._chain, Points(self._interval, self._trellis.plan(self._group.played())))

    def _utilities(self, now: float) -> list[float]:
        options, plan = self._chain.options, self._trellis.plan(self._group.played())
        rates = self._rates.update(self._arrivals, max(now - self._counted_to, options.interval))
        self._arrivals, self._counted_to = np.zeros_like(self._arrivals), now
        throughputs, goodputs, services, late = map(self._layers, ("throughput", "goodput", "service", "late"))
        load = loads(rates, plan.routes, throughputs, services)
        late[0] *= 0  # No point or route can help an item that is late before the first stage.
        timely = timely_shares(load, late)
        of_streams = stream_utilities(plan.routes, throughputs, goodputs, timely, options.false_alarm_cost)
        utilities = shared_utility(of_streams, rates, np.array(list(options.streams.values())), options.objective)
        loose = [pin is None and points.max() > TIGHTEST for pin, points in zip(self._pins, plan.points, strict=True)]
        if should_retreat(load, loose):
            utilities = np.zeros_like(utilities)
        nodes = [
            {"stage": self._chain.stages[stage].name, "replica": replica, "load": float(load[stage][replica, 0])}
            | {key: report[key] for key in ("throughput", "goodput", "delay", "late")}
            for (stage, replica), report in sorted(self._reports.items())
        ]
        self._measured = {"utility": float(utilities[0]), "rate": float(rates.sum()), "nodes": nodes}
        return utilities.tolist()

    def _layers(self, key: str) -> list[np.ndarray]:
        return [
            np.array([self._reports[stage, replica][key] for replica in range(count)], float).reshape(count, -1)
            for stage, count in enumerate(self._trellis.replicas)
        ]
