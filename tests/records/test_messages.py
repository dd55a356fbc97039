import json
import random
import struct

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mediastorm import limits
from mediastorm.errors import InputError, UsageError
from mediastorm.records.parsing.messages import parse_message, parse_messages
from mediastorm.records.parsing.queries import QueryError, check_queries, parse_queries
from mediastorm.records.search_options import SearchOptions
from mediastorm.records.spec import Spec

SPEC = Spec(2)
ONE = b'{"id": "a", "vector": [1, 2]}'


def stream(table, rows=None, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue().to_pybytes()


def ids(records):
    return records.table.column("id").to_pylist()


TABLE = pa.table({"id": ["a", "b"], "vector": [[1.0, 2.0], [3.0, 4.0]]})


@pytest.mark.parametrize(
    "payload",
    [
        json.dumps(TABLE.to_pylist(), indent=1).encode(),
        "\r\n\r\n".join(map(json.dumps, TABLE.to_pylist())).encode("utf-8-sig"),
        stream(TABLE),
        stream(TABLE, rows=1),
        stream(TABLE, compression="zstd"),
        stream(TABLE, compression="lz4"),
    ],
    ids=range(6),
)
def test_every_kind_of_message_is_read(payload):
    records, refusals = parse_message(payload, SPEC, "m")
    assert (ids(records), records.vectors.tolist(), refusals) == (["a", "b"], [[1, 2], [3, 4]], [])


def test_a_broken_line_is_named_and_costs_only_itself():
    records, refusals = parse_message(b"\n".join([b"{oops", ONE, b'{"id": "\xff", "vector": [1, 2]}', b"7"]), SPEC, "m")
    assert ids(records) == ["a"]
    assert [refusal.source for refusal in refusals] == ["m row 0", "m row 2", "m row 3"]


@pytest.mark.parametrize(("number", "text"), [("7", "7"), ("7.0", "7"), ("1.10", "1.10"), ("1" * 30, "1" * 30)])
def test_a_number_as_id_keeps_its_digits(number, text):
    payload = ONE.replace(b'"a"', number.encode())
    assert ids(parse_message(payload, SPEC, "m")[0]) == ids(parse_message(b"[%s]" % payload, SPEC, "m")[0]) == [text]


def bomb():
    zeros = pa.FixedSizeListArray.from_arrays(np.zeros(limits.MAX_MESSAGE_BYTES + 4096, np.uint8), 4096)
    return stream(pa.table({"vector": zeros}), compression="zstd")


def claimed_buffers():
    payload = stream(pa.table({"id": pa.array(["x" * 20] * 3, pa.string_view())}))
    counts = struct.pack("<Iq", 1, 1)
    assert payload.count(counts) == 1
    return payload.replace(counts, struct.pack("<Iq", 1, 2**31 - 3))


def repeated_word():
    return stream(pa.table({"id": pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int8), ["x" * 50_000])}))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: None, "empty"),
        (lambda: b"\x00\x01hello", "not valid JSON"),
        (lambda: b'{"id": "a", "vector": [1]}', "1 values"),
        (lambda: b"[" * 100_000, "nested too deeply"),
        (lambda: b" " * (limits.MAX_MESSAGE_BYTES + 1), "which is the limit"),
        (lambda: ONE + b"\n1" * (limits.MAX_MESSAGE_RECORDS + 1), "smaller messages"),
        (lambda: stream(TABLE)[:-20], "not a whole Arrow"),
        (lambda: stream(TABLE) * 2, "one stream a message"),
        (lambda: stream(pa.table({"id": pa.nulls(2_000_000)})), "2000000 records"),
        (claimed_buffers, "more buffers"),
        (bomb, "unpacks to more than"),
        (repeated_word, "unpacks to more than"),
    ],
)
def test_a_message_that_is_bad_as_a_whole_gets_one_refusal(make, reason):
    records, [refusal] = parse_message(make(), SPEC, "m")
    assert (len(records), records.vectors.shape, refusal.source) == (0, (0, 2), "m")
    assert reason in refusal.reason


