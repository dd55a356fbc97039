"""Items whose labels are fed back. Every stage scores them, and none decides on them."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from mediastorm.errors import InputError
from mediastorm.filter.items import Batch, mean_vectors, photo_of
from mediastorm.filter.labels import positives, read_labels
from mediastorm.filter.model import Chain
from mediastorm.filter.stage_file import Label
from mediastorm.io.files.named_columns import name_key
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records

_ROWS = 256


class Examples(NamedTuple):
    """One photo, or some vectors."""

    sources: list[str]
    content: bytes | Path | np.ndarray
    truths: np.ndarray  # (items, stages) bool
    features: dict[object, np.ndarray]  # as a batch has them
    scores: tuple[np.ndarray, ...] = ()  # by each stage so far; NaN where it failed
    accepted: np.ndarray | bool = True  # by them all


def from_file(chain: Chain, path: Path, encoding: str | None) -> tuple[Iterator[Examples], list[Refusal]]:
    options = dataclasses.replace(chain.options, split="")
    table = read_labels(path, options, _labels(chain), bool(chain.dim), encoding, to_train=False)
    items, size = table.items, _ROWS if chain.dim else 1
    if isinstance(items, np.ndarray) and items.shape[1] != chain.dim:
        raise InputError(f"{path} has vectors of {items.shape[1]} dimensions, and the filter takes {chain.dim}")
    parts = (slice(start, start + size) for start in range(0, len(items), size))
    return (
        Examples(
            table.sources[at], items[at] if isinstance(items, np.ndarray) else items[at][0], table.positive[at], {}
        )
        for at in parts
    ), table.refusals


def from_tags(chain: Chain, batch: Batch) -> tuple[list[Examples], list[Refusal]]:
    """Raises InputError."""
    content, faults = batch.content, dict.fromkeys(np.flatnonzero(batch.deleted).tolist(), "a delete has no labels")
    texts = content.table.column("tags").to_pylist() if isinstance(content, Records) else [content.tags]
    tags = [{name_key(name): str(value) for name, value in orjson.loads(text or "{}").items()} for text in texts]
    truths = np.column_stack(
        [positives(one, [row.get(name_key(one.column), "") for row in tags], faults) for one in _labels(chain).values()]
    )
    sources, ids = batch.sources, batch.ids
    refusals = [Refusal(sources[row], reason, ids[row]) for row, reason in sorted(faults.items())]
    if not len(rows := np.setdiff1d(np.arange(len(tags)), list(faults))):
        return [], refusals
    kept = batch.take(rows)
    inputs = mean_vectors(kept.content) if isinstance(kept.content, Records) else photo_of(kept.content)
    return [Examples(kept.sources, inputs, truths[rows], {})], refusals


def _labels(chain: Chain) -> dict[str, Label]:
    if not (labels := {stage.name: stage.label for stage in chain.stages if stage.label}):
        raise InputError("this filter's model does not say which labels should pass; train it again")
    return labels
