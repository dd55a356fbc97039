"""What every peer's builder takes and gives."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Search = Callable[[np.ndarray], Any]  # queries -> 10 rows for each
Curves = dict[str, tuple[Callable[[int], Search], int]]  # from an effort, and how many queries to time
Sink = tuple[Callable[[list[dict]], None], Callable[[], Any]]  # stores a batch of records; builds the index

TAGS = {"tenant": 10_000, "topic": 100, "half": 2}  # and how many values each has. Row r holds r % that


class Given(NamedTuple):
    base: np.ndarray  # under cosine these have length 1, so l2 and the inner product both give the same order
    metric: str
    folder: Path
    tagged: bool = False  # then its curves are named by the tag that they filter on
