"""Write records to a file from which `open_source` reads the same records."""

import csv
import gzip
import io
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa

from mediastorm.errors import MediastormError, UsageError
from mediastorm.io.files.cells import guard_text
from mediastorm.io.files.formats import format_of
from mediastorm.io.files.naming import EXPORT_HEADER
from mediastorm.io.replacing import replacing
from mediastorm.records.arrays import from_counts, from_numpy, from_rows, to_numpy, valid
from mediastorm.records.block import Records
from mediastorm.records.parsing.encoding import points_column
from mediastorm.records.spec import Spec


def write_records(path: str | os.PathLike[str], spec: Spec, blocks: Iterable[Records]) -> int:
    """Write these records, which are all live, and return their number. The file appears whole or not at all."""
    path = Path(path)
    write = _WRITERS.get(format_of(path))
    if write is None:
        raise UsageError(
            f"{path} does not name a format that holds ids and tags; end it with one of {', '.join(_WRITERS)}"
        )
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a plain file; give the name of a file to write")
    count = 0

    def counted() -> Iterator[Records]:
        nonlocal count
        for block in filter(len, blocks):
            count += len(block)
            yield block

    try:
        with replacing(path.resolve()) as draft, draft.open("wb") as file:
            zipped = path.name.lower().endswith(".gz")
            with gzip.GzipFile("", "wb", 4, file, mtime=0) if zipped else file as stream:
                write(stream, spec, counted())
    except OSError as error:
        raise MediastormError(f"{path} was not written: {error.strerror or error}") from error
    return count


def _schema(spec: Spec) -> pa.Schema:
    # Which records have many vectors is not known until the last block, so both columns are always there.
    item = pa.from_numpy_dtype(np.dtype(spec.dtype))
    many, points = pa.list_(pa.list_(item, spec.dim)), pa.list_(pa.list_(pa.float32(), 4))
    kinds = (pa.string(), pa.list_(item), many, points, pa.string())
    return pa.schema([*zip(EXPORT_HEADER, kinds, strict=True), *[("version", pa.int64())] * spec.versioned])


def _batch(block: Records, spec: Spec) -> pa.RecordBatch:
    counts = to_numpy(block.table.column("count")).astype(np.int64)
    points = points_column(block)
    single = (counts == 1) & ~valid(points)
    of_single = np.repeat(single, counts)
    columns = [
        block.table.column("id"),
        from_counts(from_numpy(block.vectors[of_single]), single * spec.dim, single),
        from_counts(from_rows(block.vectors[~of_single]), counts * ~single, ~single),
        points,
        block.table.column("tags"),
        *[block.table.column("version")] * spec.versioned,
    ]
    return pa.RecordBatch.from_arrays(columns, schema=_schema(spec))


def _write_batches(file: IO[bytes], spec: Spec, blocks: Iterable[Records], parquet: bool) -> None:
    import pyarrow.parquet as pq

    with (pq.ParquetWriter if parquet else pa.ipc.new_file)(file, _schema(spec)) as writer:
        for block in blocks:
            writer.write_batch(_batch(block, spec))


def _objects(spec: Spec, blocks: Iterable[Records]) -> Iterator[dict[str, Any]]:
    for block in blocks:
        ids, counts, tags, versions = (block.table.column(n).to_pylist() for n in ("id", "count", "tags", "version"))
        vectors = np.ascontiguousarray(block.vectors, np.uint8 if spec.dtype == "uint8" else np.float32)
        end = 0
        for id_, count, their_tags, version in zip(ids, counts, tags, versions, strict=True):
            start, end = end, end + count
            record = {"id": id_}
            if count and block.points is not None and not np.isnan(block.points[start, 0]):
                record |= {"vectors": vectors[start:end], "points": np.ascontiguousarray(block.points[start:end])}
            else:
                record |= {"vector": vectors[start]} if count == 1 else {"vectors": vectors[start:end]}
            if their_tags is not None:
                record["tags"] = orjson.Fragment(their_tags)
            if spec.versioned:
                record["version"] = version
            yield record


_dumps = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


def _write_json_lines(file: IO[bytes], spec: Spec, blocks: Iterable[Records]) -> None:
    file.writelines(_dumps(record) + b"\n" for record in _objects(spec, blocks))


def _write_json(file: IO[bytes], spec: Spec, blocks: Iterable[Records]) -> None:
    file.write(b"[")
    file.writelines((b",\n" if at else b"\n") + _dumps(record) for at, record in enumerate(_objects(spec, blocks)))
    file.write(b"\n]\n")


def _write_delimited(file: IO[bytes], spec: Spec, blocks: Iterable[Records], delimiter: str) -> None:
    """Tags stay one JSON object, which keeps their types and which no spreadsheet takes for a formula."""
    text = io.TextIOWrapper(file, "utf-8", newline="")
    names = _schema(spec).names
    text.write(delimiter.join(names) + "\r\n")
    # Every cell is quoted, because a spreadsheet may also split at another delimiter than ours.
    writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_ALL)
    for record in _objects(spec, blocks):
        rest = (_dumps(record[name]).decode() if name in record else "" for name in names[1:])
        writer.writerow([guard_text(record["id"]), *rest])
    text.detach()


_WRITERS: dict[str, Callable[[Any, Spec, Iterable[Records]], None]] = {
    ".parquet": partial(_write_batches, parquet=True),
    ".arrow": partial(_write_batches, parquet=False),
    ".jsonl": _write_json_lines,
    ".json": _write_json,
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
}
