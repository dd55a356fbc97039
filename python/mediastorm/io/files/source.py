"""One input file, as checked records, as queries or as bare vectors."""

import contextlib
import functools
import itertools
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError, UsageError
from mediastorm.io.files.content import Content
from mediastorm.io.files.formats import open_reader
from mediastorm.io.files.naming import Choice
from mediastorm.io.files.paired import PairedReader
from mediastorm.io.files.reader import Block
from mediastorm.limits import MAX_DIMENSIONS
from mediastorm.records.answers import Refusal
from mediastorm.records.arrays import numbered_texts, offsets, valid
from mediastorm.records.block import Records
from mediastorm.records.parsing.columns import safe_columns, tag_values_at, values_at
from mediastorm.records.parsing.fields import NO_VECTOR, find_fields, is_version
from mediastorm.records.parsing.images import photo_column
from mediastorm.records.parsing.objects import check_objects, not_an_object
from mediastorm.records.parsing.queries import query_matrix
from mediastorm.records.parsing.tables import check_table
from mediastorm.records.parsing.vectors import is_list
from mediastorm.records.spec import Spec

_DTYPES = {pa.uint8(): "uint8", pa.float16(): "float16"}
_VECTOR_FIELDS = ("vector", "vectors")


class Guess(NamedTuple):
    """The collection that would suit a file."""

    dim: int
    dtype: str
    versioned: bool


class ListedRow(NamedTuple):
    values: object
    place: str
    invent_id: Callable[[], str]


@contextlib.contextmanager
def open_source(
    path: str | os.PathLike[str],
    *,
    vector_column: str | None = None,
    id_column: str | None = None,
    encoding: str | None = None,
    texts: bool = False,
    rename: Mapping[str, str] | None = None,
    leave_out: Sequence[str] | None = None,
    photos: bool = False,
    name: str | None = None,
    beside: Path | None = None,
) -> Iterator["Source"]:
    """Open a file, or standard input for "-". A text file is UTF-8 unless `encoding` names another."""
    with _explained(os.fspath(path)):
        content = Content(path, encoding, name)
    with content:
        renamed = {**(rename or {}), **dict.fromkeys([leave_out] if isinstance(leave_out, str) else leave_out or ())}
        yield Source(content, Choice(vector_column, id_column, texts, tuple(renamed.items()), photos), beside)


