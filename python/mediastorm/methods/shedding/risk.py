"""Expected and observational risk, integrated by sampling (equations 3.4, 3.8 and 3.9 of the paper)."""

from typing import NamedTuple

import numpy as np
from numba import njit

from mediastorm.methods.shedding.model import LEVELS, Model

BFF, BAYES, TASKS, RANDOM = range(4)

# Among sources that promise nothing at their expected value, this prefers those of the tasks most in doubt.
_DOUBT = 1e-3
_LITTLE_CHANGE = 0.1


class Network(NamedTuple):
    """A model as padded arrays. A link joins a task to one of its sources; a task's links are adjacent."""

    first_link: np.ndarray  # (tasks + 1,)
    link_source: np.ndarray
    link_task: np.ndarray
    first_use: np.ndarray  # (sources + 1,) into `uses`
    uses: np.ndarray  # links, ordered by source
    likelihood: np.ndarray  # (links, classes, bins * LEVELS)
    prior: np.ndarray  # (tasks, classes)
    cost_matrix: np.ndarray  # (tasks, true, decided)
    classes: np.ndarray
    cost: np.ndarray  # (sources,)


class Outlook(NamedTuple):
    """What is known within one step. Observations change it."""

    draws: np.ndarray  # (sources, samples) levels drawn from each belief
    pairing: np.ndarray  # (most sources of a task, samples): which draws of a task's sources form one point
    expected: np.ndarray  # (sources,) the level of the expected value
    known: np.ndarray  # (sources,) observed in this step
    gain: np.ndarray  # (links,) quality of observation
    decision: np.ndarray  # (tasks,)
    risk: np.ndarray  # (tasks,) expected risk of the decision
    doubt: np.ndarray  # (tasks,) the observational part of that risk
    scratch: np.ndarray  # (3, classes + 1, samples)


def network_of(model: Model) -> Network:
    number = {source.name: index for index, source in enumerate(model.sources)}
    widths = [len(task.sources) for task in model.tasks]
    classes = np.array([len(task.classes) for task in model.tasks])
    link_source = np.array([number[name] for task in model.tasks for name in task.sources])
    bins = max(source.bins for source in model.sources)
    likelihood = np.ones((len(link_source), classes.max(), bins * LEVELS), np.float32)
    for link, table in enumerate(table for task in model.tasks for table in task.likelihoods):
        levels = model.sources[link_source[link]].levels
        logs = np.array([np.interp(levels.ravel(), levels.mean(axis=1), column) for column in np.log(table.T)])
        # Only ratios between classes matter. The floor keeps a product over a task's sources above zero.
        likelihood[link, : len(logs), : levels.size] = np.maximum(np.exp(logs - logs.max(axis=0)), 1e-9)
    prior = np.zeros((len(classes), classes.max()))
    cost_matrix = np.zeros((*prior.shape, classes.max()))
    for index, (task, count) in enumerate(zip(model.tasks, classes, strict=True)):
        prior[index, :count] = task.prior
        cost_matrix[index, :count, :count] = task.cost_matrix
    return Network(
        first_link=np.cumsum([0, *widths]),
        link_source=link_source,
        link_task=np.repeat(np.arange(len(widths)), widths),
        first_use=np.cumsum([0, *np.bincount(link_source, minlength=len(number))]),
        uses=np.argsort(link_source, kind="stable"),
        likelihood=likelihood,
        prior=prior,
        cost_matrix=cost_matrix,
        classes=classes,
        cost=np.array([source.cost for source in model.sources], float),
    )


@njit(cache=True, error_model="numpy")
def assess_all(
    network: Network, outlook: Outlook, method: int, threshold: float, last_gain: np.ndarray, last_doubt: np.ndarray
) -> None:
    """Lines 2 to 5 of Algorithm 1. A `threshold` above zero turns on the paper's two rules of pruning."""
    for task in range(len(network.classes)):
        points = _decide(network, outlook, task)
        doubt = outlook.doubt[task]
        steady = abs(doubt - last_doubt[task]) < _LITTLE_CHANGE * doubt
        for link in range(network.first_link[task], network.first_link[task + 1]):
            if doubt < threshold or (steady and last_gain[link] < threshold):
                outlook.gain[link] = _DOUBT * doubt
            else:
                outlook.gain[link] = _quality(network, outlook, link, points, method)


