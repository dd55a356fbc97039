"""What a collection holds and how it ranks: fixed when it is created."""

import math
from dataclasses import dataclass

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_DIMENSIONS

DTYPES = ("uint8", "float16", "float32")
METRICS = ("l2", "cosine", "ip")
KEYS = ("cells", "dvc")


@dataclass(frozen=True)
class Spec:
    dim: int
    dtype: str = "float32"
    metric: str = "l2"
    key: str = "cells"
    versioned: bool = False
    ttl: float | None = None  # seconds

    def __post_init__(self) -> None:
        if type(self.dim) is not int or not 1 <= self.dim <= MAX_DIMENSIONS:
            raise UsageError(f"dim is {self.dim!r}; a vector has 1 to {MAX_DIMENSIONS} dimensions")
        for name, choices in (("dtype", DTYPES), ("metric", METRICS), ("key", KEYS)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} is {getattr(self, name)!r}; choose one of {', '.join(choices)}")
        if self.ttl is not None and not 0 < self.ttl < math.inf:
            raise UsageError(f"ttl is {self.ttl!r}; give a number of seconds above 0")