class Source:
    """Every method reads from the first row, and raises InputError where the file cannot be read any further."""

    def __init__(self, content: Content, choice: Choice, beside: Path | None = None) -> None:
        self.name, self._content = content.name, content
        with _explained(self.name):
            self._reader = PairedReader(content, choice, beside) if beside else open_reader(content, choice)

    def guess(self) -> Guess:
        """From the first block that has vectors: their commonest length, their type, and whether any has a version."""
        versioned, problem = False, ""
        for block, _, name in self._blocks(self._reader.blocks()):
            lengths, dtype, has_versions = survey(block.rows)
            versioned |= has_versions
            if width := self._reader.width or next((n for n, _ in lengths.most_common() if n), 0):
                return self._guess(width, dtype, versioned)
            if not problem and isinstance(block.rows, list) and isinstance(block.rows[0], InputError):
                problem = f" ({name(0)}: {block.rows[0]})"
        if self._reader.width:
            return self._guess(self._reader.width, "float32", versioned)
        raise InputError(f"{self.name} has no vectors to tell their length from{problem}; check the file")

    def _guess(self, dim: int, dtype: str, versioned: bool) -> Guess:
        if dim > MAX_DIMENSIONS:
            raise InputError(f"{self.name} has vectors of {dim} dimensions; the limit is {MAX_DIMENSIONS}")
        return Guess(dim, dtype, versioned)

    def records(
        self, spec: Spec, constants: Mapping[str, object] | None = None
    ) -> Iterator[tuple[Records, list[Refusal], float]]:
        """Blocks of records, each with its refusals and the share of the file that is done.

        `constants` are columns with one value for the whole file. A column of the file's own wins.
        """
        self._check_width(spec)
        return (
            (*check_rows(self._with_ids(_with_constants(block.rows, constants or {}), first), spec, name), block.done)
            for block, first, name in self._blocks(self._reader.blocks())
        )

    def rows(self, constants: Mapping[str, object]) -> Iterator[tuple[list[ListedRow], float]]:
        """The same unchecked, as dictionaries."""
        for block, first, name in self._blocks(self._reader.blocks()):
            rows = as_dictionaries(_with_constants(block.rows, constants))
            yield (
                [
                    ListedRow(row, name(at), functools.partial(self._invented_id, first + at))
                    for at, row in enumerate(rows)
                ],
                block.done,
            )

    def lists_photos(self) -> bool:
        with contextlib.closing(self._blocks(self._reader.blocks())) as blocks:  # type: ignore[type-var]
            return any(lists_photos(block.rows) for block, _, _ in itertools.islice(blocks, 1))

    def _invented_id(self, row: int) -> str:
        return f"{self._id_prefix()}{row}"

    def queries(self, spec: Spec) -> Iterator[np.ndarray]:
        """Every row's vector, as float32. A bad row raises, since answers are matched to queries by their order."""
        self._check_width(spec)
        for block, _, name in self._blocks(self._reader.query_blocks()):
            rows = block.rows
            vectors = [_field(row, "vector") for row in rows] if isinstance(rows, list) else rows
            matrix, faults = query_matrix(vectors, spec)
            if faults:
                at = min(faults)
                reason = f"the query {faults[at]}"
                if isinstance(rows, list) and vectors[at] is None:
                    reason = NO_VECTOR.partition(";")[0] if isinstance(rows[at], dict) else not_an_object(rows[at])
                raise InputError(f"{name(at)}: {reason}")
            yield matrix

    def vectors(self) -> Iterator[np.ndarray]:
        """The good vectors, in the type that `guess` gives."""
        dim, dtype, _ = self.guess()
        for block, _, name in self._blocks(self._reader.blocks()):
            rows = block.rows
            if isinstance(rows, list):
                rows = [{"id": "-"} | {field: _field(row, field) for field in _VECTOR_FIELDS} for row in rows]
            else:
                rows = rows.select([field for field in _VECTOR_FIELDS if field in rows.column_names])
                rows = rows.append_column("id", numbered_texts("", 0, len(block.rows)))
            if len(vectors := check_rows(rows, Spec(dim, dtype), name)[0].vectors):
                yield vectors

    def _check_width(self, spec: Spec) -> None:
        if self._reader.width not in (None, spec.dim):
            raise InputError(
                f"{self.name} has vectors of {self._reader.width} dimensions, but the collection holds {spec.dim}; "
                f"use a collection with --dim {self._reader.width}{self._reader.width_advice}"
            )

    def _blocks(self, blocks: Iterator[Block]) -> Iterator[tuple[Block, int, Callable[[int], str]]]:
        """Each block, the number of its first row, and what names its rows."""
        first = 0
        with _explained(self.name):
            for block in blocks:
                if len(block.rows):
                    yield block, first, functools.partial(_row_name, self.name, first, block.lines)
                first += len(block.rows)
        if self._content.damage:
            raise self._content.ends_early(f"after {first} rows")

    def _with_ids(self, rows: pa.Table | list[object], first: int) -> pa.Table | list[object]:
        if isinstance(rows, list):
            for at, row in enumerate(rows):
                # A delete must not be given an id: it would report success and remove nothing.
                if type(row) is dict and "id" not in row and not _field(row, "delete") and not _is_bare_update(row):
                    row["id"] = f"{self._id_prefix()}{first + at}"
            return rows
        found = find_fields(tuple(rows.column_names))
        if "id" in found or "delete" in found or _is_bare_update(rows.column_names):
            return rows
        return rows.append_column("id", numbered_texts(self._id_prefix(), first, len(rows)))

    def _id_prefix(self) -> str:
        return f"{Path(self.name).name}@{self._content.digest}:"


