"""Train a new codebook as a collection grows or turns over."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mediastorm.index.ivf import training
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest, SegmentInfo
from mediastorm.index.storage.readers import even_sample
from mediastorm.index.storage.segments import SegmentReader
from mediastorm.records.block import Records, column, concat

_FIRST_TRAINING_ROWS = 2048
_RETRAINING_GROWTH = 3


class Coming(NamedTuple):
    """The vectors that a writer holds and is about to write."""

    rows: int = 0
    sample: Callable[[float], Iterable[np.ndarray]] = lambda _: ()  # an even share of them


def training_is_due(stored: StoredCollection, manifest: Manifest, coming: int = 0) -> bool:
    rows = sum(segment.rows for segment in manifest.healthy(manifest.listed))
    if stored.spec.key == "dvc":
        return not manifest.codebook and rows >= training.DVC_SAMPLE
    # Counting writes, not size, also follows a collection whose content turns over.
    grown = manifest.rows_since_training + coming >= _RETRAINING_GROWTH * manifest.trained_rows
    return grown and rows + coming >= _FIRST_TRAINING_ROWS


def retrain(stored: StoredCollection, manifest: Manifest, coming: Coming | None = None) -> None:
    spec, segments, coming = stored.spec, manifest.healthy(manifest.listed), coming or Coming()
    rows = sum(segment.rows for segment in segments) + coming.rows

    def some(count: int) -> Iterator[np.ndarray]:
        yield from even_sample(stored, segments, count / rows)
        yield from coming.sample(count / rows)

    if spec.key == "dvc":
        sample = _earliest(stored, manifest.healthy(manifest.segments))
    else:
        sample = np.concatenate(list(some(training.sample_size(spec, rows))))
    # Long floats fill the memory for a sample before there are enough. As codes, four times as many fit.
    wanted = training.sample_size(spec, rows, as_codes=True)
    more = some(wanted) if spec.key == "cells" and wanted > 1.5 * len(sample) else ()
    codebook = training.train(secrets.token_hex(6), spec, sample, manifest.rows + coming.rows, more)
    stored.put_codebook(codebook)

    def adopt(fresh: Manifest) -> None:
        if fresh.codebook == manifest.codebook:
            fresh.codebook, fresh.trained_rows = codebook.id, manifest.rows + coming.rows
            fresh.rows_since_training -= manifest.rows_since_training + coming.rows

    stored.commit(adopt)


def _earliest(stored: StoredCollection, segments: list[SegmentInfo]) -> np.ndarray:
    """The first vectors that the collection was given."""
    parts: list[Records] = []
    for segment in segments:
        if sum(len(part.vectors) for part in parts) >= training.DVC_SAMPLE and segment.shard in {
            earlier.shard for earlier in segments[: len(parts)]
        }:
            break
        parts.append(SegmentReader(stored, segment).records())
    records = concat(parts)
    order = np.lexsort([column(records.table, name) for name in ("row", "offset", "partition", "time", "epoch")])
    return records.take(order).vectors[: training.DVC_SAMPLE]
