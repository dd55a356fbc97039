"""Algorithm 1 and its risks, which are integrated by sampling (equations 3.4, 3.8 and 3.9 of the paper).

Keep these functions in one file: numba's cache does not notice a change to a function that another file calls.
"""

import numpy as np

from mediastorm.jit import cached_njit
from mediastorm.shed.algorithm.arrays import ModelArrays, Outlook, Queue

BFF, BAYES, TASKS, RANDOM = range(4)

# Among sources that promise nothing at their expected value, this prefers those of the tasks most in doubt.
_DOUBT = 1e-3
_LITTLE_CHANGE = 0.1

# What a source holds in place of a level.
UNUSABLE = -1  # it was paid for, and gave no number
UNREAD = -2  # the caller must fetch it once it is chosen
ASSUMED = -3  # a plan: the value comes later

DONE = -1
_GONE = -np.inf


@cached_njit(error_model="numpy")
def line_up(arrays: ModelArrays, outlook: Outlook, queue: Queue, method: int) -> None:
    tree, leaves = queue.tree, len(queue.tree) // 2
    for source in queue.order:
        tree[leaves + queue.leaf[source]] = _priority(arrays, outlook, queue, source, method)
    for node in range(leaves - 1, 0, -1):
        tree[node] = max(tree[2 * node], tree[2 * node + 1])


@cached_njit(error_model="numpy")
def spend(arrays: ModelArrays, outlook: Outlook, queue: Queue, states: np.ndarray, method: int) -> int:
    """Choose until the credit or the sources run out, and return DONE.

    `states[source]` is looked at only after the source is chosen. If it is UNREAD, the source is returned:
    fill it in and call again. The loop stops at the first source it cannot afford, to save up for it.
    """
    tree, leaves = queue.tree, len(queue.tree) // 2
    while tree[1] > _GONE:
        node = 1
        while node < leaves:
            node = 2 * node if tree[2 * node] >= tree[2 * node + 1] else 2 * node + 1
        source = queue.order[node - leaves]
        if arrays.cost[source] * (1 - 1e-9) > queue.credit[0]:
            break
        if states[source] == UNREAD:
            return source
        queue.credit[0] -= arrays.cost[source]
        queue.chosen[queue.taken[0]] = source
        queue.taken[0] += 1
        queue.fixed[source] = _GONE
        _move(tree, node, _GONE)
        if states[source] < 0:
            continue
        outlook.known[source] = True
        outlook.draws[source] = states[source]
        if method in (BFF, BAYES):
            for use in range(arrays.first_use[source], arrays.first_use[source + 1]):
                task = arrays.link_task[arrays.uses[use]]
                reassess(arrays, outlook, task, method)
                for link in range(arrays.first_link[task], arrays.first_link[task + 1]):
                    other = arrays.link_source[link]
                    _move(tree, leaves + queue.leaf[other], _priority(arrays, outlook, queue, other, method))
    return DONE


@cached_njit(error_model="numpy", inline="always")
def _priority(arrays: ModelArrays, outlook: Outlook, queue: Queue, source: int, method: int) -> float:
    """The gain of all the source's tasks for each unit of cost. Shedding whole tasks ranks by the riskiest."""
    if not np.isnan(queue.fixed[source]):
        return queue.fixed[source]
    total = highest = 0.0
    for use in range(arrays.first_use[source], arrays.first_use[source + 1]):
        gain = outlook.gain[arrays.uses[use]]
        total += gain
        highest = max(highest, gain)
    return highest if method == TASKS else total * queue.lasting[source] / arrays.cost[source]


@cached_njit(inline="always")
def _move(tree: np.ndarray, node: int, priority: float) -> None:
    while node >= 1 and tree[node] != priority:
        tree[node] = priority
        priority = max(priority, tree[node ^ 1])
        node //= 2


@cached_njit(error_model="numpy")
def assess_all(
    arrays: ModelArrays, outlook: Outlook, method: int, threshold: float, last_gain: np.ndarray, last_doubt: np.ndarray
) -> None:
    """Lines 2 to 5 of Algorithm 1. A `threshold` above zero turns on the paper's two rules of pruning."""
    for task in range(len(arrays.classes)):
        points = _decide(arrays, outlook, task)
        doubt = outlook.doubt[task]
        steady = abs(doubt - last_doubt[task]) < _LITTLE_CHANGE * doubt
        for link in range(arrays.first_link[task], arrays.first_link[task + 1]):
            if doubt < threshold or (steady and last_gain[link] < threshold):
                outlook.gain[link] = _DOUBT * doubt
            else:
                outlook.gain[link] = _quality(arrays, outlook, link, points, method)


