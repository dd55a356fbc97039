"""Check query vectors, and read the messages of the `queries` topic."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mediastorm.errors import InputError, UsageError
from mediastorm.limits import MAX_ID_BYTES
from mediastorm.records.parsing.columns import safe_columns, values_at
from mediastorm.records.parsing.fields import NO_TEXT_SIDE, check_id, check_text, find_fields, shown
from mediastorm.records.parsing.images import image_bytes
from mediastorm.records.parsing.messages import unpack, unreadable
from mediastorm.records.parsing.vectors import (
    Faults,
    GatheredVectors,
    convert,
    gather_arrow,
    gather_objects,
    widened,
    wrong_length,
)
from mediastorm.records.search_options import SearchOptions
from mediastorm.records.spec import Spec

_OPTIONS = tuple(field.name for field in dataclasses.fields(SearchOptions))
_VECTOR_FIELDS = {"vector", "embedding"}
_FIELDS = ("query_id", *_VECTOR_FIELDS, "image", "text", *_OPTIONS)


@dataclass(frozen=True)
class QueryBatch:
    query_ids: list[str | int]
    vectors: np.ndarray  # (len(query_ids), dim) float32
    options: SearchOptions


@dataclass(frozen=True)
class ImageQuery:
    query_id: str | int
    image: bytes
    options: SearchOptions


@dataclass(frozen=True)
class TextQueries:
    query_ids: list[str | int]
    texts: list[str]
    options: SearchOptions


@dataclass(frozen=True)
class QueryError:
    query_id: str | int | None
    reason: str


Query = QueryBatch | TextQueries | ImageQuery | QueryError


def check_queries(vectors: Any, spec: Spec) -> np.ndarray:
    """One vector or many, as lists, NumPy or Arrow, as (n, dim) float32. Raises InputError for the first bad one."""
    is_plain = type(vectors) is np.ndarray and vectors.shape == (spec.dim,) and vectors.dtype == np.float32
    if is_plain and spec.metric != "hamming" and 0 < np.abs(vectors).max() < math.inf:
        return np.array(vectors, ndmin=2)
    if isinstance(vectors, list | tuple) and vectors and np.isscalar(vectors[0]):
        vectors = [vectors]
    matrix, faults = query_matrix(vectors, spec)
    if faults:
        raise InputError(f"the query in row {min(faults)} {faults[min(faults)]}")
    return matrix


def query_matrix(vectors: Any, spec: Spec) -> tuple[np.ndarray, Faults]:
    """The queries as float32, which is of use only if there are no faults, and the faults."""
    return _as_queries(_gather(vectors, spec.dim), spec)[1:]


def _as_queries(gathered: GatheredVectors, spec: Spec) -> GatheredVectors:
    if spec.metric == "hamming":  # a fraction has no bits
        gathered = convert(gathered, "uint8", False)
    return convert(gathered, "float32", spec.metric == "cosine")


def _gather(vectors: Any, dim: int) -> GatheredVectors:
    if isinstance(vectors, pa.Array | pa.ChunkedArray):
        vectors = pa.Table.from_arrays([vectors], ["vector"])
    if isinstance(vectors, pa.Table | pa.RecordBatch):
        columns = safe_columns(vectors)
        if (name := find_fields(tuple(columns)).get("vector")) is None:
            raise InputError("the queries have no column named vector or embedding")
        return gather_arrow(columns[name], dim)
    if isinstance(vectors, list | tuple):
        return gather_objects(vectors, dim)
    matrix = np.asarray(widened(vectors))
    if matrix.dtype == object and matrix.ndim:
        return _gather(matrix.tolist(), dim)
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "iuf":
        raise InputError(f"the queries are {matrix.dtype} of shape {matrix.shape}; give numbers of shape (n, {dim})")
    matrix = np.atleast_2d(matrix)
    if matrix.shape[1] != dim:
        return np.empty(0, np.intp), np.empty((0, dim)), {0: wrong_length(matrix.shape[1], dim)}
    return np.arange(len(matrix)), matrix, {}


def parse_queries(payload: bytes | None, spec: Spec) -> list[Query]:
    """The message's good queries, grouped by their options, and then its images and its bad ones. Never raises."""
    try:
        content = unpack(payload)
        if isinstance(content, list):
            return _group(content, _gather_values(content, spec), spec)
        columns, size = content
        lists = _vector(columns)
        gathered = gather_arrow(pa.nulls(size) if lists is None else lists, spec.dim)
        if batch := _as_one_batch(columns, gathered, spec):
            return [batch]
        values = {name: values_at(column, np.arange(size)) for name, column in columns.items() if name in _FIELDS}
        stranger = dict.fromkeys([name for name in columns if name not in _FIELDS][:1])
        queries = [{name: column[row] for name, column in values.items()} | stranger for row in range(size)]
        return _group(queries, gathered, spec)
    except Exception as error:  # it would stop the job again at every replay
        return [QueryError(None, str(unreadable(error)))]