@contextlib.contextmanager
def _explained(file: str) -> Iterator[None]:
    try:
        yield
    except (InputError, UsageError):
        raise
    except (OSError, ValueError, EOFError, RuntimeError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{file} cannot be read: {error.strerror}") from error
        raise InputError(
            f"{file} is damaged, or not in the format that its name says ({str(error).strip()[:200]}); "
            "copy or write the file again"
        ) from error


def _is_bare_update(names: Collection[str]) -> bool:
    return "update" in names and not {"vector", "vectors", "text"} & set(names)


def _with_constants(rows: pa.Table | list[object], constants: Mapping[str, object]) -> pa.Table | list[object]:
    if isinstance(rows, list):
        return [{**constants, **row} if type(row) is dict else row for row in rows] if constants else rows
    for name in [name for name in constants if name not in rows.column_names]:
        rows = rows.append_column(name, pa.repeat(constants[name], len(rows)))
    return rows


def _row_name(file: str, first: int, lines: Sequence[int] | None, at: int) -> str:
    # Where records share a line, as in compact JSON, the line would not tell them apart.
    if lines is None or lines[max(0, at - 1) : at + 2].count(lines[at]) > 1:
        return f"{file} row {first + at}"
    return f"{file} line {lines[at]}"


def lists_photos(rows: pa.Table | pa.RecordBatch | list[object]) -> bool:
    """Whether some of the first rows have a photo or its path, and none has a vector."""
    if not isinstance(rows, list):
        return bool(photo_column(rows.column_names)) and not _vector_names(tuple(rows.column_names))
    records = [row for row in rows[:1000] if isinstance(row, Mapping)]
    if any(row.get(name) is not None for row in records for name in _vector_names(tuple(row))):
        return False
    return any((name := photo_column(row)) and row[name] is not None for row in records)


def _vector_names(keys: tuple) -> list[str]:
    return [name for field, name in find_fields(keys).items() if field in ("vector", "vectors")]


def as_dictionaries(rows: pa.Table | list[object]) -> list[object]:
    if isinstance(rows, list):
        return rows
    every, photos = np.arange(len(rows)), photo_column(rows.column_names)
    columns = safe_columns(rows.select([name for name in rows.column_names if name != photos]))
    cells = {name: tag_values_at(column, every) for name, column in columns.items()}
    cells |= {photos: rows[photos].to_pylist()} if photos else {}
    return [dict(zip(cells, values, strict=True)) for values in zip(*cells.values(), strict=True)]


def check_rows(rows: pa.Table | list[object], spec: Spec, name: Callable[[int], str]) -> tuple[Records, list[Refusal]]:
    return check_objects(rows, spec, name) if isinstance(rows, list) else check_table(rows, spec, name)


def _field(row: object, field: str) -> Any:
    return row.get(find_fields(tuple(row)).get(field)) if isinstance(row, dict) else None


def survey(rows: pa.Table | list[object]) -> tuple[Counter[int], str, bool]:
    """How many vectors have each length, their type, and whether any row has a version."""
    lengths: Counter[int] = Counter()
    if isinstance(rows, list):
        for row in rows:
            many = _field(row, "vectors")
            vectors = many if isinstance(many, list) else [_field(row, "vector")]
            lengths.update(len(vector) for vector in vectors if isinstance(vector, list))
        return lengths, "float32", any(is_version(_field(row, "version")) for row in rows)
    columns, dtype = safe_columns(rows), "float32"
    for field in _VECTOR_FIELDS:
        lists = columns.get(find_fields(tuple(columns)).get(field, field))
        if field == "vectors" and lists is not None and is_list(lists.type):
            lists = lists.flatten()
        if lists is not None and is_list(lists.type) and lists.null_count < len(lists):
            lengths.update(np.diff(offsets(lists))[valid(lists)].tolist())
            dtype = _DTYPES.get(lists.type.value_type, "float32")
    version = columns.get(find_fields(tuple(columns)).get("version", "version"))
    return lengths, dtype, version is not None and any(map(is_version, values_at(version, np.arange(len(version)))))
