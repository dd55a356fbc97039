"""One budget shared by all tasks: choose what to observe in a step, decide, and learn."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mediastorm.errors import InputError, UsageError
from mediastorm.shed.algorithm import greedy, markov
from mediastorm.shed.algorithm.arrays import Outlook, Queue, arrays_of
from mediastorm.shed.algorithm.model import LEVELS, Model

METHODS = {"bff": greedy.BFF, "bayes": greedy.BAYES, "tasks": greedy.TASKS, "random": greedy.RANDOM}

Classifier = Callable[[np.ndarray], np.ndarray]  # (rows, sources) -> (rows, classes) probabilities, or InputError

_OVERDUE_SHARE = 0.25
_PRUNED_QUANTILE = 0.2


class StepOutcome(NamedTuple):
    """One step. Sources and classes are given by their place in the model."""

    decisions: np.ndarray  # (tasks,)
    risks: np.ndarray  # (tasks,) the expected cost of each decision
    observed: np.ndarray  # sources, in the order of choice
    failed: np.ndarray  # sources that were chosen and gave no number
    spent: float
    faults: dict[int, str]  # by task: why the user's classifier did not decide it


@dataclass
class ShedderState:
    """All that one step hands to the next. Random numbers come from the seed and `steps`, so they need no state."""

    belief: np.ndarray  # (sources, bins)
    moves: np.ndarray  # (sources, bins, bins)
    evidence: np.ndarray  # (sources, bins)
    waited: np.ndarray  # (sources,) steps since it was last chosen
    failures: np.ndarray  # (sources,) failed observations in a row
    gain: np.ndarray  # (links,) at the start of the last step, for pruning
    doubt: np.ndarray  # (tasks,) likewise
    level: np.ndarray  # (sources,) at the last observation, or -1
    value: np.ndarray  # (sources,) likewise
    credit: float = 0.0
    steps: int = 0


class _Round(NamedTuple):
    belief: np.ndarray
    outlook: Outlook
    queue: Queue


class Shedder:
    """Runs a model step by step. A `budget` is a share, from 0 to 1, of the cost of observing every source."""

    def __init__(self, model: Model, method: str = "bff", classifiers: Mapping[int, Classifier] | None = None) -> None:
        """A task that has one of `classifiers` is decided by that, and its own tables only choose what to observe."""
        if method not in METHODS:
            raise UsageError(f"there is no method {method!r}; the methods are {', '.join(METHODS)}")
        self.model, self._classifiers = model, classifiers or {}
        self._method = METHODS[method]
        self._arrays = arrays = arrays_of(model)
        self._widest = max(len(task.sources) for task in model.tasks)
        count, bins = len(model.sources), max(source.bins for source in model.sources)
        self._edges = np.full((count, bins - 1), np.inf)
        self._cuts = np.full((count, bins, LEVELS - 1), np.inf)
        self._centres = np.zeros((count, bins))
        self.memory = memory = ShedderState(
            belief=np.zeros((count, bins)),
            moves=np.zeros((count, bins, bins), np.float32),
            evidence=np.zeros((count, bins)),
            waited=np.zeros(count, np.int64),
            failures=np.zeros(count, np.int64),
            gain=np.zeros(len(arrays.link_source)),
            doubt=np.zeros(len(model.tasks)),
            level=np.full(count, -1),
            value=np.zeros(count),
        )
        for index, source in enumerate(model.sources):
            size = source.bins
            self._edges[index, : size - 1] = source.edges
            self._cuts[index, :size] = (source.levels[:, :-1] + source.levels[:, 1:]) / 2
            self._centres[index, :size] = source.levels.mean(axis=1)
            memory.belief[index, :size] = source.start
            memory.evidence[index, :size] = source.transitions.sum(axis=1)
            memory.moves[index, :size, :size] = source.transitions / memory.evidence[index, :size, None]

    def step(
        self,
        values: np.ndarray,
        budget: float,
        *,
        costly: np.ndarray | None = None,
        observe: Callable[[int], float] | None = None,
        ahead: bool = False,
    ) -> StepOutcome:
        """Take one step. `values` (sources,) is NaN where there is no reading.

        Where `costly` is true, the value is `observe(source)`, called only if the source is chosen; it may return NaN.
        With `ahead`, the sources are those of `plan(budget)`, whatever they turn out to hold.
        """
        values = np.array(values, float)
        states = np.where(np.isfinite(values), markov.locate(self._edges, self._cuts, values), greedy.UNUSABLE)
        if costly is not None:
            states[costly] = greedy.UNREAD
        belief, outlook, queue = self._begin(budget, np.ones(len(states), bool) if ahead else states != greedy.UNUSABLE)
        self.memory.gain, self.memory.doubt = outlook.gain.copy(), outlook.doubt.copy()

        def fetch(source: int) -> None:
            value = values[source] = observe(source) if observe else math.nan
            level = markov.locate(self._edges[source, None], self._cuts[source, None], np.array([value], float))[0]
            states[source] = level if math.isfinite(value) else greedy.UNUSABLE

        visible = np.full(len(states), greedy.ASSUMED) if ahead else states
        while (source := greedy.spend(self._arrays, outlook, queue, visible, self._method)) != greedy.DONE:
            fetch(source)
        chosen = queue.chosen[: queue.taken[0]]
        for source in chosen[states[chosen] == greedy.UNREAD]:
            fetch(source)
        observed, failed = chosen[states[chosen] >= 0], chosen[states[chosen] < 0]
        if ahead or self._method not in (greedy.BFF, greedy.BAYES):
            outlook.known[observed] = True
            outlook.draws[observed] = states[observed, None]
            greedy.assess_all(self._arrays, outlook, greedy.RANDOM, 0.0, outlook.gain, outlook.doubt)
        self._remember(belief, observed, states[observed] // LEVELS, failed)
        self.memory.level[observed], self.memory.value[observed] = states[observed], values[observed]
        faults = {}
        for task, classify in self._classifiers.items():
            try:
                outlook.decision[task], outlook.risk[task] = self._decide_by(classify, task, outlook)
            except InputError as error:
                faults[task] = str(error)
        if budget:
            # The cap bounds the burst after sources were missing. With all of them there, it is never reached.
            self.memory.credit = float(np.clip(queue.credit[0], 0, self._arrays.cost.max()))
        spent = float(self._arrays.cost[chosen].sum())
        return StepOutcome(outlook.decision, outlook.risk, observed, failed, spent, faults)

    def plan(self, budget: float) -> np.ndarray:
        """The sources wanted in the next step, best first, ranked before any is seen. Changes nothing."""
        count = len(self.model.sources)
        _, outlook, queue = self._begin(budget, np.ones(count, bool))
        greedy.spend(self._arrays, outlook, queue, np.full(count, greedy.ASSUMED), self._method)
        return queue.chosen[: queue.taken[0]]

    def skip(self, steps: int) -> None:
        """Let time pass with no readings and no decisions."""
        memory = self.memory
        moves = memory.moves.astype(float)
        while steps:
            if steps & 1:
                memory.belief = markov.predict(memory.belief, moves)
            moves = moves @ moves
            moves /= np.maximum(moves.sum(axis=2, keepdims=True), 1e-300)
            steps >>= 1

    def _decide_by(self, classify: Classifier, task: int, outlook: Outlook) -> tuple[int, float]:
        """At the same points as the task's tables would be, with the true values where those are known."""
        arrays, memory, classes = self._arrays, self.memory, self._arrays.classes[task]
        sources = arrays.link_source[arrays.first_link[task] : arrays.first_link[task + 1]]
        count, columns = 1 if outlook.known[sources].all() else outlook.draws.shape[1], []
        for source, pairing in zip(sources, outlook.pairing, strict=False):
            levels = outlook.draws[source, pairing[:count]]
            drawn = self.model.sources[source].levels.ravel()[levels]
            columns.append(np.where(levels == memory.level[source], memory.value[source], drawn))
        outlook.scratch[0, :classes, :count] = classify(np.column_stack(columns)).T
        return greedy.risks(outlook.scratch, 0, arrays.cost_matrix, arrays.rarity, task, classes, count)[:2]

    def _begin(self, budget: float, available: np.ndarray) -> _Round:
        if not 0 <= budget <= 1:
            raise UsageError(f"the budget is {budget}; it must be a share from 0 to 1")
        arrays, memory, options = self._arrays, self.memory, self.model.options
        count, tasks = len(available), len(arrays.classes)
        random = np.random.default_rng([options.seed, memory.steps])
        belief = markov.predict(memory.belief, memory.moves)
        outlook = Outlook(
            draws=markov.draw(belief, memory.level, random.random(count), options.samples),
            pairing=random.random((self._widest, options.samples)).argsort(axis=1).astype(np.uint16),
            expected=markov.locate(self._edges, self._cuts, np.einsum("sb,sb->s", belief, self._centres)),
            known=np.zeros(count, bool),
            gain=np.zeros(len(arrays.link_source)),
            decision=np.zeros(tasks, np.int64),
            risk=np.zeros(tasks),
            doubt=np.zeros(tasks),
            scratch=np.empty((3, arrays.prior.shape[1] + 3, options.samples)),
        )
        threshold = 0.0
        if options.prune and self._method == greedy.BFF and memory.gain.any():
            threshold = float(np.quantile(memory.gain[memory.gain > 0], _PRUNED_QUANTILE))
        if self._method != greedy.RANDOM:
            greedy.assess_all(arrays, outlook, self._method, threshold, memory.gain, memory.doubt)

        order = random.permutation(count)
        if self._method != greedy.RANDOM:
            order = order[np.argsort(-((memory.waited + 1) * arrays.sway)[order], kind="stable")]
        leaf = np.empty(count, np.int64)
        leaf[order] = np.arange(count)
        allowance = budget * arrays.cost.sum()
        queue = Queue(
            order=order,
            leaf=leaf,
            tree=np.full(2 << (count - 1).bit_length(), -np.inf),
            fixed=self._overrides(order, available, allowance),
            lasting=np.sqrt(memory.waited + 1),
            chosen=np.empty(count, np.int64),
            taken=np.zeros(1, np.int64),
            credit=np.array([memory.credit + allowance if budget else 0.0]),
        )
        greedy.line_up(arrays, outlook, queue, self._method)
        return _Round(belief, outlook, queue)

    def _overrides(self, order: np.ndarray, available: np.ndarray, allowance: float) -> np.ndarray:
        """Overdue sources go first, on a share of the budget. One that keeps failing goes last, ever longer."""
        memory = self.memory
        fixed = np.where(available, np.nan, -np.inf)
        fixed[available & (memory.waited + 1 < 2.0 ** (np.minimum(memory.failures, 30) - 1))] = -1.0
        overdue = order[(available & (memory.waited >= self.model.options.max_wait))[order]]
        if self._method != greedy.RANDOM:
            overdue = overdue[np.argsort(-memory.waited[overdue], kind="stable")]
        costs = self._arrays.cost[overdue]
        fixed[overdue[np.cumsum(costs) - costs <= _OVERDUE_SHARE * allowance]] = np.inf
        return fixed

    def _remember(self, belief: np.ndarray, observed: np.ndarray, states: np.ndarray, failed: np.ndarray) -> None:
        memory = self.memory
        if self.model.options.memory:
            markov.learn(memory.moves, memory.evidence, memory.belief, observed, states, self.model.options.memory)
        belief[observed] = 0
        belief[observed, states] = 1
        memory.belief = belief
        memory.waited += 1
        memory.waited[observed] = memory.waited[failed] = 0
        memory.failures[observed] = 0
        memory.failures[failed] += 1
        memory.steps += 1
