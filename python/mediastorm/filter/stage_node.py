"""One replica of a stage: it scores items, decides on them, and reports what it measures."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from mediastorm.errors import InputError
from mediastorm.features.user_models import raw_scores
from mediastorm.filter.algorithm.classifier import Classifier
from mediastorm.filter.algorithm.feedback import corrected
from mediastorm.filter.algorithm.meters import Budget, DriftMeter, Window
from mediastorm.filter.algorithm.planner import KEEPS
from mediastorm.filter.control import Points
from mediastorm.filter.items import Batch, mean_vectors, photo_of
from mediastorm.filter.labelled import Examples
from mediastorm.filter.model import Chain
from mediastorm.filter.nodes import Node, NodeOutcome
from mediastorm.filter.scorers import PhotoFeatures, load_scorer
from mediastorm.filter.stage_file import PIXELS
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records

_REPORT_SECONDS = 0.1
_BUSIEST = 0.9  # A queue that is served any closer to its real cost does not stay short.
_COST_MEMORY = 0.99  # for each batch
_TIE_BREAK = 1e-12  # An accurate stage gives many items its highest score, and must still keep only some.
_PROTECTED = 2.0  # the worth of an item that passes at the lower bound, and so is never shed for another


class StageNode(Node):
    """Unless `live`, the clock is not the wall's, so an item costs what it did in training."""

    def __init__(
        self, chain: Chain, stage: int, replica: int, clock: Callable[[], float] = time.time, live: bool = True
    ) -> None:
        super().__init__(chain, stage, replica)
        self._own, self._clock, self._live = chain.stages[stage], clock, live
        self._last = stage == len(chain.stages) - 1
        self._score = load_scorer(self._own.scorer, self._own.features == PIXELS)
        shared = self._own.features != PIXELS and self._own.features in [s.features for s in chain.stages[:stage]]
        self._photos = None if chain.dim or shared else PhotoFeatures(self._own.features)
        self._service = max(1 / self._own.capacity[replica], 0 if live else self._own.seconds)
        self._budget = Budget(1 / self._service if self._service else np.inf)
        # Each stage gives up on an item early enough to leave the later ones some time.
        self._patience = chain.options.deadline * (0.5 + 0.4 * (stage + 1) / len(chain.stages))
        self._windows, self._drift = [Window() for _ in chain.options.streams], DriftMeter()
        self._random = np.random.default_rng(chain.options.seed)
        self._first_item: float | None = None
        self._busy, self._served, self._is_warm = self._own.seconds, 1.0, False
        self._items, self._late, self._delay, self._reported = 0, 0, 0.0, -np.inf

    def close(self) -> None:
        if self._photos:
            self._photos.close()

    def saved(self) -> dict[str, Any]:
        scores, worths = zip(*((one.scores.tolist(), one.worths.tolist()) for one in self._windows), strict=True)
        return super().saved() | {"windows": scores, "worths": worths}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._windows = [*map(Window, state["windows"], state.get("worths", state["windows"]))]

    def take(self, given: Batch | Examples) -> NodeOutcome:
        return self.classify(given) if isinstance(given, Batch) else self._examine(given)

    def classify(self, batch: Batch) -> NodeOutcome:
        now, deleted = self._clock(), batch.deleted
        waiting = np.flatnonzero(~deleted)  # A delete passes unjudged, and is never shed.
        self._first_item = now if self._first_item is None else self._first_item
        # Time that passed while the job was not running is not held against an item.
        late = now - max(batch.arrived, self._first_item) > self._patience
        served = waiting[: 0 if late else self._budget.take(len(waiting), now)]
        (scores, worths), faults = np.full((2, len(deleted)), np.nan), {}
        if len(served):
            content, watched = batch.take(served).content, not (self.stage or batch.retried)
            inputs = mean_vectors(content) if isinstance(content, Records) else photo_of(content)
            scores[served], worths[served], failed = self._scores(inputs, batch.features, watched)
            faults = {int(served[at]): reason for at, reason in failed.items()}
        worths -= _TIE_BREAK * self._random.random(len(scores))
        worths[scores >= self._own.curve.threshold(self._bounds[0])] = _PROTECTED
        if not batch.retried:
            self._windows[batch.stream].add(scores[scored := ~np.isnan(scores)], worths[scored])
        delay = self._clock() - batch.arrived
        self._items, self._late = self._items + len(waiting), self._late + late * len(waiting)
        self._delay += delay * len(waiting)
        outcome = self._decide(batch, scores, worths, faults, delay, "deadline" if late else "budget")
        if self._drift.is_seen and not batch.retried:
            outcome.note.setdefault("counts", {})["drifted"] = len(served)
        if now - self._reported >= _REPORT_SECONDS:
            outcome.note["report"] = self.report()
        return outcome

    def report(self) -> dict[str, Any]:
        """All that leaves a stage: for each stream what passes and how much of it rightly, and how long items take."""
        self._reported, streams = self._clock(), [self._forecast(at) for at in range(len(self._windows))]
        cost = self._busy / self._served / _BUSIEST if self._live else 0.0
        return super().report() | {
            **{key: [stream[key] for stream in streams] for key in streams[0]},
            "service": max(cost, self._service, 1e-12),
            "cost": cost,
            "delay": self._delay / self._items if self._items else None,
            "late": self._late / max(self._items, 1),
            "drift": self._drift.is_seen,
        }

    def _begin(self, points: Points) -> None:
        super()._begin(points)
        self._items, self._late, self._delay = 0, 0, 0.0

    def _point(self, stream: int) -> float:
        """Before any tightening."""
        if self._learner and self.pin is None:
            return self._learner.played[stream]
        return float(np.clip(self.points.plan.points[self.stage][self.replica, stream], *self._bounds))

    def _keep(self, stream: int) -> float:
        return float(self.points.plan.keep(self.stage)[self.replica, stream])

    def _thresholds(self, stream: int) -> tuple[float, float]:
        """Below the first an item is rejected, and below the second it is shed."""
        own = self._own.curve.threshold(self._point(stream))
        is_searching = self._learner and self.pin is None
        return min(own, self._own.curve.threshold(self._own.start)) if is_searching else own, own

    def _forecast(self, stream: int) -> dict[str, Any]:
        curve, prior, window, point = self._own.curve, self._own.prior, self._windows[stream], self._point(stream)
        passing, tightest = (
            window.passing(curve.threshold(one), float(prior * curve.detection(one) + (1 - prior) * one) * (one > 0))
            for one in (point, self._bounds[0])
        )
        expected = curve.precisions(point, prior, KEEPS)
        precisions = window.precisions(curve.threshold(point), expected, self.points.corrections[self.stage])
        least = tightest / passing if passing else 1.0
        keep = max(self._keep(stream), least)
        return {
            "point": point,
            "keep": keep,
            "passing": passing,
            "precisions": precisions.tolist(),
            "least": least,
            "throughput": passing * keep,
            "goodput": passing * keep * float(np.interp(keep, KEEPS, precisions)),
        }

    def _scores(
        self, content: bytes | Path | np.ndarray, known: dict[object, np.ndarray], watched: bool = False
    ) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
        """Scores, worths and faults. A worth is the chance that all stages from here on should pass the item."""
        started, features = time.perf_counter(), self._own.features
        inputs: Any
        if isinstance(content, np.ndarray):
            inputs = content.copy()  # The user's function may write to it.
        else:
            try:
                row = self._photos.of(content) if self._photos and features not in known else known[features]
            except InputError as error:
                return np.full(1, np.nan), np.full(1, np.nan), {0: str(error)}
            if features != PIXELS:
                known[features] = row
            inputs = [row] if features == PIXELS else row[None].copy()
        if isinstance(self._own.scorer, Classifier) and self._own.onward:
            (raw, ahead), faults = self._own.scorer.heads(inputs), dict[int, str]()
            onward = expit(self._own.onward.log_odds(ahead))
        else:
            (raw, faults), onward = raw_scores(self._score, inputs), 1.0
        log_odds = self._own.calibration.log_odds(raw)
        log_odds[list(faults)] = np.nan
        if watched and isinstance(self._own.scorer, Classifier):
            self._drift.add(self._own.scorer.standardised(inputs))
        elif watched and (usual := self._own.usual):  # Scores move further than features do when the mix changes.
            self._drift.add((log_odds[~np.isnan(log_odds)] - usual[0]) / (2 * usual[1] or 1))
        if self._is_warm:  # The first call also loads what it needs.
            self._busy = self._busy * _COST_MEMORY + time.perf_counter() - started
            self._served = self._served * _COST_MEMORY + len(raw)
        self._is_warm = True
        return expit(log_odds), expit(log_odds) * onward, faults

    def _decide(
        self, batch: Batch, scores: np.ndarray, worths: np.ndarray, faults: dict[int, str], delay: float, unscored: str
    ) -> NodeOutcome:
        rejecting, threshold = self._thresholds(batch.stream)
        threshold, keep = (rejecting, 1.0) if batch.retried else (threshold, self._keep(batch.stream))
        least, outcome = self._windows[batch.stream].least_worth(threshold, keep), NodeOutcome()
        passing = batch.deleted | ((scores >= threshold) & (worths >= least))
        results = np.where(passing, "accepted", np.where(scores < rejecting, "rejected", "shed"))
        results[list(faults)] = "refused"
        if passing.any() and self._last:
            outcome.accepted.append(batch.take(np.flatnonzero(passing)))
        elif passing.any():
            outcome.onward = self._route(batch.take(np.flatnonzero(passing)))
        if len(shed := np.flatnonzero(results == "shed")):
            outcome.shed.append(batch.take(shed))
        correction, ended = self.points.corrections[self.stage], np.flatnonzero(~passing | self._last).tolist()
        shared = {
            "stream": list(self.chain.options.streams)[batch.stream],
            "stage": self._own.name,
            "replica": self.replica,
            "point": self._point(batch.stream),
            "threshold": float(corrected(threshold, correction)),
            "delay": round(delay, 3),
        } | ({"retried": True} if batch.retried else {})
        ids, sources, shown, names = batch.ids, batch.sources, corrected(scores, correction).tolist(), results.tolist()
        for row in ended:
            if row in faults:
                outcome.refusals.append(self._refusal(sources[row], faults[row], ids[row]))
                continue
            score = shown[row] if shown[row] == shown[row] else None  # NaN where it was not scored
            decision = {"id": ids[row], "source": sources[row], "outcome": names[row], "score": score, **shared}
            if names[row] == "shed":
                decision["reason"] = unscored if score is None else "tightened"
            if len(batch.sequences):
                decision["sequence"] = int(batch.sequences[row])
            outcome.decisions.append(decision)
        outcome.note = {"counts": dict(Counter(names[row] for row in ended))} if ended else {}
        return outcome

    def _examine(self, examples: Examples) -> NodeOutcome:
        scores, _, faults = self._scores(examples.content, examples.features)
        accepted = examples.accepted & (scores >= self._thresholds(0)[0])
        examples = examples._replace(scores=(*examples.scores, scores), accepted=accepted)
        outcome = NodeOutcome(refusals=[self._refusal(examples.sources[row], why) for row, why in faults.items()])
        rows = ~np.isnan(table := np.column_stack(examples.scores)).any(axis=1)
        if rows.any() and self._last:
            outcome.note["labelled"] = [one[rows].tolist() for one in (table, examples.truths, accepted)]
        elif rows.any():
            outcome.onward.append(self._pass_on(examples))
        return outcome

    def _refusal(self, source: str, reason: str, id: str | None = None) -> Refusal:
        return Refusal(source, f"at the stage {self._own.name}, {reason}", id)
