"""Ends each interval: turns the nodes' reports into the shared utility, and for the default learner into a plan."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import orjson

from mediastorm.filter.algorithm.feedback import NO_CORRECTION, Feedback, uncorrected
from mediastorm.filter.algorithm.learners import TIGHTEST
from mediastorm.filter.algorithm.meters import Rates, loads, should_retreat, timely_shares
from mediastorm.filter.algorithm.planner import PLANNED, Forecast, Planner
from mediastorm.filter.algorithm.trellis import Plan, shared_utility, stream_utilities
from mediastorm.filter.control import Pin, Points, encode_points, parse_control, resting_points
from mediastorm.filter.model import Chain

COUNTS = ("read", "accepted", "rejected", "shed", "refused", "retried", "superseded", "drifted")

_LEAST_ITEMS = 20  # An interval lasts until it has had so many,
_LONGEST_TIGHT = 5  # or while a stage is tightened for so many times its least length.
_RESEND_SECONDS = 3

Sent = list[tuple[str, bytes]]  # messages, each with its kind of topic


class Tuner:
    def __init__(self, chain: Chain, saved: bytes | None = None) -> None:
        self._chain, self._trellis, self._is_planned = chain, chain.trellis, chain.options.learner == PLANNED
        state = orjson.loads(saved or b"{}")
        points = parse_control(chain, state["points"].encode()) if "points" in state else None
        self._points = replace(
            points if isinstance(points, Points) else resting_points(chain), interval=state.get("interval", 0)
        )
        self.counts: dict[str, int] = dict.fromkeys(COUNTS, 0) | state.get("counts", {})
        self._pins: list[float | None] = state.get("pins", [None] * len(chain.stages))
        self._feedback, self._baseline = Feedback(**state.get("feedback", {})), self._points.plan
        self._measured: dict[str, Any] = {"utility": None, "rate": None, "nodes": [], "drift": False}
        self._reports: dict[tuple[int, int], dict[str, Any]] = {}
        self._sent, self._complete = -math.inf, math.inf  # when the points went out, and when all nodes had them
        self._rates, self._arrivals = Rates(self._trellis.streams), np.zeros(self._trellis.streams)
        self._fresh, self._counted_to, self._waiting = 0, math.inf, state.get("waiting", 0)

    def saved(self) -> bytes:
        state = {"interval": self._points.interval, "counts": self.counts, "pins": self._pins, "waiting": self._waiting}
        points = encode_points(self._chain, self._points).decode()
        return orjson.dumps({"version": 1, **state, "points": points, "feedback": self._feedback})

    def control(self, payload: bytes | None, now: float) -> Sent:
        """Raises InputError."""
        message = parse_control(self._chain, payload)
        if not isinstance(message, Pin):
            return []
        self._pins[message.stage] = message.point
        return self._next_interval(now, utilities=())

    def note(self, note: dict[str, Any], now: float) -> Sent:
        for name, count in note.get("counts", {}).items():
            self.counts[name] += count
        self._waiting = note.get("waiting", self._waiting)
        if arrivals := note.get("arrivals"):
            self._arrivals = self._arrivals + arrivals
            self._fresh += sum(arrivals) + note.get("counts", {}).get("retried", 0)
            self._counted_to = min(self._counted_to, now)
        if labelled := note.get("labelled"):
            self._feedback.add(*map(np.array, labelled))
        if (report := note.get("report")) and report["interval"] == self._points.interval:
            self._reports[report["stage"], report["replica"]] = report
        if len(self._reports) < len(self._trellis.nodes()):
            # At the start, and after a restore, when the topic may hold later points than this state does.
            return [self._message(now)] if now - self._sent > _RESEND_SECONDS else []
        self._complete = min(self._complete, now)
        lengths = (now - self._complete) / self._chain.options.interval
        is_tight = any(keep.min() < 1 for keep in self._points.plan.keeps or ())
        if lengths < 1 or (self._fresh < _LEAST_ITEMS and not (is_tight and lengths > _LONGEST_TIGHT)):
            return []
        return self._end_interval(now)

    def recalibrate(self, now: float) -> Sent:
        """Begin an interval with what the labels so far have shown. Every interval's end does that too."""
        return self._next_interval(now, utilities=())

    def status(self) -> dict[str, Any]:
        """`utility`, `rate`, `drift` and `nodes` are of the interval that ended last."""
        plan = self._baseline
        baseline = {
            stage.name: {"points": plan.points[at].tolist(), "routes": plan.routes[at].tolist(), "pin": self._pins[at]}
            | {"keeps": plan.keep(at).tolist()}
            for at, stage in enumerate(self._chain.stages)
        }
        more = {"waiting": self._waiting, "labels": dict(self._feedback.tally), "baseline": baseline}
        return {"interval": self._points.interval, **self.counts, **self._measured, **more}

    def _end_interval(self, now: float) -> Sent:
        options, plan = self._chain.options, self._points.plan
        rates = self._rates.update(self._arrivals, max(now - self._counted_to, options.interval))
        rates = rates if rates.any() else rates + 1e-9
        self._arrivals, self._counted_to = np.zeros_like(self._arrivals), now
        weights = np.array(list(options.streams.values()))
        shared = partial(shared_utility, rates=rates, weights=weights, objective=options.objective)
        passing, precisions, least, service, cost = map(
            self._layers, ("passing", "precisions", "least", "service", "cost")
        )
        precisions = [one.reshape(len(one), len(rates), -1) for one in precisions]
        forecasts = [*map(Forecast, passing, precisions, least, service, cost)]
        planner = Planner(self._trellis, forecasts, options.false_alarm_cost, shared)
        if self._is_planned:
            self._baseline, following = (
                Plan(self._layers("point"), plan.routes, self._layers("keep")),
                Plan(plan.points, *planner.plan(rates)),
            )
        else:
            self._baseline, plan = self._actions("baseline"), self._actions("played")
            following = plan
        utilities = tuple(shared(self._measure(plan, rates)).tolist())
        drift = any(report.get("drift") for report in self._reports.values())
        # The estimate rests on the scores, which mean nothing for items of another kind.
        self._measured |= {
            "utility": None if drift else utilities[0],
            "rate": float(rates.sum()),
            "drift": drift,
        }
        return self._next_interval(now, plan=following, utilities=utilities, room=planner.room(rates))

    def _measure(self, plan: Plan, rates: np.ndarray) -> np.ndarray:
        """Each stream's utility under the plan that was played."""
        throughputs, goodputs, services, late = map(self._layers, ("throughput", "goodput", "service", "late"))
        load = loads(rates, plan.routes, throughputs, services)
        late[0] *= 0  # No point or route can help an item that is late before the first stage.
        self._measured["nodes"] = [
            {"stage": self._chain.stages[stage].name, "replica": replica, "load": float(load[stage][replica, 0])}
            | {key: report[key] for key in ("throughput", "goodput", "delay", "late")}
            for (stage, replica), report in sorted(self._reports.items())[1:]
        ]
        timely, cost = timely_shares(load, late), self._chain.options.false_alarm_cost
        loose = [
            pin is None and points.max() > max(TIGHTEST, stage.bounds[0])
            for pin, points, stage in zip(self._pins, plan.points, self._chain.stages, strict=True)
        ]
        must_retreat = not self._is_planned and should_retreat(load, loose)
        return stream_utilities(plan.routes, throughputs, goodputs, timely, cost) * (not must_retreat)

    def _next_interval(self, now: float, **changes: Any) -> Sent:
        points = replace(self._points, interval=self._points.interval + 1, **changes)
        corrections = tuple(map(self._feedback.correction, range(len(self._pins))))
        for stage, own, correction in zip(self._chain.stages, points.plan.points, corrections, strict=True):
            if self._is_planned and correction != NO_CORRECTION and 0 < stage.start < 1:
                # The threshold stays the probability that it was, and the point follows.
                own[:] = stage.curve.point(uncorrected(stage.curve.threshold(stage.start), correction))
        self._points = replace(points, corrections=corrections)
        self._reports, self._complete, self._fresh = {}, math.inf, 0
        return [self._message(now), ("status", orjson.dumps(self.status()))]

    def _message(self, now: float) -> tuple[str, bytes]:
        self._sent = now
        return "control", encode_points(self._chain, self._points)

    def _actions(self, key: str) -> Plan:
        return self._trellis.plan(np.concatenate([report[key] for _, report in sorted(self._reports.items())]))

    def _layers(self, key: str) -> list[np.ndarray]:
        return [
            np.array([self._reports[stage, replica][key] for replica in range(count)], float).reshape(count, -1)
            for stage, count in enumerate(self._trellis.replicas)
        ]
