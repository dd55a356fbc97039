"""Lists, nested objects and times in tags, and counting, listing and deleting by a filter."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mediastorm import UsageError
from support.server import reason, serving
from support.storage import shrink_limits

TAGS = {
    "a": {"labels": ["cat", "sofa", "cat"], "exif": {"make": "Canon", "iso": 100}, "faces": [{"age": 5}, {"age": 60}]},
    "b": {"labels": ["dog"], "exif": {"make": "Casio", "iso": 800}, "faces": [{"age": 30}]},
    "c/1": {"labels": [], "exif": {"make": "Nikon"}},
    "c/2": {},
}
ROWS = [{"id": id, "vector": [1.0, at], **tags} for at, (id, tags) in enumerate(TAGS.items())]
SPELLINGS = [
    "2024-03-15T12:30:00Z",
    "2024-03-15 12:30:00",
    "2024-03-15T14:30:00.000+02:00",
    "2024-03-16 00:00:00 +1130",
    "2024-03-15T13:30:00+01:00[Europe/Paris]",
    "2024:03:15 12:30:00",
    "2024/3/15 12:30",
    "15.03.2024 12:30",
    "3/15/2024 12:30 PM",
    "20240315T123000Z",
    "Fri, 15 Mar 2024 12:30:00 GMT",
    "Fri Mar 15 2024 07:30:00 GMT-0500 (Eastern Standard Time)",
    "March 15, 2024 12:30 UTC",
]


def passing(collection, where):
    ids = sorted(one.id for one in collection.records(where))
    assert collection.count(where) == len(ids)
    assert sorted(hit.id for hit in collection.search([0, 0], k=1000, where=where)[0]) == ids
    return ids


@pytest.fixture
def album(home):
    (collection := home.collection("album")).add(ROWS)
    return collection


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("'cat' IN labels", ["a"]),
        ("'cat' NOT IN labels", ["b", "c/1"]),
        ("labels HAS ANY ('cat', 'dog')", ["a", "b"]),
        ("labels has all ('cat', 'sofa')", ["a"]),
        ("labels HAS ALL ('cat', 'dog')", []),
        ("labels IS NULL", ["c/2"]),
        ("exif.iso > 100", ["b"]),
        ("exif IS NOT NULL AND exif.iso IS NULL", ["c/1"]),
        ("faces.age BETWEEN 20 AND 40", ["b"]),
        ("60 IN faces.age", ["a"]),
        ("exif.make STARTS WITH 'Ca'", ["a", "b"]),
        ("exif.make NOT STARTS WITH 'Can'", ["b", "c/1"]),
        ("id STARTS WITH 'c/'", ["c/1", "c/2"]),
        ("id CONTAINS 'C/' AND id NOT CONTAINS '.' AND id CONTAINS '2'", ["c/2"]),
        ("exif.make contains 'cA'", ["a", "b"]),
    ],
)
def test_filters_reach_into_lists_and_objects(album, where, ids):
    assert passing(album, where) == ids


@pytest.mark.parametrize("make", [list, pa.Table.from_pylist, pl.DataFrame, pd.DataFrame])
def test_nested_tags_come_back_as_they_were_given(home, tmp_path, make):
    (collection := home.collection("c")).add(make(ROWS))
    assert dict(collection.records()) == TAGS
    for suffix in ("parquet", "csv", "jsonl"):
        collection.export(path := tmp_path / f"out.{suffix}")
        home.collection(suffix).add(path)
        assert dict(home.collection(suffix).records()) == TAGS


def test_maps_times_and_short_floats_inside_arrow_columns_are_read(home):
    noon = datetime.datetime(2024, 3, 15, 13, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
    columns = {
        "scores": pa.array([[("cat", 0.1)]], pa.map_(pa.string(), pa.float32())),
        "seen": pa.array([[noon, None]], pa.large_list(pa.timestamp("ns", "Europe/Paris"))),
        "tags": [["x", "y"]],
    }
    home.collection("c").add(pa.table({"id": ["a"], "vector": [[1.0, 2.0]], **columns}))
    expected = {"scores": {"cat": 0.1}, "seen": ["2024-03-15 12:00:00"], "tags": ["x", "y"]}
    assert home.collection("c").get("a")[0].tags == expected


def test_tags_that_nest_without_end_are_refused_alone(album):
    (loop := []).append(loop)
    report = album.add([{"id": "x", "vector": [1, 1], "loop": loop}, {"id": "y", "vector": [1, 1]}])
    assert (report.indexed, "more than 8 deep" in report.refusals[0].reason) == (1, True)
    assert "give an object" in album.add([{"id": "x", "vector": [1, 1], "tags": '{"cut": '}]).refusals[0].reason


def test_a_time_compares_as_a_time_however_it_is_spelt(home):
    seconds = datetime.datetime(2024, 3, 15, 12, 30, tzinfo=datetime.UTC).timestamp()
    same = [*SPELLINGS, seconds, int(seconds) * 1000, int(seconds) * 10**9]
    others = {"before": "2024-03-15T23:29:59+11:00", "after": "2024-03-15T02:30:01-10:00", "none": "never"}
    values = {f"{at:02}": value for at, value in enumerate(same)} | others
    (collection := home.collection("c")).add([{"id": id, "vector": [1, 2], "at": at} for id, at in values.items()])
    for spelling in SPELLINGS:
        assert passing(collection, f"at = '{spelling}'") == [*values][: len(same)]
        assert passing(collection, f"at < '{spelling}'") == ["before"]
    assert passing(collection, "at NOT BETWEEN '2024-03-15' AND '15 March 2024 12:30'") == ["after"]


@pytest.mark.parametrize(
    ("held", "where", "said"),
    [
        ("2024-03-15", "at > '01/02/2024'", "'01/02/2024', which may have its day or its month first"),
        ("2024-03-15", "at = '01/02/2024'", "'01/02/2024', which may have its day or its month first"),
        ("2024-03-15", "at > '2024-01-02 10:00 IST'", "names the zone IST"),
        ("01/02/2024", "at > '2024-01-15'", "a record has '01/02/2024', which may have its day or its month first"),
        (2024, "at > '2024-01-15'", "with a time, but that tag is a number"),
        ({"x": 1}, "at = 1", "that tag is an object"),
        ("a", "at LIKE 'a%'", "STARTS WITH"),
    ],
)
def test_what_cannot_be_compared_gets_a_message_with_the_cause(home, held, where, said):
    (collection := home.collection("c")).add([{"id": "a", "vector": [1, 2], "at": held}])
    with pytest.raises(UsageError, match=said):
        collection.count(where)


def test_text_that_only_resembles_a_date_stays_text(home):
    (collection := home.collection("c")).add([{"id": "a", "vector": [1, 2], "v": "1.2.24", "day": "01/02/2024"}])
    assert passing(collection, "v >= '1.2.23' AND day = '01/02/2024'") == ["a"]


@pytest.mark.parametrize("paged", [False, True])
def test_counts_and_deletes_by_filter_follow_the_live_records(home, monkeypatch, paged):
    if paged:
        shrink_limits(monkeypatch)
    collection = home.create("c", 2, versioned=True)
    for version, count in ((1, 300), (2, 100)):
        tags = ({"owner": n % 3 * version, "at": f"2024-01-{n % 2 + 1:02}"} for n in range(count))
        collection.add([{"id": n, "vector": [n, 1], "version": version, **own} for n, own in enumerate(tags)])
    assert collection.count_by("owner") == [(0, 100), (2, 100), (1, 67), (4, 33)]
    assert collection.count_by("owner", "at > '1 Jan 2024' AND owner < 1") == [(0, 50)]
    assert collection.delete(where="owner = 2", version=3).matched == 100
    assert collection.delete(where="owner = 2", version=3).matched == 0
    assert (collection.count(), passing(collection, "owner = 2")) == (200, [])


def test_on_the_command_line(album, cli):
    assert cli("count", "album", "--where", "'cat' IN labels").out == "1\n"
    counted = cli("--json", "count", "album", "--by", "labels").lines
    assert counted == [{"value": value, "count": 1} for value in ("cat", "dog", "sofa")]
    assert "the tags include" in cli("count", "album", "--by", "lables").err
    assert cli("delete", "album").status == cli("delete", "album", "a", "--where", "id = 'a'").status == 2
    assert cli("delete", "album", "--where", "exif.iso IS NULL").status == 0
    listed = cli("--json", "records", "album").lines
    assert {one["id"]: one["tags"] for one in listed} == {id: TAGS[id] for id in "ab"}


@pytest.mark.slow
def test_over_http(album, home):
    with serving(home.settings.home) as api:
        counted = api.get("album/count", params={"by": "faces.age", "where": "id != 'b'", "limit": 1}).json()
        assert counted == {"count": 3, "values": [{"value": 5, "count": 1}], "more": True}
        assert "either ids or where" in reason(api.post("album/delete", json={}), 400)
        assert api.post("album/delete", json={"where": "'dog' NOT IN labels"}).json()["matched"] == 2
        assert api.post("album/records", data=json.dumps(ROWS[0])).ok
        assert api.found("album", vector=[1, 0], where="labels HAS ANY ('cat', 'dog')") == ["a", "b"]


@pytest.mark.parametrize("paged", [False, True])
@pytest.mark.parametrize(("dtype", "metric"), [("float32", "cosine"), ("float16", "ip"), ("uint8", "l2")])
def test_a_search_within_one_tenant_is_exact(home, monkeypatch, paged, dtype, metric):
    if paged:
        shrink_limits(monkeypatch)
    vectors, rows = (
        np.random.default_rng(0).integers(1, 200, (3000, 16)),
        home.create("c", 16, dtype=dtype, metric=metric),
    )
    tags = [{"owner": n % 100, "open": n % 3 == 0, "labels": [f"l{n % 50}", f"l{n % 70}"]} for n in range(3000)]
    rows.add(vectors, np.arange(3000), tags=tags)
    rows.delete(np.arange(0, 1000, 7))
    rows.update(np.arange(5, 2000, 200), {"owner": 6})
    for where in (
        "owner = 5",
        "owner IN (6, 7.0)",
        "open = TRUE AND owner = 5",
        "labels HAS ANY ('l3', 'l4')",
        "owner = 500",
    ):
        found, exact = (rows.search(vectors[:3] + 0.5, k=40, where=where, exact=how) for how in (False, True))
        assert (found.ids.tolist(), found.distances) == (exact.ids.tolist(), pytest.approx(exact.distances))
        assert len(found[0]) == min(40, rows.count(where))
