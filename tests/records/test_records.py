import datetime
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mediastorm import limits
from mediastorm.records.block import COLUMNS
from mediastorm.records.parsing.encoding import encode_message
from mediastorm.records.parsing.messages import parse_message
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.parsing.tables import check_table
from mediastorm.records.spec import Spec
from support.records import TAGS, as_dicts, record_lists

PLAIN = Spec(2)


def table_of(objects):
    names = dict.fromkeys(name for record in objects for name in record)
    rows = [record | {"tags": json.dumps(record["tags"])} if "tags" in record else record for record in objects]
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def as_table(objects, spec):
    return check_table(table_of(objects), spec, str)


def as_objects(objects, spec):
    return check_objects(objects, spec, str)


def as_json_lines(objects, spec):
    return parse_message("\n".join(map(json.dumps, objects)).encode(), spec, "m")


@pytest.mark.parametrize("check", [as_table, as_objects, as_json_lines])
@pytest.mark.parametrize(
    ("spec", "change", "reason"),
    [
        (PLAIN, {"vector": [1]}, "has 1 values where 2 are needed"),
        (PLAIN, {"vector": [1, float("nan")]}, "NaN at position 1"),
        (PLAIN, {"vector": [float("-inf"), 1]}, "infinity at position 0"),
        (PLAIN, {"vector": [1, None]}, "null at position 1"),
        (PLAIN, {"vector": None}, "no vector"),
        (PLAIN, {"vector": [1, 1e39]}, "float32 holds"),
        (Spec(2, "float16"), {"vector": [1, 65520]}, "float16 holds"),
        (Spec(2, "uint8"), {"vector": [1, 256]}, "0 to 255"),
        (Spec(2, "uint8"), {"vector": [-1, 1]}, "0 to 255"),
        (Spec(2, "uint8"), {"vector": [0.5, 1]}, "0 to 255"),
        (Spec(2, metric="cosine"), {"vector": [-0.0, 0]}, "all zeros"),
        (Spec(2, "float16", "cosine"), {"vector": [1e-9, 0]}, "once rounded to float16"),
        (PLAIN, {"id": None}, "no id"),
        (PLAIN, {"id": ""}, "id is empty"),
        (PLAIN, {"id": "é" * 257}, "514 bytes"),
        (PLAIN, {"tags": {"a": [[[[[[[[[1]]]]]]]]]}}, "more than 8 deep"),
        (PLAIN, {"tags": {"": 1}}, "a tag is named"),
        (PLAIN, {"tags": {"é" * 65: 1}}, "a tag is named"),
        (PLAIN, {"tags": {f"t{n}": 1 for n in range(65)}}, "65 tags"),
        (PLAIN, {"tags": {"a": "x" * limits.MAX_TAGS_BYTES}}, "the limit is 16384"),
        (PLAIN, {"big": "x" * limits.MAX_TAGS_BYTES}, "the limit is 16384"),
        (PLAIN, {"score": float("inf")}, "finite number"),
        (PLAIN, {"tags": {"a": 1}, "a": 2}, "given twice"),
        (PLAIN, {"version": 0}, "--versioned"),
        (Spec(2, versioned=True), {"version": None}, "no version"),
        (Spec(2, versioned=True), {"version": 1.5}, "whole number"),
        (PLAIN, {"delete": "perhaps"}, "true or false"),
        (PLAIN, {"vectors": [[1, 2]]}, "both vector and vectors"),
        (PLAIN, {"vector": None, "vectors": [[1, 2], [3]]}, "vectors[1] has 1 values"),
        (PLAIN, {"vector": None, "vectors": [[1, 2], None]}, "vectors[1] is"),
        (PLAIN, {"vector": None, "vectors": [[1, 2]], "points": []}, "1 vectors but 0 points"),
        (PLAIN, {"vector": None, "vectors": [[1, 2]], "points": [[1, 2]]}, "points[0]"),
    ],
)
def test_a_bad_record_is_refused_and_its_neighbours_are_kept(check, spec, change, reason):
    common = {"version": 3} if spec.versioned else {}
    good = [{"id": name, "vector": [n, 2], **common} for n, name in enumerate("abc", 1)]
    records, refusals = check([good[0], good[1] | change, good[2]], spec)
    assert as_dicts(records, spec) == [good[0], good[2]]
    assert records.table.column("row").to_pylist() == [0, 2]
    [refusal] = refusals
    assert reason in refusal.reason
    assert refusal.source.endswith("1")
    assert refusal.id == (None if "id" in change else "b")


@given(record_lists(deletes=True), st.sampled_from(["uint8", "float16", "float32"]))
def test_every_form_of_a_record_reads_the_same(objects, dtype):
    spec = Spec(2, dtype, versioned=True)
    records, refusals = as_objects(objects, spec)
    assert (as_dicts(records, spec), refusals) == (objects, [])
    assert records.table.schema == COLUMNS
    assert records.vectors.dtype == dtype
    sliced = table_of(objects[:1] + objects).slice(1)
    chunked = pa.concat_tables([sliced.slice(0, 1), sliced.slice(1)])
    for again, refusals in (
        as_json_lines(objects, spec),
        check_table(sliced, spec, str),
        check_table(chunked, spec, str),
        parse_message(encode_message(records, spec), spec, "m"),
    ):
        assert (as_dicts(again, spec), refusals) == (objects, [])


def tags_of(**columns):
    size = len(next(iter(columns.values())))
    records, refusals = check_table(pa.table({"id": range(size), "vector": [[1, 2]] * size, **columns}), PLAIN, str)
    assert not refusals
    return [json.loads(tags) if tags else None for tags in records.table.column("tags").to_pylist()]


