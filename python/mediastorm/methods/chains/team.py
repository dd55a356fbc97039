"""The learners of all of a chain's nodes."""

from collections.abc import Sequence

import numpy as np

from mediastorm.methods.chains.learners import LEARNERS, Learner
from mediastorm.methods.chains.trellis import Trellis


class Team:
    def __init__(self, trellis: Trellis, learner: str, start: Sequence[float]) -> None:
        """`start` has a point for each stage. Routes start even."""
        self.stages: list[int] = []
        self.learners: list[Learner] = []
        for stage, _, points, hops in trellis.nodes():
            if action := [float(start[stage])] * points + [0.5] * hops:
                self.stages.append(stage)
                self.learners.append(LEARNERS[learner](action, action, points))

    def learn(self, utilities: Sequence[float], random: np.random.Generator) -> None:
        """`utilities` has the shared utility as each stage found it."""
        for stage, learner in zip(self.stages, self.learners, strict=True):
            learner.learn(utilities[max(stage, 0)], random)

    def played(self) -> np.ndarray:
        return np.array([number for learner in self.learners for number in learner.played])

    def baseline(self) -> np.ndarray:
        return np.array([number for learner in self.learners for number in learner.baseline])
