"""Changing tags without the vector or the photo, in order with other writes."""

import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mediastorm
from mediastorm import UsageError
from mediastorm.index import phases
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.index.updates.applying import Updater
from mediastorm.index.updates.waiting import merge_small
from mediastorm.records.messages import Message, Messages
from mediastorm.records.parsing.encoding import encode_message
from mediastorm.records.parsing.messages import parse_message
from mediastorm.records.spec import Spec
from support.homes import fresh_name
from support.server import photo
from support.storage import shrink_limits


@pytest.fixture(params=["flat", "paged"])
def shop(request, home, monkeypatch):
    if request.param == "paged":
        shrink_limits(monkeypatch)
    tags = [{"owner": n % 3, "exif": {"iso": n, "make": "a"}} for n in range(300)]
    home.collection("shop").add(np.arange(600.0).reshape(-1, 2), np.arange(300), tags=tags)
    return home.collection("shop")


def test_an_update_sets_and_removes_tags_and_keeps_the_rest(shop):
    report = shop.update([1, 2], {"state": "blocked", "owner": None, "exif": {"iso": None}, "exif.make": "b"})
    assert (report.read, report.indexed, report.refused) == (2, 2, 0)
    assert shop.get(1)[0].tags == {"exif": {"make": "b"}, "state": "blocked"}
    assert shop.get(1)[0].vector.tolist() == [2, 3]
    assert shop.search([2, 3], k=3, where="state = 'blocked'").ids[0].tolist() == ["1", "2", None]
    assert shop.search([2, 3], k=1, where="owner = 1").ids[0].tolist() == ["4"]
    assert shop.count() == 300


def test_updates_and_deletes_by_filter(shop):
    assert shop.update(where="owner = 1", tags={"labels": ["a", "b"]}).matched == 100
    assert shop.delete(where="'a' IN labels AND exif.iso >= 150").matched == 50
    assert (shop.count(), shop.count_by("labels")) == (250, [("a", 50), ("b", 50)])
    shop.purge()
    assert (shop.count(), shop.get(151), shop.get(1)[0].tags["labels"]) == (250, [None], ["a", "b"])


def test_an_update_brings_no_record_back_and_says_so(shop):
    shop.delete(1)
    report = shop.update([1, 2, "never"], {"a": 1})
    assert (report.indexed, sorted(one.id for one in report.refusals)) == (1, ["1", "never"])
    assert "no record with this id" in report.refusals[0].reason
    assert shop.get([1, "never"]) == [None, None]


def test_an_update_that_outgrows_the_limit_leaves_the_record(shop):
    report = shop.update(1, {f"t{n}": n for n in range(64)})
    assert "after the update, it has 66 tags" in report.refusals[0].reason
    assert set(shop.get(1)[0].tags) == {"owner", "exif"}