def accounted(payload):
    """The rows of a payload, after checking that what came of it can be stored and reported."""
    records, refusals = parse_message(payload, SPEC, "m")
    records.table.validate(full=True)
    assert np.isfinite(records.vectors).all()
    assert sum(records.table.column("count").to_pylist()) == len(records.vectors)
    assert all(isinstance(json.loads(tags), dict) for tags in records.table.column("tags").to_pylist() if tags)
    errors = [answer for answer in parse_queries(payload, SPEC) if isinstance(answer, QueryError)]
    assert all(problem.reason.encode() and "it cannot be read (" not in problem.reason for problem in refusals + errors)
    return len(records) + len(refusals)


def test_a_dictionary_of_views_as_polars_writes_costs_only_the_words_that_are_used():
    words = pa.array([f"a label that is long, number {number}" for number in range(5000)], pa.string_view())
    labels = pa.DictionaryArray.from_arrays(np.arange(5000, dtype=np.uint32), words)
    table = pa.table({"id": range(5000), "vector": [[1.0, 2.0]] * 5000, "label": labels})
    assert accounted(stream(table)) == 5000
    assert parse_message(stream(table), SPEC, "m")[1] == []


def test_damaged_messages_never_raise():
    table = pa.table(
        {
            "id": pa.array(["a", "b"]).dictionary_encode(),
            "vectors": [[[1.0, 2.0]], []],
            "points": [[[1, 2, 3, 4]], None],
            "tags": [{"a": "x"}, None],
            "site": ["y", "z"],
        }
    )
    seeds = [stream(table), stream(table, compression="lz4"), json.dumps(table.to_pylist()).encode()]
    chance = random.Random(1)
    outcomes = set()
    for _ in range(1500):
        payload = bytearray(chance.choice(seeds))
        for _ in range(chance.randint(1, 3)):
            payload[chance.randrange(len(payload))] = chance.choice([0, 1, 127, 255, chance.randrange(256)])
        outcomes.add(accounted(bytes(payload)))
    assert {1, 2} <= outcomes


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=3) | st.just([1, 2]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
FIELDS = ["id", "vector", "vectors", "points", "tags", "version", "delete", "x", "query_id", "k", "where", "radius"]


@settings(max_examples=150)
@given(st.lists(st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=2), min_size=1, max_size=3))
def test_any_json_object_is_a_record_or_a_refusal(changes):
    for base in ({"id": "a", "vector": [1, 2]}, {"query_id": "a", "vector": [1, 2]}):
        assert accounted(json.dumps([base | change for change in changes]).encode()) == len(changes)


BINARY = np.array([5, 6], "<f4").tobytes()
KINDS = [
    (ONE, None),
    (ONE, b"a key"),
    (ONE + b"\n{\n" + ONE, None),
    (b'{"id": "b", "delete": true}', None),
    (b'{"id": "c", "vector": [true, 2]}', None),
    (b"{", None),
    (None, b"k"),
    (BINARY, b"d"),
    (BINARY, b"\xff"),
    (BINARY, None),
    (np.array([np.nan, 1], "<f4").tobytes(), b"e"),
    (stream(TABLE), None),
    (stream(TABLE)[:-20], None),
]


@given(st.lists(st.sampled_from(KINDS), min_size=1, max_size=12))
def test_a_batch_of_any_kinds_reads_as_its_messages_do_one_by_one(messages):
    alone = [parse_message(payload, SPEC, f"m{n}", key) for n, (payload, key) in enumerate(messages)]
    parts = list(parse_messages(*zip(*messages, strict=True), SPEC, "m{}".format))
    assert [pair for part in parts for pair in zip(part.owners, part.records.table.to_pylist(), strict=True)] == [
        (n, row) for n, (records, _) in enumerate(alone) for row in records.table.to_pylist()
    ]
    assert [row for part in parts for row in part.records.vectors.tolist()] == [
        row for records, _ in alone for row in records.vectors.tolist()
    ]
    assert [pair for part in parts for pair in part.refusals] == [
        (n, refusal) for n, (_, refusals) in enumerate(alone) for refusal in refusals
    ]


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_a_binary_record_is_its_key_and_the_bytes_of_its_vector(dtype):
    vector = np.arange(91, 131).astype(dtype)
    records, refusals = parse_message(vector.tobytes(), Spec(40, dtype), "m", "café".encode())
    assert (ids(records), records.vectors.tolist(), refusals) == (["café"], [vector.tolist()], [])


