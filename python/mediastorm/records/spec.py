"""What a collection holds and how it ranks: fixed when it is created."""

import math
from dataclasses import dataclass, field
from typing import Any

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_DIMENSIONS

DTYPES = ("uint8", "float16", "float32")
METRICS = ("l2", "cosine", "ip", "hamming")
KEYS = ("cells", "dvc")
SENTENCES = "sentence-transformers"


@dataclass(frozen=True)
class Spec:
    dim: int
    dtype: str = "float32"
    metric: str = "l2"
    key: str = "cells"
    versioned: bool = False
    ttl: float | None = None  # seconds
    features: dict[str, Any] | None = field(default=None, hash=False)  # the extractor's description
    thumbnails: bool = False
    keypoints: bool = True  # only with thumbnails

    @property
    def code_dim(self) -> int:
        """How many 8-bit codes the index scans for a vector."""
        return 8 * self.dim if self.metric == "hamming" else self.dim

    @property
    def vector_bytes(self) -> int:
        return self.dim * {"uint8": 1, "float16": 2, "float32": 4}[self.dtype]

    @property
    def of_texts(self) -> bool:
        return bool(self.features and self.features["name"] == SENTENCES)

    @property
    def of_photos(self) -> bool:
        return bool(self.features) and not self.of_texts

    @property
    def takes_words(self) -> bool:
        return bool(self.features and self.features.get("words"))

    @property
    def contents(self) -> str:
        return "photos" if self.of_photos else "texts" if self.of_texts else "vectors"

    def __str__(self) -> str:
        by = f"{self.contents} by {self.features['model'] or self.features['name']}, " if self.features else ""
        versions = ", versioned" if self.versioned else ""
        return f"{by}{self.dim} x {self.dtype}, {self.metric}, key {self.key}{versions}"

    def __post_init__(self) -> None:
        object.__setattr__(self, "keypoints", self.keypoints and self.thumbnails)
        if type(self.dim) is not int or not 1 <= self.dim <= MAX_DIMENSIONS:
            raise UsageError(f"dim is {self.dim!r}; a vector has 1 to {MAX_DIMENSIONS} dimensions")
        metrics = (*METRICS, "mpeg7") if self.features else METRICS
        for name, choices in (("dtype", DTYPES), ("metric", metrics), ("key", KEYS)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} is {getattr(self, name)!r}; choose one of {', '.join(choices)}")
        if self.metric == "hamming" and (self.dtype != "uint8" or self.code_dim > MAX_DIMENSIONS):
            most = MAX_DIMENSIONS // 8
            raise UsageError(f"hamming compares packed bits; give dtype uint8, and as dim 1 to {most} bytes of 8 bits")
        if self.ttl is not None and not 0 < self.ttl < math.inf:
            raise UsageError(f"ttl is {self.ttl!r}; give a number of seconds above 0")