def test_a_photo_keeps_its_thumbnail_and_is_not_read_again(home, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(photo("astronaut"))
    (photos := home.collection("photos")).add(path)
    before = photos.thumbnails(str(path))
    photos.update(str(path), {"state": "blocked"})
    assert photos.thumbnails(str(path)) == before != [None]
    assert (photos.add(path).skipped, photos.get(str(path))[0].tags) == (1, {"state": "blocked"})


def test_versions_order_updates_too(home):
    (rows := home.create("c", 2, versioned=True)).add({"id": "a", "vector": [1, 2], "version": 5})
    for tags, version in (({"any": 1}, None), ({"late": 1}, 4), ({"new": 1}, 7)):
        rows.update("a", tags, version=version)
    rows.add({"id": "a", "vector": [3, 4], "version": 6})
    assert (rows.get("a")[0].tags, rows.get("a")[0].version) == ({"any": 1, "new": 1}, 7)


def test_an_update_does_not_put_off_expiry(home, monkeypatch):
    (rows := home.create("c", 2, ttl=100)).add({"id": "a", "vector": [1, 2]})
    now = time.time()
    monkeypatch.setattr("time.time", lambda: now + 60)
    assert rows.update("a", {"a": 1}).indexed == 1
    monkeypatch.setattr("time.time", lambda: now + 120)
    assert rows.count() == 0


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet", "frame"])
def test_updates_come_from_files_and_tables(home, tmp_path, kind):
    (rows := home.collection("c")).add([{"id": id, "vector": [1, 2], "old": 1} for id in "ab"])
    frame, path = pd.DataFrame({"id": ["a", "b"], "update": [{"x": 1}, {"y": "z"}]}), tmp_path / f"updates.{kind}"
    if kind == "csv":
        frame.assign(update=frame["update"].map(json.dumps)).to_csv(path, index=False)
    elif kind != "frame":
        frame.to_parquet(path) if kind == "parquet" else frame.to_json(path, orient="records", lines=True)
    assert rows.add(frame if kind == "frame" else path).indexed == 2
    assert dict(rows.records()) == {"a": {"old": 1, "x": 1}, "b": {"old": 1, "y": "z"}}


def test_a_record_with_a_vector_may_have_tags_named_update_and_where(home):
    row = {"id": "a", "vector": [1, 2], "update": "daily", "where": "Oslo"}
    for data in ([row], pa.Table.from_pylist([row])):
        home.collection("c").add(data)
        assert dict(home.collection("c").records()) == {"a": {"update": "daily", "where": "Oslo"}}


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ({"id": "a", "update": {"x": 1}, "state": "b"}, "also has 'state'; put tags inside update"),
        ({"id": "a", "update": [1]}, "give an object"),
        ({"update": {"x": 1}}, "either id or where"),
        ({"id": "a", "where": "x = 1", "update": {"x": 1}}, "either id or where"),
        ({"where": "x = 1"}, "either update"),
        ({"where": "x = ", "delete": True}, "the filter ends before"),
        ({"id": "a", "update": {"x": 1}, "version": 3}, "the collection has none"),
    ],
)
def test_a_bad_update_is_refused_with_its_cause(message, said):
    records, (refusal,) = parse_message(json.dumps(message).encode(), Spec(2), "here")
    assert (len(records), said in refusal.reason) == (0, True), refusal


def test_updates_survive_the_trip_through_arrow():
    messages = [
        {"id": "a", "vector": [1, 2], "version": 1, "update": "a tag"},
        {"id": "a", "update": {"x": None}},
        {"where": "x = 1", "delete": True, "version": 3},
        {"id": "b", "delete": True, "version": 2},
    ]
    records, _ = parse_message(json.dumps(messages).encode(), spec := Spec(2, versioned=True), "")
    again, refusals = parse_message(encode_message(records, spec), spec, "")
    kept = ["id", "deleted", "count", "tags"]
    assert (len(again), refusals) == (4, [])
    assert again.table.select(kept).equals(records.table.select(kept))


def test_wrong_calls_change_nothing(shop, cli):
    for call in (lambda: shop.update(1, {}), lambda: shop.update(tags={"a": 1}), lambda: shop.update(1, {"a": np.inf})):
        with pytest.raises(UsageError):
            call()
    assert "did you mean owner" in cli("update", "shop", "--where", "ownr = 1", "--set", "a=1").err
    assert cli("update", "shop", "1", "--set", "blocked").status == 2
    assert list(shop.refused()) == []


def test_on_the_command_line(shop, cli):
    sets = ["--set", "n=5", "--set", "v=1.10", "--set", 'labels=["a"]', "--set", "state=a=b", "--remove", "exif"]
    assert cli("update", "shop", "0", *sets).status == 0
    assert shop.get(0)[0].tags == {"owner": 0, "n": 5, "v": "1.10", "labels": ["a"], "state": "a=b"}
    assert cli("--json", "update", "shop", "--where", "owner = 2", "--set", "a=true").lines[0]["matched"] == 100
    assert cli("update", "shop", "nobody", "--set", "a=1").status == 3


