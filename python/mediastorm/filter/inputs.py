"""A folder of photos or a file of records, as a chain's items."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError, UsageError
from mediastorm.filter.items import Batch, Read, record_batches
from mediastorm.filter.model import Chain
from mediastorm.io.files.formats import find_files
from mediastorm.io.files.source import open_source
from mediastorm.io.images.folders import PhotoFile, walk_photos
from mediastorm.io.images.origins import origin_of
from mediastorm.records.answers import Refusal
from mediastorm.records.block import Records, column
from mediastorm.records.parsing.images import ImageMessage

_BLOCK_SECONDS = 0.05


def read_items(chain: Chain, path: Path, rate: float | None, encoding: str | None = None) -> Iterator[Read]:
    """Each batch arrives at the second that `rate` gives it, counted from 0."""
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    if encoding and not chain.dim:
        raise UsageError("this filter reads photos, which are not text; leave out --encoding")
    return _records(chain, path, rate or math.inf, encoding) if chain.dim else _photos(path, rate or math.inf)


def _photos(path: Path, rate: float) -> Iterator[Read]:
    count = 0
    for found in walk_photos(path):
        if isinstance(found, PhotoFile):
            photo = ImageMessage(found.id, path=str(found.path), origin=origin_of(found.path, found.id))
            yield [Batch(found.id, count / rate, 0, photo)], []
            count += 1
        elif isinstance(found, Refusal):
            yield [], [found]


def _records(chain: Chain, path: Path, rate: float, encoding: str | None) -> Iterator[Read]:
    count, size = 0, math.ceil(min(rate * _BLOCK_SECONDS, 2**30))
    for file in find_files([path])[0]:
        first = 0
        with open_source(file, encoding=encoding) as source:
            if (dim := source.guess().dim) != chain.dim:
                raise InputError(f"{file} has vectors of {dim} dimensions, and the filter was trained on {chain.dim}")
            for block, refusals, _ in source.records(chain.spec):
                yield [], refusals
                records, first = _numbered_from(block, first), first + len(block) + len(refusals)
                for start in range(0, len(records), size):
                    part = records.take(np.arange(start, min(start + size, len(records))))
                    yield record_batches(chain, part, str(file), count / rate)
                    count += len(part)


def _numbered_from(records: Records, first: int) -> Records:
    """A block counts its rows from 0, and a decision should name the row of the file."""
    columns = records.table.columns
    columns[records.table.schema.get_field_index("row")] = pa.array(column(records.table, "row") + np.uint32(first))
    return Records(pa.RecordBatch.from_arrays(columns, schema=records.table.schema), records.vectors, records.points)