@given(st.lists(TAGS, min_size=1, max_size=4))
def test_tags_as_compact_json_keep_their_values_and_types(tags):
    texts = [json.dumps(each, separators=(",", ":"), ensure_ascii=False) for each in tags]
    assert repr(tags_of(tags=texts)) == repr(tags)


@given(
    st.lists(st.tuples(st.none() | st.text(), st.none() | st.floats(allow_nan=False, allow_infinity=False)), min_size=1)
)
def test_other_columns_become_tags(rows):
    expected = [{name: v for name, v in zip("ab", row, strict=True) if v is not None} or None for row in rows]
    assert repr(tags_of(a=[row[0] for row in rows], b=[row[1] for row in rows])) == repr(expected)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (pa.array([0.1, None], pa.float32()), 0.1),
        (pa.array([2.0, float("nan")]), 2.0),
        (pa.array([2**64 - 1, None], pa.uint64()), 2**64 - 1),
        (pa.array([False, None]), False),
        (pa.array(["a", None]).dictionary_encode(), "a"),
        (pa.array(["a", None], pa.large_string()), "a"),
        (pa.array(["a", None], pa.string_view()), "a"),
        (pa.array([Decimal("1.50"), None]), 1.5),
        (pa.array([datetime.date(2024, 1, 2), None]), "2024-01-02"),
        (pa.array([60 * 10**9, None], pa.timestamp("ns", "Europe/Paris")), "1970-01-01 00:01:00"),
    ],
)
def test_a_column_of_any_scalar_type_is_a_tag(column, value):
    assert repr(tags_of(a=column)) == repr([{"a": value}, None])


def test_tags_may_be_a_struct_or_a_map():
    assert tags_of(tags=[{"a": 1, "b": None}, None], c=["x", None]) == [{"a": 1, "c": "x"}, None]
    assert tags_of(tags=pa.array([[("a", "x")], []], pa.map_(pa.string(), pa.string()))) == [{"a": "x"}, None]


def test_text_that_is_not_utf8_costs_only_its_record():
    ids, sites = (pa.array(values).view(pa.string()) for values in ([b"a", b"\xff", b"c"], [b"x", b"y", b"\xc3"]))
    records, refusals = check_table(pa.table({"id": ids, "embedding": [[1, 2]] * 3, "site": sites}), PLAIN, str)
    assert as_dicts(records, PLAIN) == [{"id": "a", "vector": [1, 2], "tags": {"site": "x"}}]
    assert [(refusal.id, "UTF-8" in refusal.reason) for refusal in refusals] == [(None, True), ("c", True)]


def test_offsets_that_point_outside_their_data_are_never_followed():
    offsets = pa.py_buffer(np.array([0, 10**9, 2], np.int32))
    ids = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"ab")])
    records, refusals = check_table(pa.table({"id": ids, "vector": [[1, 2]] * 2}), PLAIN, str)
    assert len(records) == 0
    assert ["damaged" in refusal.reason for refusal in refusals] == [True, True]


def test_a_delete_drops_its_vector_and_tags():
    objects = [{"id": "a", "vector": [1], "delete": True, "site": "x"}]
    for records, refusals in (as_table(objects, PLAIN), as_objects(objects, PLAIN)):
        assert (as_dicts(records, PLAIN), refusals) == ([{"id": "a", "delete": True}], [])


def test_numpy_values_are_taken_and_booleans_and_text_are_no_coordinates():
    vectors = [np.array([1, 2], ">f8"), [np.float32(1), 2], [True, 1], ["1", 2], np.array([True, False]), [10**400, 1]]
    objects = [{"ID": np.int64(n), "Vector": vector, "x": np.float32(0.1)} for n, vector in enumerate(vectors)]
    records, refusals = as_objects(objects, PLAIN)
    assert as_dicts(records, PLAIN) == [{"id": id_, "vector": [1, 2], "tags": {"x": 0.1}} for id_ in "01"]
    assert [refusal.id for refusal in refusals] == ["2", "3", "4", "5"]


@pytest.mark.parametrize(("dim", "count", "reason"), [(1, 65_537, "65537 vectors"), (4096, 513, "limit is 8388608")])
def test_a_record_past_a_limit_is_refused(dim, count, reason):
    rows = pa.FixedSizeListArray.from_arrays(np.ones((2 * count - 1) * dim, np.float32), dim)
    vectors = pa.ListArray.from_arrays([0, count, 2 * count - 1], rows)
    records, [refusal] = check_table(pa.table({"id": ["over", "at"], "vectors": vectors}), Spec(dim), str)
    assert (refusal.id, len(records.vectors)) == ("over", count - 1)
    assert reason in refusal.reason


def test_clean_vectors_are_not_copied():
    matrix = np.ones((100, 2), np.float32)
    table = pa.table({"id": range(100), "vector": pa.FixedSizeListArray.from_arrays(matrix.ravel(), 2)})
    assert np.shares_memory(check_table(table, PLAIN, str)[0].vectors, matrix)


def test_messages_are_read_without_importing_pandas():
    script = """
import sys
from mediastorm.records.parsing.encoding import encode_message
from mediastorm.records.parsing.messages import parse_message
from mediastorm.records.spec import Spec
records, _ = parse_message(b'{"id": "a", "vector": [1], "site": "x"}', Spec(1), "m")
assert len(parse_message(encode_message(records, Spec(1)), Spec(1), "m")[0]) == 1
assert "pandas" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""
