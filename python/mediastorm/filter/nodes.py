"""The work of the source and of each replica of a stage. The job wraps them in operators, and `run` calls them."""

import contextlib
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson
from scipy.special import expit

from mediastorm.errors import InputError
from mediastorm.filter.algorithm.learners import LearnerGroup
from mediastorm.filter.algorithm.meters import Budget, Window
from mediastorm.filter.control import Pin, Points, encode_points, parse_control
from mediastorm.filter.items import Batch, mean_vectors, photo_of
from mediastorm.filter.model import Chain
from mediastorm.filter.scorers import PhotoFeatures, load_scorer, raw_scores
from mediastorm.filter.stage_file import PIXELS
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records

_REPORT_SECONDS = 0.1
_BUSIEST = 0.9  # A queue that is served any closer to its real cost does not stay short.
_COST_MEMORY = 0.99  # for each batch


@dataclass
class NodeOutcome:
    onward: list[tuple[int, Batch]] = field(default_factory=list)  # each with its replica of the next stage
    accepted: list[Batch] = field(default_factory=list)
    decisions: list[dict[str, Any]] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    note: dict[str, Any] = field(default_factory=dict)  # for the tuner: counts, and perhaps a report

    def take_back(self, refusal: Refusal) -> None:
        """Refuse an item that has its decision here, because it or the decision cannot be sent."""
        counts = self.note["counts"]
        for decision in [each for each in self.decisions if each["source"] == refusal.source]:
            self.decisions.remove(decision)
            counts[decision["outcome"]] -= 1
            counts["refused"] = counts.get("refused", 0) + 1
            self.refusals.append(refusal)


class Node:
    """Follows the control topic. Until its first points come, it plays the starting points and routes evenly."""

    def __init__(self, chain: Chain, stage: int, replica: int) -> None:
        self.chain, self.stage, self.replica = chain, stage, replica
        group = LearnerGroup(chain.trellis, chain.options.learner, [each.start for each in chain.stages])
        self.points = Points(-1, chain.trellis.plan(group.played()))
        self.pin: float | None = None
        self.windows = [Window() for _ in chain.options.streams]

    def control(self, payload: bytes | None) -> NodeOutcome:
        with contextlib.suppress(InputError):  # The tuner refuses it, once.
            message = parse_control(self.chain, payload)
            if isinstance(message, Points):
                self.points = message
            elif isinstance(message, Pin) and message.stage == self.stage:
                self.pin = message.point
        return NodeOutcome()

    def saved(self) -> bytes:
        points, windows = encode_points(self.chain, self.points).decode(), [each.scores for each in self.windows]
        state = {"version": 1, "points": points, "pin": self.pin, "windows": windows}
        return orjson.dumps(state, option=orjson.OPT_SERIALIZE_NUMPY)

    def restore(self, saved: bytes) -> None:
        state = orjson.loads(saved)
        self.pin, self.windows = state["pin"], [Window(scores) for scores in state["windows"]]
        self.control(state["points"].encode())

    def close(self) -> None:
        pass

    def _route(self, batch: Batch) -> list[tuple[int, Batch]]:
        """By a hash of the id, so that the writes of one id take one path while the routes stand."""
        shares = self.points.plan.routes[self.stage + 1][self.replica]
        if len(shares) == 1:
            return [(0, batch)]
        hashes = np.array([zlib.crc32(id.encode()) for id in batch.ids], np.uint64)
        # Each stage multiplies by its own odd number, or it would split exactly where the one before did.
        places = hashes * np.uint64(pow(2654435761, self.stage + 2, 2**32)) % 2**32 / 2**32
        hops = np.searchsorted(np.cumsum(shares)[:-1], places, side="right")
        return [(hop, batch.take(np.flatnonzero(hops == hop))) for hop in np.unique(hops).tolist()]


class SourceNode(Node):
    def __init__(self, chain: Chain) -> None:
        super().__init__(chain, -1, 0)

    def admit(self, batches: list[Batch], refusals: list[Refusal]) -> NodeOutcome:
        arrivals = [0] * len(self.chain.options.streams)
        for batch in batches:
            arrivals[batch.stream] += len(batch.deleted)
        note = {"counts": {"read": sum(arrivals) + len(refusals), "refused": len(refusals)}, "arrivals": arrivals}
        return NodeOutcome([routed for batch in batches for routed in self._route(batch)], refusals=refusals, note=note)