def parse_json_queries(payloads: Sequence[bytes | None], spec: Spec) -> list[Query]:
    """The same for many messages together, none of them Arrow."""
    try:
        queries, rows = list[object](), list[int | None]()
        for payload in payloads:
            try:
                own: Any = unpack(payload)
            except InputError as error:
                own = [error]
            queries += own
            rows += range(len(own)) if len(own) != 1 else [None]
        return _group(queries, _gather_values(queries, spec), spec, rows)
    except Exception:
        return [query for payload in payloads for query in parse_queries(payload, spec)]


def _gather_values(queries: Sequence[object], spec: Spec) -> GatheredVectors:
    return gather_objects([_vector(query) if isinstance(query, dict) else None for query in queries], spec.dim)


def _vector(query: dict) -> Any:
    return query.get("embedding") if query.get("vector") is None else query["vector"]


def _as_one_batch(columns: dict[str, pa.Array], gathered: GatheredVectors, spec: Spec) -> QueryBatch | None:
    """The usual message, good vectors with the same options, needs no object for each query."""
    rows, matrix, faults = _as_queries(gathered, spec)
    if faults or not len(rows) or "query_id" not in columns or not columns.keys() <= {*_FIELDS} - {"image", "text"}:
        return None
    if columns.keys() >= _VECTOR_FIELDS:
        return None
    given = {name: column for name, column in columns.items() if name in _OPTIONS}
    if not all(column[1:].equals(column[:-1]) for column in given.values()):
        return None
    try:
        options = _given_options({name: values_at(column, rows[:1])[0] for name, column in given.items()})
        return QueryBatch([*map(_query_id, values_at(columns["query_id"], rows))], matrix, SearchOptions(**options))
    except (InputError, UsageError):
        return None


def _group(
    queries: Sequence[object], gathered: GatheredVectors, spec: Spec, places: Sequence[int | None] | None = None
) -> list[Query]:
    """`places` has each query's row in its own message, or None if it is alone there."""
    places = places or (range(len(queries)) if len(queries) > 1 else [None])
    rows, matrix, faults = _as_queries(gathered, spec)
    groups: dict[SearchOptions, dict[int, str | int]] = defaultdict(dict)
    known: dict[str, SearchOptions] = {}
    worded: dict[SearchOptions, TextQueries] = {}
    others: list[ImageQuery | QueryError] = []
    for row, query in enumerate(queries):
        query_id = None
        try:
            if not isinstance(query, dict):
                raise query if isinstance(query, InputError) else InputError(f"it is {shown(query)}, not an object")
            query_id = _query_id(query.get("query_id"))
            given = _given_options(query)
            if query.get("text") is not None:
                if query.get("image") is not None or _vector(query) is not None:
                    raise InputError("it has text and also an image or a vector; give one of them")
                if not spec.takes_words:
                    raise InputError(NO_TEXT_SIDE)
                text, options = check_text(query["text"]), SearchOptions(**given)
                alike = worded.setdefault(options, TextQueries([], [], options))
                alike.query_ids.append(query_id)
                alike.texts.append(text)
                continue
            if query.get("image") is not None:
                if not spec.of_photos or _vector(query) is not None:
                    raise InputError("it has an image; only a collection of photos takes one, instead of a vector")
                others.append(ImageQuery(query_id, image_bytes(query["image"]), SearchOptions(**given)))
                continue
            if row in faults:
                raise InputError("it has no vector" if _vector(query) is None else f"its vector {faults[row]}")
            if (key := repr(given)) not in known:
                known[key] = SearchOptions(**given)
            groups[known[key]][row] = query_id
        except (InputError, UsageError) as error:
            place = f"row {places[row]}: " if query_id is None and places[row] is not None else ""
            others.append(QueryError(query_id, f"{place}{error}"))
    batches = [
        QueryBatch(list(ids.values()), matrix[rows.searchsorted(list(ids))], options) for options, ids in groups.items()
    ]
    return [*batches, *worded.values(), *others]


def _query_id(value: object) -> str | int:
    if type(value) is int and -(2**63) <= value < 2**64:
        return value
    try:
        return check_id(value if isinstance(value, str | bytes) else None).decode()
    except InputError:
        found = "it has no query_id" if value is None else f"its query_id is {shown(value)}"
        raise InputError(f"{found}; give a whole number, or text of 1 to {MAX_ID_BYTES} bytes") from None


def _given_options(query: dict) -> dict[str, Any]:
    # A misspelt option must not pass: without its filter, a search would return what the caller meant to hide.
    for name in query:
        if name not in _FIELDS:
            raise InputError(f"a query has no field {shown(name)}; give query_id, vector and {', '.join(_OPTIONS)}")
    if all(query.get(name) is not None for name in _VECTOR_FIELDS):
        raise InputError("it has both vector and embedding; give one of them")
    return {name: query[name] for name in _OPTIONS if query.get(name) is not None}
