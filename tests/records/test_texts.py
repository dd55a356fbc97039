"""What is checked of texts before a model sees them. tests/models runs the models."""

import orjson
import pyarrow as pa
import pytest

from mediastorm.io.files.source import open_source
from mediastorm.records.block import column
from mediastorm.records.parsing.encoding import encode_message
from mediastorm.records.parsing.fields import text_in
from mediastorm.records.parsing.messages import parse_message
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.parsing.queries import parse_queries
from mediastorm.records.parsing.tables import check_table
from mediastorm.records.spec import Spec

TEXTS = Spec(2, features={"name": "sentence-transformers", "model": "a/b", "words": True})
ROWS = [
    {"id": "words", "text": 'a "red" bicycle', "vector": None, "delete": None},
    {"id": "own", "text": "embedded elsewhere", "vector": [1, 2]},
    {"id": "blank", "text": " "},
    {"id": "none"},
    {"id": "long", "text": "a" * 20_000},
    {"id": "gone", "delete": True},
]


@pytest.mark.parametrize(("check", "rows"), [(check_objects, ROWS), (check_table, pa.Table.from_pylist(ROWS))])
def test_a_text_stands_in_for_a_vector_only_in_a_collection_of_texts(check, rows):
    records, refusals = check(rows, TEXTS, str)
    assert [one.id for one in refusals] == ["blank", "none", "long"]
    assert ["give some words" in refusals[0].reason, "no text" in refusals[1].reason] == [True, True]
    assert "the limit is 16384" in refusals[2].reason
    sent, _ = parse_message(encode_message(records, TEXTS), TEXTS, "")
    assert column(sent.table, "count").tolist() == [0, 1, 0]
    assert text_in(sent.table["tags"][0].as_py()) == 'a "red" bicycle'
    assert check(rows, Spec(2), str)[0].table["id"].to_pylist() == ["own", "gone"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,Text,v1,v2\na,1984,1,2\nb,"red, and fast",3,4\n'),
        ("a.csv", "text\n1984\nred, and fast\n"),
        ("a.tsv", "\ufeffid\ttext\r\na\t1984\r\nb\tred, and fast\r\n"),
        ("a.jsonl", '{"text": "1984", "year": 1949}\n{"text": "red, and fast"}\n'),
    ],
)
def test_a_files_numbers_are_not_taken_for_the_vector_of_a_text(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with open_source(tmp_path / name, texts=True) as source:
        ((records, refusals, _),) = source.records(TEXTS)
    assert (refusals, len(records.vectors)) == ([], 0)
    assert [*map(text_in, records.table["tags"].to_pylist())] == ["1984", "red, and fast"]


def test_text_queries_are_grouped_by_their_options_and_need_a_text_side():
    queries = [{"text": "a"}, {"text": "b", "k": 1}, {"text": "c"}, {"text": 7}, {"text": "d", "vector": [1, 2]}]
    message = orjson.dumps([{"query_id": at, **query} for at, query in enumerate(queries)])
    plain, one, number, both = parse_queries(message, TEXTS)
    assert (plain.query_ids, plain.texts, one.texts, one.options.k) == ([0, 2], ["a", "c"], ["b"], 1)
    assert ["give some words" in number.reason, "give one of them" in both.reason] == [True, True]
    assert "take no text" in parse_queries(message, Spec(2))[0].reason