@njit(cache=True, error_model="numpy")
def reassess(network: Network, outlook: Outlook, task: int, method: int) -> None:
    """Lines 9 and 10: decide again, and value the task's other sources given what is now known."""
    points = _decide(network, outlook, task)
    for link in range(network.first_link[task], network.first_link[task + 1]):
        outlook.gain[link] = _quality(network, outlook, link, points, method)


@njit(cache=True, error_model="numpy", inline="always")
def _decide(network: Network, outlook: Outlook, task: int) -> int:
    """Equation 3.4. Leaves P(class, point) in `scratch[0]`, and returns the number of points."""
    first, last = network.first_link[task], network.first_link[task + 1]
    scratch, draws, pairing, likelihood = outlook.scratch, outlook.draws, outlook.pairing, network.likelihood
    points = 1
    for link in range(first, last):
        if not outlook.known[network.link_source[link]]:
            points = draws.shape[1]
    for label in range(network.classes[task]):
        for point in range(points):
            scratch[0, label, point] = network.prior[task, label]
        for link in range(first, last):
            source = network.link_source[link]
            for point in range(points):
                scratch[0, label, point] *= likelihood[link, label, draws[source, pairing[link - first, point]]]
    decision, risk, doubt = _risks(scratch, 0, network.cost_matrix, task, network.classes[task], points)
    outlook.decision[task], outlook.risk[task], outlook.doubt[task] = decision, risk, doubt
    return points


@njit(cache=True, error_model="numpy", inline="always")
def _quality(network: Network, outlook: Outlook, link: int, points: int, method: int) -> float:
    """How far the risk falls if the link's source turns out to have its expected value."""
    task, source = network.link_task[link], network.link_source[link]
    if method == TASKS:
        return outlook.risk[task]
    if method == RANDOM or outlook.known[source] or (method == BFF and outlook.doubt[task] == 0):
        return 0.0
    scratch, draws, pairing, likelihood = outlook.scratch, outlook.draws, outlook.pairing, network.likelihood
    place = link - network.first_link[task]
    for label in range(network.classes[task]):
        assumed = likelihood[link, label, outlook.expected[source]]
        for point in range(points):
            drawn = likelihood[link, label, draws[source, pairing[place, point]]]
            scratch[1, label, point] = scratch[0, label, point] / drawn * assumed
    _, risk, doubt = _risks(scratch, 1, network.cost_matrix, task, network.classes[task], points)
    fall = outlook.doubt[task] - doubt if method == BFF else outlook.risk[task] - risk
    return max(fall, 0.0) + _DOUBT * outlook.doubt[task]


@njit(cache=True, error_model="numpy")
def _risks(
    scratch: np.ndarray, joint: int, cost_matrix: np.ndarray, task: int, classes: int, points: int
) -> tuple[int, float, float]:
    """The best single decision for all points, its expected risk, and what deciding at each point would save."""
    total, least, here = 0, 1, 2  # rows of scratch[2]
    for point in range(points):
        scratch[2, total, point] = 0.0
        scratch[2, least, point] = np.inf
    for label in range(classes):
        for point in range(points):
            scratch[2, total, point] += scratch[joint, label, point]
    best, best_risk = 0, np.inf
    for decided in range(classes):
        for point in range(points):
            scratch[2, here, point] = 0.0
        for label in range(classes):
            cost = cost_matrix[task, label, decided]
            for point in range(points):
                scratch[2, here, point] += cost * scratch[joint, label, point]
        risk = 0.0
        for point in range(points):
            conditional = scratch[2, here, point] / scratch[2, total, point]
            scratch[2, least, point] = min(scratch[2, least, point], conditional)
            risk += conditional
        if risk < best_risk:
            best, best_risk = decided, risk
    unavoidable = 0.0
    for point in range(points):
        unavoidable += scratch[2, least, point]
    return best, best_risk / points, (best_risk - unavoidable) / points
