import json

import pytest

import mediastorm
from mediastorm.api.recall import measure_recall
from mediastorm.errors import InputError, UsageError
from mediastorm.io.files import json_files
from mediastorm.io.files.source import open_source
from mediastorm.records.spec import Spec
from support.files import read

RECORDS = [
    {"id": "007", "vector": [0.5, 1500.25], "tags": {"site": "Zürich", "score": 1.5}},
    {"id": "b", "vector": [-3, 0.125], "tags": {"site": "x", "score": 2}},
]
WIDE = "id,site,score,v0,v1\n007,Zürich,1.5,0.5,1500.25\nb,x,2,-3,0.125\n"
CELL = "id,site,score,vector\n007,Zürich,1.5,{}\nb,x,2,{}\n"
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
GERMAN = WIDE.replace(",", ";").replace(".", ",")

SAVED = {
    "plain.csv": WIDE,
    "crlf.csv": WIDE.replace("\n", "\r\n"),
    "old-mac.csv": WIDE.replace("\n", "\r"),
    "no-last-newline.csv": WIDE.strip(),
    "tabs.csv": WIDE.replace(",", "\t"),
    "decimal-commas.csv": GERMAN,
    "thousands.csv": GERMAN.replace("1500", "1.500"),
    "stated.csv": "sep=|\n" + WIDE.replace(",", "|"),
    "title.csv": "Vectors by id,,,,\nExported,2024-01-02\n\n" + WIDE,
    "blank-rows.csv": WIDE.replace("\n", ",\n\n,,,,,\n  \n"),
    "padded.csv": WIDE.replace(",", ", "),
    "spaced-tag.csv": WIDE.replace("Zürich", " Zürich "),
    "title-of-fields.csv": "id and vector\n" + WIDE,
    "capitals.csv": WIDE.replace("id", "ID").replace("v", "V"),
    "savetxt.csv": "# " + WIDE,
    "joined.csv": WIDE.replace("\nb", "\nid,site,score,v0,v1\nb"),
    "reordered.csv": "d10,site,score,d9,id\n1500.25,Zürich,1.5,0.5,007\n0.125,x,2,-3,b\n",
    "pandas.csv": ",site,score,0,1" + WIDE[WIDE.index("\n") :],
    "json-cell.csv": CELL.format('"[0.5, 1500.25]"', '"[-3,0.125]"'),
    "numpy-cell.csv": CELL.format('"[5.0e-01\n 1.50025e+03]"', "[-3.   0.125]"),
    "repr-cell.csv": CELL.format('"[np.float32(0.5), np.float32(1500.25)]"', '"array([-3., 0.125], dtype=float32)"'),
    "postgres-cell.csv": CELL.format('"{0.5,1500.25}"', '"(-3, .125)"'),
    "unquoted-cell.csv": CELL.format("[0.5, 1500.25]", "[-3,0.125]"),
    "german-cell.csv": CELL.replace(",", ";").replace(".", ",").format('"[0,5; 1500,25]"', "[-3 0,125]"),
    "lines.jsonl": LINES.replace("\n", "\r\n\r\n"),
    "lines.json": LINES,
    "capitals.jsonl": LINES.replace('"id"', '"Id"').replace('"vector"', '"Embedding"'),
    "array.jsonl": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"count": 2, "data": RECORDS}),
    "pretty.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


@pytest.mark.parametrize(
    ("encoding", "named"), [("utf-8", None), ("utf-8-sig", None), *((e, e) for e in ("utf-16", "utf-16-be", "cp1252"))]
)
@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, encoding, named):
    (path := tmp_path / name).write_bytes(SAVED[name].encode(encoding))
    assert read(path, encoding=named) == (RECORDS, [])


def read_text(tmp_path, text, name="a.csv", encoding="utf-8", **options):
    (path := tmp_path / name).write_bytes(text.encode(encoding))
    return read(path, **options)