class StageNode(Node):
    """One replica of a stage. Unless `live`, the clock is not the wall's, so only its budget limits it."""

    def __init__(
        self, chain: Chain, stage: int, replica: int, clock: Callable[[], float] = time.time, live: bool = True
    ) -> None:
        super().__init__(chain, stage, replica)
        self._own, self._clock, self._live = chain.stages[stage], clock, live
        self._last = stage == len(chain.stages) - 1
        self._score = load_scorer(self._own.scorer, self._own.features == PIXELS)
        shared = self._own.features != PIXELS and self._own.features in [s.features for s in chain.stages[:stage]]
        self._photos = None if chain.dim or shared else PhotoFeatures(self._own.features)
        self._budget = Budget(self._own.capacity[replica])
        # Each stage gives up on an item early enough to leave the later ones some time.
        self._patience = chain.options.deadline * (0.5 + 0.4 * (stage + 1) / len(chain.stages))
        self._first_item: float | None = None
        self._busy = self._served = 0.0
        self._items, self._late, self._delay, self._reported = 0, 0, 0.0, -np.inf

    def close(self) -> None:
        if self._photos:
            self._photos.close()

    def control(self, payload: bytes | None) -> NodeOutcome:
        before = self.points
        super().control(payload)
        if self.points is before:
            return NodeOutcome()
        self._items, self._late, self._delay = 0, 0, 0.0
        return NodeOutcome(note={"report": self._report()})  # No item may reach it in this interval.

    def classify(self, batch: Batch) -> NodeOutcome:
        now, deleted = self._clock(), batch.deleted
        waiting = np.flatnonzero(~deleted)  # A delete passes unjudged, and is never shed.
        self._first_item = now if self._first_item is None else self._first_item
        # Time that passed while the job was not running is not held against an item.
        late = now - max(batch.arrived, self._first_item) > self._patience
        served = waiting[: 0 if late else self._budget.take(len(waiting), now)]
        scores, faults = np.full(len(deleted), np.nan), {}
        if len(served):
            found, failed = self._scores(batch.take(served))
            scores[served], faults = found, {int(served[at]): reason for at, reason in failed.items()}
            self.windows[batch.stream].add(found[~np.isnan(found)])
        delay = self._clock() - batch.arrived
        self._items, self._late = self._items + len(waiting), self._late + late * len(waiting)
        self._delay += delay * len(waiting)
        outcome = self._decide(batch, scores, faults, delay)
        if now - self._reported >= _REPORT_SECONDS:
            outcome.note["report"] = self._report()
        return outcome

    def _point(self, stream: int) -> float:
        return float(self.points.plan.points[self.stage][self.replica, stream]) if self.pin is None else self.pin

    def _scores(self, batch: Batch) -> tuple[np.ndarray, dict[int, str]]:
        started, features = time.perf_counter(), self._own.features
        inputs: Any
        if isinstance(batch.content, Records):
            inputs = mean_vectors(batch.content).copy()  # The user's function may write to it.
        else:
            try:
                row = self._photos.of(photo_of(batch.content)) if self._photos else batch.features[features]
            except InputError as error:
                return np.full(1, np.nan), {0: str(error)}
            if features != PIXELS:
                batch.features[features] = row
            inputs = [row] if features == PIXELS else row[None].copy()
        raw, faults = raw_scores(self._score, inputs)
        scores = expit(self._own.calibration.log_odds(raw))
        scores[list(faults)] = np.nan
        self._busy = self._busy * _COST_MEMORY + time.perf_counter() - started
        self._served = self._served * _COST_MEMORY + len(scores)
        return scores, faults

    def _decide(self, batch: Batch, scores: np.ndarray, faults: dict[int, str], delay: float) -> NodeOutcome:
        point, outcome = self._point(batch.stream), NodeOutcome()
        threshold = self._own.curve.threshold(point)
        passing = batch.deleted | (scores >= threshold)
        if passing.any() and self._last:
            outcome.accepted.append(batch.take(np.flatnonzero(passing)))
        elif passing.any():
            outcome.onward = self._route(batch.take(np.flatnonzero(passing)))
        shared = {
            "stream": list(self.chain.options.streams)[batch.stream],
            "stage": self._own.name,
            "replica": self.replica,
            "point": point,
            "threshold": threshold,
            "delay": round(delay, 3),
        }
        counts: dict[str, int] = {}
        rows = zip(batch.ids, batch.sources, scores.tolist(), passing.tolist(), strict=True)
        for row, (id, source, score, passes) in enumerate(rows):
            if passes and not self._last:
                continue
            known = score if score == score else None  # NaN where it was not scored
            result = "refused" if row in faults else "accepted" if passes else "shed" if known is None else "rejected"
            counts[result] = counts.get(result, 0) + 1
            if row in faults:
                outcome.refusals.append(Refusal(source, f"at the stage {self._own.name}, {faults[row]}", id))
            else:
                outcome.decisions.append({"id": id, "source": source, "outcome": result, "score": known, **shared})
        outcome.note = {"counts": counts} if counts else {}
        return outcome

    def _report(self) -> dict[str, Any]:
        """All that leaves a stage: throughput and goodput for each stream, and how long items take."""
        self._reported, curve, rates = self._clock(), self._own.curve, []
        for stream, window in enumerate(self.windows):
            point = self._point(stream)
            rates.append(window.rates(curve.threshold(point), point, float(curve.detection(point)), self._own.prior))
        cost = self._busy / self._served / _BUSIEST if self._live and self._served else 0.0
        return {
            "interval": self.points.interval,
            "stage": self.stage,
            "replica": self.replica,
            "throughput": [throughput for throughput, _ in rates],
            "goodput": [goodput for _, goodput in rates],
            "service": max(cost, 1 / self._own.capacity[self.replica]),
            "delay": self._delay / self._items if self._items else None,
            "late": self._late / max(self._items, 1),
        }
