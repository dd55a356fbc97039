"""Texts as vectors, for queries and for the records of a collection of texts."""

import dataclasses
import threading
from collections.abc import Sequence

import numpy as np

from mediastorm.errors import UsageError
from mediastorm.features.extractors import Description, shared_extractor
from mediastorm.records.arrays import from_numpy
from mediastorm.records.block import Records, column
from mediastorm.records.parsing.fields import NO_TEXT_SIDE, text_in
from mediastorm.records.spec import Spec
from mediastorm.records.stamps import with_columns
from mediastorm.records.updates import update_rows

_TEXTS_A_CALL = 256

_turn = threading.Lock()  # a tokenizer is not safe in two threads


def embed_texts(spec: Spec, texts: Sequence[str], are_queries: bool) -> np.ndarray:
    if not spec.takes_words:
        raise UsageError(NO_TEXT_SIDE)
    vectors = np.empty((len(texts), spec.dim), np.float32)
    for start in range(0, len(texts), _TEXTS_A_CALL):
        with _turn:
            network = shared_extractor(Description.from_json(spec.features or {})).network
            assert network is not None
            assert network.of_texts
            vectors[start : start + _TEXTS_A_CALL] = network.of_texts(
                [*texts[start : start + _TEXTS_A_CALL]], are_queries
            )
    if not (np.isfinite(vectors).all() and vectors.any(axis=1).all()):
        raise UsageError(f"the model of {spec} gives vectors that are zero or not finite; its weights are unsound")
    return vectors


def with_texts_embedded(spec: Spec, records: Records) -> Records:
    """Give each record that came without a vector the one of its text."""
    counts = column(records.table, "count")
    bare = np.flatnonzero((counts == 0) & ~column(records.table, "deleted"))
    if not len(bare := np.setdiff1d(bare, update_rows(records))):
        return records
    texts = [text_in(tags) for tags in records.table.column("tags").take(from_numpy(bare)).to_pylist()]
    places = np.cumsum(counts, dtype=np.int64)[bare]
    return dataclasses.replace(
        records,
        table=with_columns(records.table, count=from_numpy(counts + np.isin(np.arange(len(counts)), bare))),
        vectors=np.insert(records.vectors, places, embed_texts(spec, texts, False), axis=0),
        points=None if records.points is None else np.insert(records.points, places, np.nan, axis=0),
    )