@pytest.mark.parametrize(
    "text",
    [
        "007,1,2\n8,3,4\n",
        '007,"[1, 2]"\n8,"[3, 4]"\n',
        "007 1 2\n8 3 4\n",
        ',emb\n007,"[1, 2]"\n8,"[3, 4]"\n',
        "007, 1, 2\n8, 3, 4\n",
        "id,x,y\n007,1,2\n8,3,4\n",
        "id,0,1\n007,1,2\n8,3,4\n",
        "id,vector\n007,1 2\n8,3 4\n",
    ],
)
def test_plain_tables_need_no_options(tmp_path, text):
    assert read_text(tmp_path, text) == ([{"id": "007", "vector": [1, 2]}, {"id": "8", "vector": [3, 4]}], [])


@pytest.mark.parametrize("first", ["1,2\n", "0,1\n1.0,2.0\n", "x,y\n1,2\n", 'vector\n"[1, 2]"\n', "[1, 2]\n", "1;2,0"])
def test_a_lone_vector_is_not_taken_for_a_header(tmp_path, first):
    assert [record["vector"] for record in read_text(tmp_path, first)[0]] == [[1, 2]]


@pytest.mark.parametrize("text", ['lang,n,emb\nen,0,"[1, 2]"\nid,1,"[3, 4]"\n', "my id,1,2\nid,3,4\n"])
def test_a_cell_that_is_a_fields_name_does_not_make_its_row_the_header(tmp_path, text):
    assert [record["vector"] for record in read_text(tmp_path, text)[0]] == [[1, 2], [3, 4]]


@pytest.mark.parametrize("text", ["1.5, 2, 1\n3, 4, 2\n", "1.5; 2; 1\n3; 4; 2\n"])
def test_a_space_after_each_delimiter_loses_no_row(tmp_path, text):
    assert [record["vector"] for record in read_text(tmp_path, text)[0]] == [[1.5, 2, 1], [3, 4, 2]]


def test_a_broken_first_record_is_not_taken_for_the_header(tmp_path):
    records, [refusal] = read_text(tmp_path, "sku,x,y\na,oops,2.5\nb,3,4\n", vector_column="x,y")
    assert ([record["vector"] for record in records], refusal.source[-6:]) == ([[3, 4]], "line 2")
    records, [refusal] = read_text(tmp_path, "a,oops,2.5\nb,3,4\n")
    assert (records, refusal.id) == ([{"id": "b", "vector": [3, 4]}], "a")


def test_a_tag_column_has_one_type_unless_a_cell_cannot(tmp_path):
    text = "id,vector,zip,n,ok\na,[1],01234,1,TRUE\nb,[1],12345,#DIV/0!,false\nc,[1],,3,NA\n"
    assert [json.dumps(record["tags"]) for record in read_text(tmp_path, text)[0]] == [
        '{"zip": "01234", "n": 1, "ok": true}',
        '{"zip": "12345", "n": "#DIV/0!", "ok": false}',
        '{"n": 3}',
    ]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("c,x,1,oops,1", "'oops' at position 0"),
        ("c,x,1,1", "'' at position 1"),
        ("c,x,y,1,1,1", "6 cells"),
        (",x,1,1,1", "id is empty"),
        ("Total,,3.5,-2.5,1500.375", "total of the rows above"),
    ],
)
def test_a_bad_row_is_refused_by_its_line(tmp_path, row, reason):
    records, [refusal] = read_text(tmp_path, f"Title\n\n{WIDE}{row}\ntotal,x,1,1,1\n")
    assert [record["id"] for record in records] == ["007", "b", "total"]
    assert refusal.source.endswith("a.csv line 6")
    assert reason in refusal.reason


@pytest.mark.parametrize(("name", "text"), [("a.csv", WIDE), ("a.jsonl", LINES), ("a.json", f"[{LINES}]")])
def test_an_unknown_encoding_is_not_guessed(tmp_path, name, text):
    records, [refusal] = read_text(tmp_path, text, name, "cp1252")
    assert (records, refusal.source[-6:]) == (RECORDS[1:], "line 2" if name == "a.csv" else "line 1")
    assert "--encoding" in refusal.reason


