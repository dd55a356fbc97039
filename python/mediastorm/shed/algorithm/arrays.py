"""The arrays that the compiled loops work on."""

from typing import NamedTuple

import numpy as np

from mediastorm.shed.algorithm.model import LEVELS, Model

_RAREST = 10


class ModelArrays(NamedTuple):
    """A model as padded arrays. A link joins a task to one of its sources; a task's links are adjacent."""

    first_link: np.ndarray  # (tasks + 1,)
    link_source: np.ndarray
    link_task: np.ndarray
    first_use: np.ndarray  # (sources + 1,) into `uses`
    uses: np.ndarray  # links, ordered by source
    likelihood: np.ndarray  # (links, bins * LEVELS, classes)
    prior: np.ndarray  # (tasks, classes)
    cost_matrix: np.ndarray  # (tasks, true, decided)
    rarity: np.ndarray  # (tasks, classes): the weight of a doubt that this class is the better decision
    classes: np.ndarray
    cost: np.ndarray  # (sources,)
    sway: np.ndarray  # (sources,) how far its values move the odds of its tasks, for each unit of cost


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
    scratch: np.ndarray  # (3, classes + 3, samples)


class Queue(NamedTuple):
    """The sources still to choose from, as a tournament tree in which the earlier leaf wins a tie."""

    order: np.ndarray  # sources by leaf
    leaf: np.ndarray  # leaves by source
    tree: np.ndarray  # (2 * leaves,) the highest priority below each node; the root is node 1
    fixed: np.ndarray  # (sources,) a priority that overrides the gain, or NaN
    lasting: np.ndarray  # (sources,) a factor on the gain, for the later steps that an observation also serves
    chosen: np.ndarray  # sources in the order of choice
    taken: np.ndarray  # (1,) how many are chosen
    credit: np.ndarray  # (1,) what is left to spend


def arrays_of(model: Model) -> ModelArrays:
    number = {source.name: index for index, source in enumerate(model.sources)}
    widths = [len(task.sources) for task in model.tasks]
    classes = np.array([len(task.classes) for task in model.tasks])
    link_source = np.array([number[name] for task in model.tasks for name in task.sources])
    bins = max(source.bins for source in model.sources)
    likelihood = np.ones((len(link_source), bins * LEVELS, classes.max()), np.float32)
    sway = np.full(len(number), 1e-3)
    for link, table in enumerate(table for task in model.tasks for table in task.likelihoods):
        levels = model.sources[link_source[link]].levels
        logs = np.array([np.interp(levels.ravel(), levels.mean(axis=1), column) for column in np.log(table.T)])
        # Only ratios between classes matter. The floor keeps a product over a task's sources above zero.
        likelihood[link, : levels.size, : len(logs)] = np.maximum(np.exp(logs - logs.max(axis=0)), 1e-9).T
        sway[link_source[link]] += np.ptp(np.log(table), axis=1) @ model.sources[link_source[link]].start
    prior = np.zeros((len(classes), classes.max()))
    cost_matrix = np.zeros((*prior.shape, classes.max()))
    for index, (task, count) in enumerate(zip(model.tasks, classes, strict=True)):
        prior[index, :count] = task.prior
        cost_matrix[index, :count, :count] = task.cost_matrix
    stakes = (prior * cost_matrix.max(axis=2)).clip(1e-300)
    return ModelArrays(
        first_link=np.cumsum([0, *widths]),
        link_source=link_source,
        link_task=np.repeat(np.arange(len(widths)), widths),
        first_use=np.cumsum([0, *np.bincount(link_source, minlength=len(number))]),
        uses=np.argsort(link_source, kind="stable"),
        likelihood=likelihood,
        prior=prior,
        cost_matrix=cost_matrix,
        rarity=np.sqrt(stakes.max(axis=1, keepdims=True) / stakes).clip(1, _RAREST),
        classes=classes,
        cost=(cost := np.array([source.cost for source in model.sources], float)),
        sway=sway / cost,
    )
