"""From a label file and a stage file to a chain."""

import contextlib
import dataclasses
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from mediastorm.errors import InputError
from mediastorm.features.extractors import Description, choose_extractor
from mediastorm.features.user_models import UserModel, raw_scores, user_model
from mediastorm.filter.algorithm.classifier import fit_calibration, fit_classifier
from mediastorm.filter.algorithm.curves import best_points, fit_curve
from mediastorm.filter.labels import Labelled, read_labels
from mediastorm.filter.model import Chain, ChainStage
from mediastorm.filter.scorers import PhotoFeatures, load_scorer
from mediastorm.filter.stage_file import PIXELS, VECTOR, ChainOptions, StageSpec
from mediastorm.progress import Progress
from mediastorm.records.answers import Refusal

_LEAST_OF_A_CLASS = 3  # to fit, and again to hold out


@dataclass(frozen=True)
class Fit:
    chain: Chain
    trained: int  # rows
    scores: np.ndarray  # (stages, held-out rows)
    positive: np.ndarray  # the same shape
    judged: np.ndarray  # the same shape: the rows that each stage's curve is made of
    refusals: list[Refusal]


@dataclass(frozen=True)
class _Inputs:
    """What a stage's classifier takes for each row, or the user's own raw score of it."""

    features: Description | str
    values: np.ndarray
    seconds: float  # a row


def fit_chain(
    path: Path, options: ChainOptions, specs: list[StageSpec], progress: Progress, encoding: str | None = None
) -> Fit:
    labelled = read_labels(
        path, options, {spec.name: spec.label for spec in specs}, specs[0].features == VECTOR, encoding
    )
    reader = _FeatureReader(labelled, progress)
    inputs = [reader.inputs(spec) for spec in specs]
    refusals = labelled.refusals + [Refusal(labelled.sources[row], why) for row, why in sorted(reader.faults.items())]
    usable = np.array([row not in reader.faults for row in range(len(labelled.sources))], bool)
    if not usable.any():
        advice = "" if specs[0].features == VECTOR else "; paths of photos count from the label file's folder"
        raise InputError(f"none of the rows of {path} can be used ({refusals[0].source}: {refusals[0].reason}){advice}")
    held = _held_out(labelled.positive, usable, options.seed) if labelled.held_out is None else labelled.held_out
    train, held = usable & ~held, usable & held
    stages, scores, judged = [], [], []
    for at, (spec, given, positive) in enumerate(zip(specs, inputs, labelled.positive.T, strict=True)):
        progress(f"Fitting {spec.name}", None)
        # A product of goodputs is the share of right answers only if each prior is given the stages before.
        rows = labelled.positive[:, :at].all(axis=1)
        if min(_rarer(positive[rows & train]), _rarer(positive[rows & held])) < _LEAST_OF_A_CLASS:
            rows = usable
        wanted = labelled.positive[:, at:].all(axis=1)
        stages.append(stage := _fit_stage(spec, given, positive, wanted, rows & train, rows & held, options.seed))
        raw = given.values[held] if isinstance(stage.scorer, UserModel) else stage.scorer(given.values[held])
        scores.append(expit(stage.calibration.log_odds(raw)))
        judged.append(rows[held])
    truth = labelled.positive[held]
    best = best_points([stage.curve for stage in stages], np.array(scores), truth.all(axis=1), options.false_alarm_cost)
    for at, spec in enumerate(specs):
        start = float(np.clip(best[at], *spec.bounds)) if spec.start is None else spec.start
        stages[at] = dataclasses.replace(stages[at], start=start)
    kinds, counts = np.unique(truth, axis=0, return_counts=True)
    dim = labelled.items.shape[1] if isinstance(labelled.items, np.ndarray) else 0
    chain = Chain(secrets.token_hex(6), options, tuple(stages), dim, kinds, counts / counts.sum())
    return Fit(chain, int(train.sum()), np.array(scores), truth.T, np.array(judged), refusals)


def _rarer(positive: np.ndarray) -> int:
    return min(int(positive.sum()), int((~positive).sum()))


def _held_out(positive: np.ndarray, usable: np.ndarray, seed: int) -> np.ndarray:
    """A random third of each combination of labels."""
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(usable))
    held = np.zeros(len(usable), bool)
    held[shuffled[np.lexsort(positive[shuffled].T)][::3]] = True
    return held