@pytest.mark.parametrize(
    ("payload", "key", "reason"),
    [
        (BINARY, None, "send the record's id as the key"),
        (BINARY * 2, b"a", "16 bytes where 8 are needed, for 2 x float32"),
        (BINARY, b"", "empty"),
        (BINARY, b"\xff", "UTF-8"),
        (np.array([1, np.inf], "<f4").tobytes(), b"a", "infinity"),
    ],
)
def test_a_bad_binary_record_is_refused_with_its_cause(payload, key, reason):
    records, [refusal] = parse_message(payload, SPEC, "m", key)
    assert not len(records)
    assert reason in refusal.reason


def test_json_with_a_key_and_the_size_of_a_vector_is_never_stored_as_one():
    deletion, cut = b'{"id": "a", "delete": true}'.ljust(32), b'{"id": "a", "vector": [1, 2, 3, '
    records, _ = parse_message(deletion, Spec(32, "uint8"), "m", b"a")
    assert records.table.column("deleted").to_pylist() == [True]
    records, [refusal] = parse_message(cut, Spec(32, "uint8"), "m", b"a")
    assert (len(cut), len(records)) == (32, 0)
    assert "not valid JSON" in refusal.reason


@pytest.mark.parametrize("arrow", [False, True])
def test_queries_are_grouped_by_their_options(arrow):
    blank = {"vector": [1.5, 2.0], "k": None, "where": None}
    changes = [{}, {"k": 3}, {"vector": [1.0]}, {"k": 10, "vector": [-5.0, 6.0]}, {"k": 0}, {"where": "a ="}]
    queries = [blank | change | {"query_id": n} for n, change in enumerate(changes)]
    payload = stream(pa.Table.from_pylist(queries)) if arrow else "\n".join(map(json.dumps, queries)).encode()
    usual, three, *errors = parse_queries(payload, Spec(2, "uint8"))
    assert (usual.query_ids, usual.vectors.tolist(), usual.options) == ([0, 3], [[1.5, 2], [-5, 6]], SearchOptions())
    assert (three.query_ids, three.options, three.vectors.dtype) == ([1], SearchOptions(k=3), np.float32)
    assert [(error.query_id, error.reason[:10]) for error in errors] == [
        (2, "its vector"),
        (4, "k is 0; gi"),
        (5, "the filter"),
    ]


@pytest.mark.parametrize(
    "change",
    [{}, {"k": 4}, {"k": None}, {"k": 0}, {"query_id": None}, {"vector": None}, {"vector": [1e300, 1.0]}, {"kk": 1}],
    ids=str,
)
@pytest.mark.parametrize("changed", [1, 3])
def test_arrow_queries_read_as_the_same_json_does(change, changed):
    queries = [{"query_id": n, "vector": [1.0, n], "k": 3} | (change if n < changed else {}) for n in range(3)]
    table = pa.Table.from_pylist(queries)
    found = [parse_queries(payload, SPEC) for payload in (stream(table), json.dumps(table.to_pylist()).encode())]
    assert repr(found[0]) == repr(found[1])


def test_a_misspelt_option_is_an_error():
    [error] = parse_queries(b'{"query_id": "q", "vector": [1, 2], "filter": "a = 1"}', SPEC)
    assert error.query_id == "q"
    assert "no field 'filter'" in error.reason


@pytest.mark.parametrize(
    "options",
    [{"k": 1001}, {"k": True}, {"k": "3"}, {"exact": "no"}, {"radius": np.nan}, {"probes": 0}, {"where": 3}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=f"^{next(iter(options))} is"):
        SearchOptions(**options)


@pytest.mark.parametrize("vectors", [[1, 2], [[1, 2]], np.array([1, 2], ">i4"), pa.array([[1, 2]]), TABLE[:1]])
def test_a_query_may_come_in_any_container(vectors):
    matrix = check_queries(vectors, SPEC)
    assert (matrix.tolist(), matrix.dtype) == ([[1, 2]], np.float32)


@pytest.mark.parametrize(("bad", "reason"), [([1], "1 values"), ([np.inf, 1], "infinity"), ([0, 0], "all zeros")])
def test_a_bad_query_is_named(bad, reason):
    with pytest.raises(InputError, match=f"row 1 .*{reason}"):
        check_queries([[1, 2], bad], Spec(2, metric="cosine"))
