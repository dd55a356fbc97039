import json
import sqlite3

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mediastorm.errors import UsageError
from mediastorm.records.tag_columns import TagColumns
from mediastorm.records.where import parse_where


def matching(text, tags):
    column = pa.array([json.dumps(each) if each else None for each in tags], pa.string())
    return (
        parse_where(text)
        .matches(TagColumns(column, pa.array(map(str, range(len(tags))), pa.string())))
        .nonzero()[0]
        .tolist()
    )


NUMBERS = [0, 1, 1.5, -2, 2**53, 2**53 + 1, float(2**53)]
TEXTS = ["", "a", "A", "it's", "é"]
ROWS = [{"n": n, "s": s} for n in [None, *NUMBERS] for s in [None, *TEXTS]]


def conditions_on(name, literals):
    value = st.sampled_from(literals)
    return st.one_of(
        st.builds(f"{name} {{}} {{}}".format, st.sampled_from(["=", "!=", "<>", "<", "<=", ">", ">="]), value),
        st.builds(f"{name} {{}} ({{}}, {{}})".format, st.sampled_from(["IN", "not in"]), value, value),
        st.builds(f"{name} {{}} {{}} AND {{}}".format, st.sampled_from(["between", "NOT BETWEEN"]), value, value),
        st.sampled_from([f"{name} IS NULL", f'"{name}" is not null']),
    )


FILTERS = st.recursive(
    conditions_on("n", list(map(repr, NUMBERS)))
    | conditions_on("s", ["'" + t.replace("'", "''") + "'" for t in TEXTS]),
    lambda inner: st.builds(str.format, st.sampled_from(["{} AND {}", "{} or {}", "NOT {}", "({})"]), inner, inner),
    max_leaves=6,
)


@settings(max_examples=200)
@given(FILTERS)
def test_filters_agree_with_sqlite(text):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (n, s)")
    database.executemany("INSERT INTO t VALUES (:n, :s)", ROWS)
    expected = [row for (row,) in database.execute(f"SELECT rowid - 1 FROM t WHERE {text} ORDER BY rowid")]
    database.close()
    assert matching(text, [{name: v for name, v in row.items() if v is not None} for row in ROWS]) == expected


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a = 1", [0, 3]),
        ("a = TRUE", [1]),
        ("a = '1'", [2]),
        ("a != 2", [0, 3]),
        ("NOT a = false", [1]),
        ("a IN (true, '1')", [1, 2]),
        ("a > 18446744073709551614", []),
        ("nowhere = 1 OR NOT nowhere = 1", []),
        ('"an ""odd"" name" = 1 and notes.in-1 = 2 AND `or` = 3', [5]),
    ],
)
def test_kinds_of_value_never_match_each_other(text, rows):
    tags = [{"a": 1}, {"a": True}, {"a": "1"}, {"a": 1.0}, None, {'an "odd" name': 1, "notes.in-1": 2, "or": 3}]
    assert matching(text, tags) == rows


@pytest.mark.parametrize("tags", [[], [None, None]])
def test_records_without_tags_can_be_filtered(tags):
    assert matching("a IS NULL", tags) == list(range(len(tags)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('site = "a"', "character 8.*single quotes"),
        ("site = 'a", "character 8.*closing quote"),
        ("site = NULL", "IS NULL"),
        ("a = 1 && b = 2", "character 7.*AND, OR"),
        ("(a = 1", r"ends before character 7.*\)"),
        ("a IN 1", "round brackets"),
        ("a = 2024-01-02", "character 9"),
        ("", "name of a tag"),
        ("a = 1e999", "too large"),
        ("(" * 33 + "a = 1" + ")" * 33, "32 deep"),
        ("NOT " * 4000 + "a = 1", "32 deep"),
        ("a = 1" + " " * 16_384, "limit is 16384"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_filter_says_where_and_how_to_mend_it(text, message):
    with pytest.raises(UsageError, match=message):
        parse_where(text)


def test_filters_at_the_limits_work_and_can_be_keys():
    for text in ("(" * 32 + "a = 1" + ")" * 32, " OR ".join(["a=1"] * 2000)):
        assert matching(text, [{"a": 1}, {"a": 2}]) == [0]
        assert {parse_where(text): 1}[parse_where.__wrapped__(text)] == 1