@pytest.mark.parametrize("name", ["plain.csv", "lines.jsonl", "wrapped.json", "no-extension"])
@pytest.mark.parametrize(("saved", "named"), [("utf-16", None), ("utf-16-le", None), ("utf-8", "utf-16")])
def test_a_file_in_another_encoding_names_the_option(tmp_path, name, saved, named):
    (path := tmp_path / name).write_bytes(SAVED.get(name, WIDE).encode(saved))
    with pytest.raises(InputError, match=f"is not {named or 'utf-8'} text; name the file's --encoding"):
        read(path, encoding=named)


def test_every_call_that_reads_records_takes_an_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_text(WIDE, "utf-16")
    with mediastorm.open(tmp_path / "home") as home:
        collection = home.collection("c")
        assert collection.add(path, encoding="utf-16").indexed == 2
        assert [hits[0].tags["site"] for hits in collection.search(path, k=1, encoding="utf-16")] == ["Zürich", "x"]
        assert measure_recall(collection, path, k=1, encoding="utf-16")["recall"] == 1
        assert home.create("d", 2, sample=path, encoding="utf-16").spec.dim == 2
        for call in (collection.add, collection.search):
            with pytest.raises(UsageError, match="encoding"):
                call([[1, 2]], encoding="utf-16")


@pytest.mark.parametrize("encoding", ["utf-9", "base64"])
def test_an_unknown_encoding_is_wrong_usage(tmp_path, encoding):
    (path := tmp_path / "a.csv").write_text(WIDE)
    with pytest.raises(UsageError, match="there is no encoding"):
        read(path, encoding=encoding)


@pytest.mark.parametrize(
    ("text", "reason"),
    [('id,v0,v1\na,"1,234",5\n', "may mean 1234 or 1.234"), ("id,vector\na,[1. ... 2.]\n", "shortened")],
)
def test_a_doubtful_value_is_named(tmp_path, text, reason):
    _, [refusal] = read_text(tmp_path, text, spec=Spec(2))
    assert reason in refusal.reason


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n2,3\n", "may be a header"),
        ("id,x,y,site\na,1,2,b\n", "--vector-column"),
        ("id,v0,v1,v1\na,1,2,3\n", "two columns named 'v1'"),
        ("11,0.5,0.5\n12,0.5,0.5\n", "3 dimensions.*add a header"),
        ('id,v0,v1\n"a,1,2\nb,3,4\n', "quote that opens on line 2"),
        ("just some words\n", "neither a header"),
    ],
)
def test_an_ambiguous_file_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text, spec=Spec(2))


def test_a_delete_is_never_given_an_id(tmp_path):
    records, [refusal] = read_text(tmp_path, '{"delete": true}\n{"id": "a", "delete": true}\n', "a.jsonl", spec=Spec(2))
    assert records == [{"id": "a", "delete": True}]
    assert "no id" in refusal.reason
    assert read_text(tmp_path, "id,delete\na,TRUE\n", spec=Spec(2)) == (records, [])


def test_json_values_may_straddle_any_boundary_between_reads(tmp_path, monkeypatch):
    records = [{"id": f"é]{n}", "vector": [-n / 2**20, 1] * 150, "tags": {"ok": True}} for n in range(20)]
    for chunk in range(1025, 1065):
        monkeypatch.setattr(json_files, "_CHUNK", chunk)
        assert read_text(tmp_path, json.dumps(records), "a.json", spec=Spec(300)) == (records, [])


def test_a_bad_query_is_named_by_its_line(tmp_path):
    (path := tmp_path / "q.jsonl").write_text("[1, 2]\n\n[1]\n")
    with open_source(path) as source, pytest.raises(InputError, match=r"q\.jsonl line 3: the query has 1 values"):
        list(source.queries(Spec(2)))
