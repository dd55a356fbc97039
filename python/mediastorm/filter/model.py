"""A trained chain."""

from dataclasses import dataclass

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.features.extractors import Description
from mediastorm.features.user_models import UserModel
from mediastorm.filter.algorithm.classifier import Calibration, Classifier
from mediastorm.filter.algorithm.curves import Curve
from mediastorm.filter.algorithm.learners import Bounds
from mediastorm.filter.algorithm.simulator import World
from mediastorm.filter.algorithm.trellis import Links, Trellis
from mediastorm.filter.stage_file import ChainOptions, Label
from mediastorm.records.spec import Spec
from mediastorm.toml_schema import advise


@dataclass(frozen=True)
class ChainStage:
    name: str
    features: Description | str  # an extractor, VECTOR or PIXELS
    scorer: Classifier | UserModel
    calibration: Calibration
    curve: Curve
    prior: float  # among the held-out items
    start: float  # its point until another arrives
    capacity: tuple[float, ...]  # the budget of each replica, in items a second; may be infinite
    seconds: float  # what an item cost in training
    bounds: Bounds = (0.0, 1.0)
    links: Links = ()
    label: Label | None = None  # an earlier release did not keep it
    usual: tuple[float, float] | None = None  # the mean and the deviation of the held-out items' log-odds
    onward: Calibration | None = None  # of the classifier's second row of scores


@dataclass(frozen=True)
class Chain:
    id: str  # new at each training
    options: ChainOptions
    stages: tuple[ChainStage, ...]
    dim: int  # of its vectors, or 0 for photos
    kinds: np.ndarray  # (kinds, stages) bool: the combinations of labels among the held-out items
    shares: np.ndarray  # (kinds,)

    @property
    def trellis(self) -> Trellis:
        replicas, links = zip(*((len(stage.capacity), stage.links) for stage in self.stages), strict=True)
        return Trellis(replicas, len(self.options.streams), links)

    @property
    def spec(self) -> Spec:
        return Spec(self.dim, versioned=self.options.versioned)

    @property
    def input(self) -> str:
        """The kind of topic that it reads."""
        return "records" if self.dim else "images"

    def stage_number(self, name: object) -> int:
        names = [stage.name for stage in self.stages]
        if name not in names:
            raise UsageError(f"there is no stage {name!r:.80}; {advise(str(name)[:80], names)}")
        return names.index(str(name))

    def world(self, rate: float) -> World:
        """For the simulator: items like the held-out ones, at this rate in all, in equal streams."""
        options, weights = self.options, np.array(list(self.options.streams.values()), float)
        return World(
            curves=[stage.curve for stage in self.stages],
            capacities=[[min(budget, 1 / stage.seconds) for budget in stage.capacity] for stage in self.stages],
            kinds=self.kinds,
            arrivals=np.tile(self.shares * rate / len(weights), (len(weights), 1)),
            weights=weights,
            objective=options.objective,
            deadline=options.deadline,
            false_alarm_cost=options.false_alarm_cost,
            links=self.trellis.links,
            bounds=[stage.bounds for stage in self.stages],
        )