@pytest.mark.slow
def test_two_processes_lose_none_of_each_others_updates(home):
    home.collection("c").add({"id": "a", "vector": [1, 2]})
    program = "import mediastorm, sys\nrows = mediastorm.open(sys.argv[1]).collection('c')\n"
    program += "for n in range(30): rows.update('a', {f'{sys.argv[2]}{n}': n})"
    processes = [subprocess.Popen([sys.executable, "-c", program, home.settings.home, tag]) for tag in "xy"]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(home.collection("c").get("a")[0].tags) == 60


_IDS, _VALUES = st.sampled_from("ab"), st.integers(0, 2)
_PATCHES = st.dictionaries(st.sampled_from("xy"), st.none() | _VALUES, min_size=1)
_FILTERS = _VALUES.map("(x IS NOT NULL AND x = {})".format)
_WRITES = st.one_of(
    st.fixed_dictionaries({"id": _IDS, "vector": st.tuples(_VALUES, _VALUES), "x": _VALUES}),
    st.fixed_dictionaries({"id": _IDS, "delete": st.just(True)}),
    st.fixed_dictionaries({"id": _IDS, "update": _PATCHES}),
    st.fixed_dictionaries({"where": _FILTERS, "update": _PATCHES}),
    st.fixed_dictionaries({"where": _FILTERS, "delete": st.just(True)}),
)


def in_order(writes):
    state = {}
    for write in writes:
        if "vector" in write:
            state[write["id"]] = list(write["vector"]), {"x": write["x"]}
            continue
        ids = (
            [write["id"]] if "id" in write else [id for id in state if state[id][1].get("x") == int(write["where"][-2])]
        )
        for id in state.keys() & ids:
            vector, tags = state.pop(id)
            if "update" in write:
                state[id] = vector, {name: one for name, one in (tags | write["update"]).items() if one is not None}
    return state


@settings(max_examples=40)
@given(st.lists(st.tuples(st.lists(_WRITES, min_size=1, max_size=3), st.integers(0, 1)), max_size=8), st.randoms())
def test_any_order_of_arrival_and_any_replay_give_the_order_of_the_log(tmp_path_factory, log, random):
    with mediastorm.open(tmp_path_factory.getbasetemp() / "replays") as home:
        stored = (collection := home.create(fresh_name(), 2)).handle.current().stored
        offsets = [sum(other == partition for _, other in log[:at]) for at, (_, partition) in enumerate(log)]
        messages = [Message(json.dumps(own).encode(), to, offsets[at], 1000 + at) for at, (own, to) in enumerate(log)]
        arrived = set()
        for at in [*random.sample(range(len(log)), len(log)), *random.sample(range(len(log)), len(log) // 2)]:
            phases.write_messages(stored, "t", StampedMessages.as_they_are(Messages.of([messages[at]]), 0))
            arrived.add(at)
            whole = min(set(range(len(log) + 1)) - arrived)
            if random.random() < 0.5:
                Updater(stored).apply([0, 1000 + whole - 1])
        Updater(stored).apply_all()
        found = {one.id: (one.vector.tolist(), one.tags) for one in collection.get(["a", "b"]) if one}
        assert found == in_order(write for own, _ in log for write in own)
        assert (stored.manifest().updates, stored.manifest().searchable(0)) == ([], stored.manifest().through(0))


def test_updates_that_wait_hold_back_the_receipts_and_stay_few(home):
    stored = (rows := home.create("c", 2)).handle.current().stored
    writes = [{"id": "a", "vector": [1, 2]}, *({"id": "a", "update": {"n": n}} for n in range(70))]
    for offset, write in enumerate(writes):
        batch = Messages.of([Message(json.dumps(write).encode(), 0, offset, 1000)])
        phases.write_messages(stored, "t", StampedMessages.as_they_are(batch, 0))
    merge_small(stored, stored.manifest())
    manifest = stored.manifest()
    assert (manifest.through(0), manifest.searchable(0), len(manifest.updates)) == ({0: 70}, {0: 0}, 1)
    Updater(stored).apply_all()
    assert (stored.manifest().searchable(0), rows.get("a")[0].tags) == ({0: 70}, {"n": 69})
