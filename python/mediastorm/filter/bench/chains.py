"""The chains of `bench filter`, and photos for them that training never saw."""

import contextlib
import csv
import dataclasses
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from mediastorm.bench.datasets import photo_folder
from mediastorm.errors import InputError
from mediastorm.filter.fitting import fit_chain
from mediastorm.filter.model import Chain
from mediastorm.filter.scorers import PhotoFeatures, load_scorer
from mediastorm.filter.stage_file import ChainOptions, StageSpec
from mediastorm.progress import no_progress

# name: the table, the `top` label to keep, and the `group` labels to drop
QUERIES = {
    "fruit": ("grocery.csv", "fruit", ("apple", "melon")),
    "animals": ("objects.csv", "animal", ("bird", "fish")),
    "vegetables": ("grocery.csv", "vegetables", ("pepper", "potato")),
    "objects": ("objects.csv", "object", ("instrument", "container")),
}


@dataclass(frozen=True)
class Query:
    name: str
    trained: Chain
    photos: list[Path]
    wanted: list[bool]

    def chain(self, capacity: float, **options: Any) -> Chain:
        """With that budget for each stage after the first."""
        first, *later = self.trained.stages
        stages = first, *(dataclasses.replace(stage, capacity=(capacity,)) for stage in later)
        changed = dataclasses.replace(self.trained.options, **options)
        return dataclasses.replace(self.trained, stages=stages, options=changed)

    @cached_property
    def features(self) -> np.ndarray:
        with contextlib.closing(PhotoFeatures(self.trained.stages[0].features)) as extractor:
            return np.array([*map(extractor.of, self.photos)])

    @cached_property
    def passing(self) -> float:
        """The share of the stream that reaches the second stage at the trained point."""
        first = self.trained.stages[0]
        scores = expit(first.calibration.log_odds(load_scorer(first.scorer, False)(self.features)))
        return float(np.mean(scores >= first.curve.threshold(first.start)))


def train_query(data: Path, name: str) -> Query:
    """Every other test photo calibrates the stages, and the rest are the stream."""
    file_name, top, groups = QUERIES[name]
    table = photo_folder(data).absolute() / file_name
    if not table.is_file():
        raise InputError(f"there is no {table}; give --data the photos that docs/jobs/filter.md names")
    with table.open(newline="") as file:
        rows = [row | {"file": str(table.parent / row["file"])} for row in csv.DictReader(file)]
    tests = [row for row in rows if row["split"] == "test"]
    stages = [StageSpec(top, "top", "mpeg7", keep=(top,))]
    stages += [StageSpec(f"not-{group}", "group", "mpeg7", drop=(group,)) for group in groups]
    with tempfile.NamedTemporaryFile("w", newline="", suffix=".csv") as labels:
        writer = csv.DictWriter(labels, list(rows[0]))
        writer.writeheader()
        writer.writerows([row for row in rows if row["split"] == "train"] + tests[::2])
        labels.flush()
        chain = fit_chain(Path(labels.name), ChainOptions(split="split"), stages, no_progress).chain
    wanted = [row["top"] == top and row["group"] not in groups for row in tests[1::2]]
    return Query(name, chain, [Path(row["file"]) for row in tests[1::2]], wanted)
