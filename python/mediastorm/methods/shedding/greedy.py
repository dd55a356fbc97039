"""The loop of Algorithm 1: observe the best source, value its tasks' other sources again, and repeat."""

from typing import NamedTuple

import numpy as np
from numba import njit

from mediastorm.methods.shedding.risk import BAYES, BFF, TASKS, Network, Outlook, reassess

# What a source holds in place of a level.
UNUSABLE = -1  # it was paid for, and gave no number
UNREAD = -2  # the caller must fetch it once it is chosen
ASSUMED = -3  # a plan: the value comes later

DONE = -1
_GONE = -np.inf


class Queue(NamedTuple):
    """The sources still to choose from, as a tournament tree in which the earlier leaf wins a tie."""

    order: np.ndarray  # sources by leaf
    leaf: np.ndarray  # leaves by source
    tree: np.ndarray  # (2 * leaves,) the highest priority below each node; the root is node 1
    fixed: np.ndarray  # (sources,) a priority that overrides the gain, or NaN
    chosen: np.ndarray  # sources in the order of choice
    taken: np.ndarray  # (1,) how many are chosen
    credit: np.ndarray  # (1,) what is left to spend


@njit(cache=True, error_model="numpy")
def line_up(network: Network, outlook: Outlook, queue: Queue, method: int) -> None:
    tree, leaves = queue.tree, len(queue.tree) // 2
    for source in queue.order:
        tree[leaves + queue.leaf[source]] = _priority(network, outlook, queue, source, method)
    for node in range(leaves - 1, 0, -1):
        tree[node] = max(tree[2 * node], tree[2 * node + 1])


@njit(cache=True, error_model="numpy")
def spend(network: Network, outlook: Outlook, queue: Queue, states: np.ndarray, method: int) -> int:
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
        if network.cost[source] * (1 - 1e-9) > queue.credit[0]:
            break
        if states[source] == UNREAD:
            return source
        queue.credit[0] -= network.cost[source]
        queue.chosen[queue.taken[0]] = source
        queue.taken[0] += 1
        queue.fixed[source] = _GONE
        _move(tree, node, _GONE)
        if states[source] < 0:
            continue
        outlook.known[source] = True
        outlook.draws[source] = states[source]
        if method in (BFF, BAYES):
            for use in range(network.first_use[source], network.first_use[source + 1]):
                task = network.link_task[network.uses[use]]
                reassess(network, outlook, task, method)
                for link in range(network.first_link[task], network.first_link[task + 1]):
                    other = network.link_source[link]
                    _move(tree, leaves + queue.leaf[other], _priority(network, outlook, queue, other, method))
    return DONE


@njit(cache=True, error_model="numpy", inline="always")
def _priority(network: Network, outlook: Outlook, queue: Queue, source: int, method: int) -> float:
    """The gain of all the source's tasks for each unit of cost. Shedding whole tasks ranks by the riskiest."""
    if not np.isnan(queue.fixed[source]):
        return queue.fixed[source]
    total = highest = 0.0
    for use in range(network.first_use[source], network.first_use[source + 1]):
        gain = outlook.gain[network.uses[use]]
        total += gain
        highest = max(highest, gain)
    return highest if method == TASKS else total / network.cost[source]


@njit(cache=True, inline="always")
def _move(tree: np.ndarray, node: int, priority: float) -> None:
    while node >= 1 and tree[node] != priority:
        tree[node] = priority
        priority = max(priority, tree[node ^ 1])
        node //= 2
