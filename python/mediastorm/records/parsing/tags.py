"""A table's tags as a column of JSON. Ordinary rows are written by Arrow's kernels, the others by `check_tags`."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from mediastorm.errors import InputError
from mediastorm.limits import MAX_TAG_NAME_BYTES, MAX_TAGS, MAX_TAGS_BYTES
from mediastorm.records.arrays import from_numpy, from_utf8, offsets, text_scalar, to_numpy, valid
from mediastorm.records.parsing.builder import RecordsBuilder
from mediastorm.records.parsing.columns import decoded, scalars, tag_values_at
from mediastorm.records.parsing.fields import record_tags

_UNESCAPED = r'[^"\\\x00-\x1f]'
_NUMBER = r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?(e[+-]?[0-9]{1,2})?"
_PAIR = rf'"{_UNESCAPED}{{1,{MAX_TAG_NAME_BYTES}}}":("{_UNESCAPED}*"|{_NUMBER}|true|false)'
_ORDINARY = rf"^\{{{_PAIR}(,{_PAIR})*\}}$"
_SHORTEST_PAIR = len('"a":1,')


def read_tags(builder: RecordsBuilder, given: pa.Array | None, others: list[tuple[str, pa.Array]]) -> None:
    if given is not None and pa.types.is_struct(given.type):
        others = [
            (field.name, decoded(child)) for field, child in zip(given.type, given.flatten(), strict=True)
        ] + others
        given = None
    if given is not None and given.null_count == len(given):
        given = None
    others = [(name, column) for name, column in others if column.null_count < len(column)]
    if given is None and not others:
        return
    tags, doubtful = builder.tags, np.ones(builder.size, bool)
    if given is None and len({name for name, _ in others}) == len(others) <= MAX_TAGS:
        tags, doubtful = _from_columns(others) or (tags, doubtful)
    elif given is not None and not others and given.type == pa.string():
        tags, doubtful = given, _doubtful_json(given)
    doubtful = (doubtful | (np.diff(offsets(tags)) > MAX_TAGS_BYTES)) & ~builder.deleted
    if doubtful.any():
        checked = _check_rows(builder, np.flatnonzero(doubtful), given, others)
        tags = pc.replace_with_mask(tags, from_numpy(doubtful), checked)
    builder.tags = pc.if_else(from_numpy(builder.deleted), text_scalar(None), tags) if builder.deleted.any() else tags


def _doubtful_json(texts: pa.StringArray) -> np.ndarray:
    ordinary = to_numpy(pc.match_substring_regex(texts.view(pa.binary()), _ORDINARY))
    if np.diff(offsets(texts)).max() > MAX_TAGS * _SHORTEST_PAIR:
        ordinary &= to_numpy(pc.count_substring(texts, '":')) <= MAX_TAGS
    return ~ordinary & valid(texts)


def _from_columns(columns: list[tuple[str, pa.Array]]) -> tuple[pa.StringArray, np.ndarray] | None:
    """The tags and which of them are in doubt, or None if a whole column is."""
    doubtful = np.zeros(len(columns[0][1]), bool)
    pairs, nothing = [], text_scalar("")
    for name, column in columns:
        column, quote = scalars(column), ""
        if not 0 < len(name.encode()) <= MAX_TAG_NAME_BYTES:
            return None
        if column.type == pa.string():
            text, quote = column, '"'
            doubtful |= to_numpy(pc.match_substring_regex(text, r'["\\\x00-\x1f]')) & valid(column)
        elif column.type == pa.float64():
            text = pc.replace_substring_regex(column.cast(pa.string()), r"^-?\d+$", r"\0.0")
            doubtful |= ~np.isfinite(to_numpy(column)) & valid(column)
        elif pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            text = column.cast(pa.string())
        else:
            return None
        before = text_scalar(f",{orjson.dumps(name).decode()}:{quote}")
        pairs.append(pc.binary_join_element_wise(before, text, text_scalar(quote), nothing))
    joined = pc.binary_join_element_wise(*pairs, text_scalar("}"), nothing, null_handling="replace")
    tags = pc.binary_replace_slice(joined, 0, 1, "{")
    empty = np.diff(offsets(joined)) == 1
    return pc.if_else(from_numpy(empty), text_scalar(None), tags) if empty.any() else tags, doubtful


def _check_rows(
    builder: RecordsBuilder, rows: np.ndarray, given: pa.Array | None, others: list[tuple[str, pa.Array]]
) -> pa.StringArray:
    names = [name for name, _ in others]
    checked: list[bytes | None] = []
    for part in np.array_split(rows, 1 + len(rows) * (1 + len(names)) // 100_000):
        columns = [tag_values_at(column, part) for _, column in others]
        tags = [None] * len(part) if given is None else tag_values_at(given, part)
        for row, own, *values in zip(part.tolist(), tags, *columns, strict=True):
            try:
                checked.append(record_tags(own, zip(names, values, strict=True)))
            except InputError as error:
                checked.append(None)
                builder.refuse(row, str(error))
    return from_utf8(checked)
