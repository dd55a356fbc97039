"""Stages with replicas, and the products that neighbours pass to each other to find the shared utility.

Any array here may have leading axes, so that a simulation takes many seeds or grid points at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Links = tuple[tuple[int, ...], ...]  # for each sender, the replicas that it may send to; empty if to all


@dataclass(frozen=True)
class Plan:
    """What every node plays in one interval."""

    points: list[np.ndarray]  # for each stage, (replicas, streams) false-alarm rates
    routes: list[np.ndarray]  # for each stage, (senders, replicas) shares; the first stage's one sender is the source
    keeps: list[np.ndarray] | None = None  # like the points: the best share of what passes there that goes on

    def keep(self, stage: int) -> np.ndarray:
        return self.keeps[stage] if self.keeps else np.ones_like(self.points[stage])


@dataclass(frozen=True)
class Trellis:
    """A node's action is numbers from 0 to 1: a point for each stream, then a weight for each next hop if many."""

    replicas: tuple[int, ...]
    streams: int = 1
    links: tuple[Links, ...] = ()  # for each stage

    def nodes(self) -> list[tuple[int, int, int, int]]:
        """(stage, replica, points, weights) of each node, the source first, as stage -1."""
        hops = [count if count > 1 else 0 for count in (*self.replicas, 1)]
        return [(-1, 0, 0, hops[0])] + [
            (stage, replica, self.streams, hops[stage + 1])
            for stage, count in enumerate(self.replicas)
            for replica in range(count)
        ]

    def linked(self, stage: int) -> np.ndarray:
        """(senders, replicas) bool. The stage after the last is the one output."""
        senders, replicas = (1, *self.replicas, 1)[stage : stage + 2]
        if stage >= len(self.links) or not self.links[stage]:
            return np.ones((senders, replicas), bool)
        return np.array([np.isin(range(replicas), own) for own in self.links[stage]])

    def shares(self, stage: int, replica: int, weights: np.ndarray) -> np.ndarray:
        """Where a node sends its items, from the weights of its action."""
        if not weights.shape[-1]:
            return np.ones((*weights.shape[:-1], 1))
        weights = weights * self.linked(stage + 1)[replica]
        return weights / weights.sum(axis=-1, keepdims=True)

    def plan(self, actions: np.ndarray) -> Plan:
        """`actions` has those of all nodes, end to end."""
        points: list[list[np.ndarray]] = [[] for _ in range(len(self.replicas) + 1)]
        routes: list[list[np.ndarray]] = [[] for _ in points]
        at = 0
        for stage, replica, own, hops in self.nodes():
            points[stage + 1].append(actions[..., at : at + own])
            routes[stage + 1].append(self.shares(stage, replica, actions[..., at + own : at + own + hops]))
            at += own + hops
        return Plan([np.stack(layer, -2) for layer in points[1:]], [np.stack(layer, -2) for layer in routes[:-1]])

    def resting(self, points: Sequence[float]) -> Plan:
        """With a point for each stage, and even routes."""
        return self.plan(
            np.array([one for at, _, own, hops in self.nodes() for one in [points[at]] * own + [1] * hops])
        )


def hand_on(route: np.ndarray, sent: np.ndarray) -> np.ndarray:
    """What each replica gets from the nodes just before it: (senders, streams) -> (replicas, streams)."""
    return route.swapaxes(-1, -2) @ sent


def through_nodes(routes: Sequence[np.ndarray], factors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each node, the sum over the paths through it of P(path) x the product of the path's factors."""
    forward = [np.ones_like(factors[0][..., :1, :])]
    for route, factor in zip(routes, factors, strict=True):
        forward.append(hand_on(route, forward[-1]) * factor)
    backward = [np.ones_like(factors[-1])]
    for route, factor in zip(routes[:0:-1], factors[:0:-1], strict=True):
        backward.insert(0, route @ (factor * backward[0]))
    return [before * after for before, after in zip(forward[1:], backward, strict=True)]


def stream_utilities(
    routes: Sequence[np.ndarray],
    throughputs: Sequence[np.ndarray],
    goodputs: Sequence[np.ndarray],
    timely: Sequence[np.ndarray],
    false_alarm_cost: float,
) -> np.ndarray:
    """(stages, streams): each stream's utility an item, as each stage finds it from its own replicas' products.

    They agree. A node whose `timely` share is NaN has an endless queue, which makes the utility 0 for all.
    """
    passed, right = (
        through_nodes(routes, [share * in_time for share, in_time in zip(shares, timely, strict=True)])
        for shares in (throughputs, goodputs)
    )
    layers = [(good - false_alarm_cost * (all_ - good)).sum(axis=-2) for all_, good in zip(passed, right, strict=True)]
    return np.nan_to_num(np.stack(layers, -2))


def shared_utility(utilities: np.ndarray, rates: np.ndarray, weights: np.ndarray, objective: str) -> np.ndarray:
    """One number for all streams (the last axis). A stream with no items has no say."""
    if objective == "sum":
        return utilities @ (weights * rates) / rates.sum()
    powers = weights * (rates > 0)
    return np.prod(utilities.clip(0) ** (powers / powers.sum()), axis=-1)
