"""Deleted, replaced and expired data leaves the store, and never enters a backup."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mediastorm
from mediastorm.api import pivots
from mediastorm.index import phases
from mediastorm.index.storage import garbage, purge
from mediastorm.index.storage.catalog import Catalog
from mediastorm.index.storage.pivot_sets import read_pivots
from mediastorm.index.storage.refusals import REFUSAL_SECONDS, Refused, lost_offsets, put_refusals
from mediastorm.index.storage.segments import SegmentReader, sort_and_write
from mediastorm.index.storage.sweep import held, sweep, unpublished
from mediastorm.io.stores.sqlite import SqliteStore
from mediastorm.records.answers import Refusal
from support.homes import fresh_name
from support.model import Model, clustered, random_writes
from support.pictures import encoded, noise
from support.storage import holds

VECTOR = [1234.5, -8765.25, 31415.5, -27182.75]
SECRET = {"id": "victim", "vector": VECTOR, "tags": {"note": "Zq7-secret"}}
TRACES = [np.array(VECTOR, "<f4").tobytes(), b"Zq7-secret"]


def plain(count, start=0):
    return [{"id": str(n), "vector": [n, 1, 2, 3], "tags": {"note": "plain"}} for n in range(start, start + count)]


def in_backup(collection, path, needles):
    collection.backup(path)
    with contextlib.closing(SqliteStore(path, shared=False)) as store:
        return holds(Catalog(store).open(collection.name), *needles)


@pytest.mark.parametrize("by", ["request", "schedule"])
@pytest.mark.parametrize("fate", ["deleted", "replaced", "expired"])
def test_one_dead_record_among_many_leaves_the_store_and_is_in_no_backup(clocked, tmp_path, fate, by):
    collection = clocked.create(ttl=10**6)
    clocked.write([SECRET])
    clocked.now += 10**6 - 1
    clocked.write(plain(300))
    clocked.compact()
    assert in_backup(collection, tmp_path / "before", TRACES) == TRACES
    if fate == "expired":
        clocked.now += 2
    else:
        clocked.write([{"id": "victim"} | ({"delete": True} if fate == "deleted" else {"vector": [0, 0, 0, 0]})])
    clocked.compact()
    assert holds(clocked.stored, *TRACES) == TRACES
    assert in_backup(collection, tmp_path / "after", TRACES) == []
    if by == "request":
        assert collection.purge().stored_bytes == collection.info()["stored_bytes"]
    else:
        clocked.now += purge.PURGE_SECONDS
        clocked.compact()
    assert holds(clocked.stored, *TRACES) == []
    assert collection.info()["count"] == 300 + (fate == "replaced")


def test_a_deleted_photo_leaves_the_files_of_an_open_home(home, cli, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for seed in range(6):
        (folder / f"{seed}.png").write_bytes(encoded(noise(48, 48, seed)))
    collection, gone = home.collection("c"), str(folder / "0.png")
    collection.add(folder)
    trace = collection.thumbnails(gone)[0][-100:-60]
    collection.delete(gone)

    def files_with_trace():
        paths = [*home.settings.home.glob("store.sqlite*"), *tmp_path.glob("backup")]
        return [path.name for path in paths if trace in path.read_bytes()]

    assert files_with_trace()
    collection.backup(tmp_path / "backup")
    assert cli("purge", "c", "--json").lines[0]["freed_bytes"] > 0
    assert files_with_trace() == []
    for kept in (collection, home.restore("d", tmp_path / "backup")):
        assert all(kept.thumbnails([str(folder / f"{seed}.png") for seed in range(1, 6)]))


def test_a_dropped_collection_leaves_the_files_of_an_open_home(home):
    home.collection("c").add([SECRET])
    home.drop("c")
    assert not any(TRACES[0] in path.read_bytes() for path in home.settings.home.glob("store.sqlite*"))


@pytest.mark.parametrize("versioned", [False, True])
def test_purges_and_replays_keep_to_a_dictionary(clocked, monkeypatch, versioned):
    monkeypatch.setattr(garbage, "_RECORDS_AT_ONCE", 50)
    monkeypatch.setattr(phases, "_ABSORBED_BYTES", 0)
    monkeypatch.setattr(purge, "_SORTING_SECONDS", 0)
    random, model, collection, sent = np.random.default_rng(0), Model(), clocked.create(versioned=versioned), []
    versions = iter(random.permutation(10**4).tolist()) if versioned else None
    for turn in range(9):
        model.apply(writes := random_writes(random, 40, 4, 90, versions))
        sent.append((writes, clocked.write(writes)))
        clocked.write(*sent[random.integers(len(sent))])
        if turn % 3 == 2:
            collection.purge()
            model.check(collection, [1, 2, 3, 4])
    tables = [SegmentReader(clocked.stored, segment).table() for segment in clocked.stored.manifest().segments]
    kept = {(row["id"], row["offset"], row["row"]) for table in tables for row in table.to_pylist()}
    assert len(kept) == len(model.latest)


@pytest.mark.parametrize("versioned", [False, True])
def test_a_backup_has_a_tombstone_only_where_a_lower_version_could_follow(home, tmp_path, versioned):
    collection = home.create("c", 2, versioned=versioned)
    collection.add(np.ones((2, 2)), ["kept", "gone-id"], versions=5 if versioned else None)
    collection.delete("gone-id", version=6 if versioned else None)
    assert bool(in_backup(collection, tmp_path / "backup", [b"gone-id"])) == versioned
    restored = home.restore("d", tmp_path / "backup")
    restored.add(np.zeros((2, 2)), ["kept", "gone-id"], versions=4 if versioned else None)
    found = [record and record.vector.tolist() for record in restored.get(["kept", "gone-id"])]
    assert found == ([[1, 1], None] if versioned else [[0, 0], [0, 0]])


def test_a_pivot_goes_with_its_record(home, tmp_path):
    collection, vectors = home.collection("c"), clustered(np.random.default_rng(0), 1000, 8)
    collection.add(vectors, range(1000))
    pivots.build(collection)
    stored = collection.handle.current().stored
    pivot = read_pivots(stored, stored.manifest().pivots).vectors[0]
    collection.delete(np.flatnonzero((vectors == pivot).all(axis=1)))
    before = list(collection.search(vectors[:20], radius=2))
    assert in_backup(collection, tmp_path / "backup", [pivot.tobytes()]) == []
    collection.purge()
    assert holds(stored, pivot.tobytes()) == []
    for kept in (collection, home.restore("d", tmp_path / "backup")):
        assert pivots.describe(kept)["filled"] == 1
        assert list(kept.search(vectors[:20], radius=2)) == before


def test_refusals_are_in_no_backup_lose_their_reasons_to_a_purge_and_expire(clocked, tmp_path):
    collection, lost = clocked.create(), lost_offsets(("mediastorm.c.records", 0), 1, 0, range(5))
    put_refusals(clocked.stored, [Refused("place", [Refusal("row 1", "'Zq7-secret' is no number", "a")]), lost])
    clocked.now += REFUSAL_SECONDS - purge.PURGE_SECONDS
    clocked.compact()
    assert holds(clocked.stored, b"Zq7-secret")
    assert in_backup(collection, tmp_path / "backup", TRACES) == []
    collection.purge()
    assert holds(clocked.stored, *TRACES) == []
    assert [refusal.id for refusal in collection.refused()] == [None, "a"]
    clocked.now += purge.PURGE_SECONDS
    clocked.compact()
    assert list(collection.refused()) == lost.refusals


def test_a_purge_takes_the_rows_of_a_dead_writer(clocked, monkeypatch):
    monkeypatch.setattr(purge, "_PUBLISHING_SECONDS", 0.1)
    collection, stored = clocked.create(), clocked.stored
    clocked.write([SECRET])
    manifest = stored.manifest()
    sort_and_write(
        stored, SegmentReader(stored, manifest.segments[0]).records(), stored.codebook(""), "0/1", manifest.sequence
    )
    clocked.write([{"id": "victim", "delete": True}])
    assert unpublished(stored)
    collection.purge()
    assert holds(stored, *TRACES) == []
    clocked.write(plain(1))
    assert collection.info()["count"] == 1


def test_a_purge_follows_garbage_into_the_segment_that_absorbed_it(clocked, monkeypatch):
    monkeypatch.setattr(purge, "_SORTING_SECONDS", 0)
    collection = clocked.create()
    clocked.write([SECRET, *plain(5)])
    monkeypatch.setattr(phases, "_ABSORBED_BYTES", 0)
    clocked.write([{"id": "victim", "delete": True}])
    old, late = clocked.stored.manifest().segments[0], []
    records = SegmentReader(clocked.stored, old).records()

    def publish_late(stage, _):
        if (
            stage == "Rewriting" and not late and old not in clocked.stored.manifest().segments
        ):  # as a writer does that had read the segment before it was rewritten
            late.extend(sort_and_write(clocked.stored, records, clocked.stored.codebook(""), old.shard, 10**6))
        elif stage == purge.WAITING:
            phases.reduce(clocked.stored, phases.Sublist(late[0], [old.id], 0, {}, []))

    collection.purge(publish_late)
    assert holds(clocked.stored, *TRACES) == []
    assert collection.info()["count"] == 5


def test_each_reader_has_a_hold_of_its_own_which_keeps_only_what_it_may_need(clocked, tmp_path):
    collection, stored = clocked.create(), clocked.stored
    clocked.write(plain(1))
    clocked.write(plain(2))
    (earlier,), (needed,) = stored.manifest().retired, stored.manifest().segments
    with held(stored):
        clocked.now += 1
        collection.export(tmp_path / "short.jsonl")
        clocked.write(plain(4))
        sweep(stored, grace=0)
        assert list(stored.manifest().retired) == [needed.id] != [earlier]
        assert len(SegmentReader(stored, needed).records()) == 2
        clocked.now += 120  # the reader has died
        sweep(stored, grace=0)
        assert stored.manifest().retired == {}


def test_a_purge_waits_for_a_backup(clocked):
    collection, waits = clocked.create(), []
    clocked.write([SECRET, *plain(20)])
    with contextlib.ExitStack() as backup:
        backup.enter_context(held(clocked.stored))
        clocked.write([{"id": "victim", "delete": True}])

        def end_backup(stage, _):
            if stage == purge.WAITING:
                waits.append(holds(clocked.stored, TRACES[0]))
                backup.close()

        collection.purge(end_backup)
    assert waits == [TRACES[:1]]
    assert holds(clocked.stored, *TRACES) == []


@pytest.mark.parametrize("where", ["home", pytest.param("cluster", marks=[pytest.mark.stack, pytest.mark.long])])
def test_a_purge_while_records_keep_coming(request, where):
    home, model, random, done = request.getfixturevalue(where), Model(), np.random.default_rng(0), threading.Event()
    collection = home.create(fresh_name(), 4)

    def write():
        with mediastorm.open(home.settings.home) as own:
            while not done.is_set():
                model.apply(writes := random_writes(random, 50, 4, ids=300))
                own.collection(collection.name).add(writes)

    collection.add([SECRET, *plain(200)])
    model.apply(plain(200))
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            collection.delete("victim")
            collection.purge()
        finally:
            done.set()
        writer.result()
    assert holds(collection.handle.current().stored, *TRACES) == []
    model.check(collection, [1, 2, 3, 4])