def _fit_stage(
    spec: StageSpec,
    inputs: _Inputs,
    positive: np.ndarray,
    wanted: np.ndarray,
    train: np.ndarray,
    held: np.ndarray,
    seed: int,
) -> ChainStage:
    own = bool(spec.onnx or spec.function)
    for rows, part in [(held, "held-out")] + ([] if own else [(train, "training")]):
        if _rarer(positive[rows]) < _LEAST_OF_A_CLASS:
            passing, stopped = positive[rows].sum(), (~positive[rows]).sum()
            raise InputError(
                f"stage {spec.name}: by the column {spec.column!r}, {passing} usable {part} rows should pass and "
                f"{stopped} should not; it needs at least {_LEAST_OF_A_CLASS} of each, so add labelled rows"
            )
    scorer: Any
    onward = None
    if own:
        scorer, raw, seconds = (
            user_model(spec.onnx, spec.function, spec.features == PIXELS),
            inputs.values[held],
            inputs.seconds,
        )
    else:
        looks_ahead = min(_rarer(wanted[positive & rows]) for rows in (train, held)) >= _LEAST_OF_A_CLASS
        how = spec.classifier, seed, spec.features != VECTOR, wanted[train] if looks_ahead else None
        scorer, started = fit_classifier(inputs.values[train], positive[train], *how), time.perf_counter()
        raw, *ahead = scorer.heads(inputs.values[held])
        seconds = inputs.seconds + (time.perf_counter() - started) / len(raw)
        onward = fit_calibration(ahead[0][positive[held]], wanted[positive & held]) if ahead else None
    calibration = fit_calibration(raw, positive[held])
    log_odds = calibration.log_odds(raw)
    curve, prior = fit_curve(log_odds, positive[held]), float(positive[held].mean())
    given = spec.capacity, seconds, spec.bounds, spec.links, spec.label, (float(log_odds.mean()), float(log_odds.std()))
    return ChainStage(spec.name, inputs.features, scorer, calibration, curve, prior, 1.0, *given, onward)


class _FeatureReader:
    """Computes each kind of features once, and notes the rows that fail."""

    def __init__(self, labelled: Labelled, progress: Progress) -> None:
        self._items, self._progress = labelled.items, progress
        self._known: dict[str, _Inputs] = {}
        self.faults: dict[int, str] = {}

    def inputs(self, spec: StageSpec) -> _Inputs:
        score = None
        if spec.onnx or spec.function:
            score = load_scorer(user_model(spec.onnx, spec.function, spec.features == PIXELS), spec.features == PIXELS)
        if score and spec.features == PIXELS:  # Pixels are too large to keep.
            return self._of_photos(PIXELS, lambda rgb: _only(*raw_scores(score, [rgb])))
        if spec.features not in self._known:
            if isinstance(self._items, np.ndarray):
                self._known[spec.features] = _Inputs(VECTOR, self._items, 0.0)
            else:
                self._known[spec.features] = self._of_photos(choose_extractor(spec.features).description, np.asarray)
        given, started = self._known[spec.features], time.perf_counter()
        self._known[spec.features] = dataclasses.replace(given, seconds=0.0)  # A later stage is handed them.
        if not score or len(self.faults) == len(self._items):
            return given
        raw, faults = raw_scores(score, given.values.copy())
        self.faults = faults | self.faults
        return _Inputs(given.features, raw, given.seconds + (time.perf_counter() - started) / len(raw))

    def _of_photos(self, features: Description | str, reduce: Callable[[np.ndarray], Any]) -> _Inputs:
        found, seconds = {}, []
        title = f"Computing {features.name if isinstance(features, Description) else 'scores'}"
        with contextlib.closing(PhotoFeatures(features)) as extractor:
            for row, photo in enumerate(self._items):
                self._progress(title, row / len(self._items))
                started = time.perf_counter()
                try:
                    found[row] = reduce(extractor.of(photo))
                    seconds.append(time.perf_counter() - started)
                except InputError as error:
                    self.faults.setdefault(row, str(error))
        blank = np.zeros_like(next(iter(found.values()), 0.0))
        values = np.array([found.get(row, blank) for row in range(len(self._items))])
        return _Inputs(features, values, float(np.median(seconds or [1.0])))


def _only(scores: np.ndarray, faults: dict[int, str]) -> float:
    if faults:
        raise InputError(faults[0])
    return float(scores[0])