@cached_njit(error_model="numpy")
def reassess(arrays: ModelArrays, outlook: Outlook, task: int, method: int) -> None:
    """Lines 9 and 10: decide again, and value the task's other sources given what is now known."""
    points = _decide(arrays, outlook, task)
    for link in range(arrays.first_link[task], arrays.first_link[task + 1]):
        outlook.gain[link] = _quality(arrays, outlook, link, points, method)


@cached_njit(error_model="numpy", inline="always")
def _decide(arrays: ModelArrays, outlook: Outlook, task: int) -> int:
    """Equation 3.4. Leaves P(class, point) in `scratch[0]`, and returns the number of points."""
    first, last = arrays.first_link[task], arrays.first_link[task + 1]
    scratch, draws, pairing, likelihood = outlook.scratch, outlook.draws, outlook.pairing, arrays.likelihood
    points = 1
    for link in range(first, last):
        if not outlook.known[arrays.link_source[link]]:
            points = draws.shape[1]
    for label in range(arrays.classes[task]):
        for point in range(points):
            scratch[0, label, point] = arrays.prior[task, label]
        for link in range(first, last):
            source = arrays.link_source[link]
            for point in range(points):
                scratch[0, label, point] *= likelihood[link, draws[source, pairing[link - first, point]], label]
    decision, risk, doubt = risks(scratch, 0, arrays.cost_matrix, arrays.rarity, task, arrays.classes[task], points)
    outlook.decision[task], outlook.risk[task], outlook.doubt[task] = decision, risk, doubt
    return points


@cached_njit(error_model="numpy", inline="always")
def _quality(arrays: ModelArrays, outlook: Outlook, link: int, points: int, method: int) -> float:
    """How far the risk falls if the link's source turns out to have its expected value."""
    task, source = arrays.link_task[link], arrays.link_source[link]
    if method == TASKS:
        return outlook.risk[task]
    if method == RANDOM or outlook.known[source] or (method == BFF and outlook.doubt[task] == 0):
        return 0.0
    scratch, draws, pairing, likelihood = outlook.scratch, outlook.draws, outlook.pairing, arrays.likelihood
    place = link - arrays.first_link[task]
    for label in range(arrays.classes[task]):
        assumed = likelihood[link, outlook.expected[source], label]
        for point in range(points):
            drawn = likelihood[link, draws[source, pairing[place, point]], label]
            scratch[1, label, point] = scratch[0, label, point] / drawn * assumed
    _, risk, doubt = risks(scratch, 1, arrays.cost_matrix, arrays.rarity, task, arrays.classes[task], points)
    fall = outlook.doubt[task] - doubt if method == BFF else outlook.risk[task] - risk
    return max(fall, 0.0) + _DOUBT * outlook.doubt[task]


@cached_njit(error_model="numpy")
def risks(
    scratch: np.ndarray, joint: int, cost_matrix: np.ndarray, rarity: np.ndarray, task: int, classes: int, points: int
) -> tuple[int, float, float]:
    """The best single decision for all points, its expected risk, and what deciding at each point would save.

    A point that calls for a rare class weighs more. Otherwise every long gap would end in the common class.
    """
    total, least, weight = classes, classes + 1, classes + 2  # rows of scratch[2], after each decision's risks
    for point in range(points):
        scratch[2, total, point] = 0.0
        scratch[2, least, point] = np.inf
    for label in range(classes):
        for point in range(points):
            scratch[2, total, point] += scratch[joint, label, point]
    for decided in range(classes):
        for point in range(points):
            scratch[2, decided, point] = 0.0
        for label in range(classes):
            cost = cost_matrix[task, label, decided]
            for point in range(points):
                scratch[2, decided, point] += cost * scratch[joint, label, point]
        for point in range(points):
            scratch[2, decided, point] /= scratch[2, total, point]
            if scratch[2, decided, point] < scratch[2, least, point]:
                scratch[2, least, point], scratch[2, weight, point] = scratch[2, decided, point], rarity[task, decided]
    best, best_risk, best_regret = 0, np.inf, np.inf
    for decided in range(classes):
        risk = regret = 0.0
        for point in range(points):
            risk += scratch[2, decided, point]
            regret += scratch[2, weight, point] * (scratch[2, decided, point] - scratch[2, least, point])
        if regret < best_regret:
            best, best_risk, best_regret = decided, risk, regret
    return best, best_risk / points, best_regret / points
