"""What a write means, held against a plain dictionary."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import mediastorm
from mediastorm import DamagedError, InputError, MediastormError, UsageError
from mediastorm.index.storage import lookup
from mediastorm.index.storage.catalog import Catalog
from mediastorm.io.stores import open_store
from mediastorm.records import stamps
from support.model import Model, random_writes

KEYS = ["cells", "dvc"]


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize(("seed", "ids", "most"), [(0, 12, 8), (1, 300, 100), (2, 20_000, 4000)])
def test_a_collection_agrees_with_a_dictionary(home, tmp_path, key, versioned, seed, ids, most):
    random, model = np.random.default_rng(seed), Model()
    versions = iter(random.permutation(10**5).tolist()) if versioned else None
    spec = {"dtype": ("uint8", "float32")[seed % 2], "metric": ("l2", "cosine")[seed % 2], "key": key}
    collection = home.create("c0", 6, versioned=versioned, **spec)
    for step in range(1, 40 if most < 1000 else 12):
        writes = random_writes(random, random.integers(1, most), 6, ids, versions)
        report = collection.add(writes)
        assert (report.read, report.indexed, report.refused) == (len(writes), len(writes), 0)
        model.apply(writes)
        if step % 9 == 0:
            collection.backup(tmp_path / "backup")
            collection = home.restore(f"c{step}", tmp_path / "backup")
        if most < 1000 or step % 3 == 2:
            model.check(collection, random.integers(1, 256, 6))


def test_ids_that_share_a_hash_stay_apart(home, monkeypatch):
    real = stamps.hash_ids
    for module in (stamps, lookup):
        monkeypatch.setattr(module, "hash_ids", lambda ids: real(ids) % np.uint64(3))
    random, model, collection = np.random.default_rng(0), Model(), home.create("c", 4)
    for _ in range(20):
        writes = random_writes(random, 10, 4, ids=30)
        collection.add(writes)
        model.apply(writes)
        model.check(collection, [1, 2, 3, 4])


def test_add_delete_add_and_the_later_row_of_one_file_wins(home):
    collection = home.collection("c")
    collection.add(np.array([[1, 1], [2, 2]]), ["007", "007"])
    assert collection.get("007")[0].vector.tolist() == [2, 2]
    collection.delete("007")
    assert (collection.get("007"), collection.search([2, 2])[0]) == ([None], [])
    collection.add([3, 3], ["007"])
    assert collection.search([2, 2])[0][0].id == "007"


def test_a_delete_hides_older_versions_that_come_later(home):
    collection = home.create("c", 2, versioned=True)
    collection.delete("a", version=5)
    collection.add([[1, 1]], ["a"], versions=[4])
    assert collection.get("a") == [None]
    collection.add([[2, 2]], ["a"], versions=[6])
    assert collection.get("a")[0].version == 6
    with pytest.raises(UsageError, match="give the version"):
        collection.delete("a")


def test_a_bad_record_is_refused_alone_and_listed(home):
    collection = home.create("c", 2, dtype="uint8")
    table = pa.table({"id": ["a", "b", None, "d"], "embedding": [[1, 2], [1, 300], [1, 2], [1]], "site": list("wxyz")})
    report = collection.add(table)
    assert (report.read, report.indexed, report.refused) == (4, 1, 3)
    assert [refusal.source for refusal in collection.refused()] == ["row 1", "row 2", "row 3"]
    assert collection.get("a")[0].tags == {"site": "w"}


@pytest.mark.parametrize("key", KEYS)
def test_expiry_applies_to_every_read_and_brings_nothing_back(home, tmp_path, monkeypatch, key):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    collection = home.create("c", 64, ttl=60, versioned=True, key=key)
    collection.add(np.ones((500, 64)), range(500), versions=9)
    now[0] += 40
    collection.add(np.zeros((2, 64)), ["0", "young"], versions=1)
    assert collection.search(np.ones(64), k=1).distances[0, 0] == 0
    full = collection.info()["stored_bytes"]
    now[0] += 21
    for _ in range(2):  # before a compaction, and after one
        assert [hit.id for hit in collection.search(np.ones(64))[0]] == ["young"]
        assert collection.get("0") == [None]
        assert collection.info()["count"] == collection.export(tmp_path / "live.jsonl") == 1
        collection.add(np.zeros(64), ["1"], versions=2)
    assert collection.info()["stored_bytes"] < full / 4


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_an_export_adds_up_to_the_same_collection(home, tmp_path, suffix):
    random, model, versions = np.random.default_rng(0), Model(), itertools.count(1)
    original = home.create("a", 5, versioned=True)
    for _ in range(3):
        original.add(writes := random_writes(random, 100, 5, 80, versions))
        model.apply(writes)
    assert original.export(tmp_path / f"out.{suffix}") == len(model.contents())
    assert home.collection("b").add(tmp_path / f"out.{suffix}").created
    model.check(home.collection("b"))


def test_two_writers_at_once_lose_nothing(home):
    def write(writer):
        with mediastorm.open(home.settings.home) as own:
            for step in range(30):
                own.collection("c").add(np.full((20, 4), step), [f"{writer}-{step}-{row}" for row in range(20)])
                assert own.collection("c").get(f"{writer}-{step}-0") != [None]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "abc"))
    assert home.collection("c").info()["count"] == 3 * 30 * 20


def test_a_dropped_name_starts_empty_even_for_an_old_handle(home):
    with mediastorm.open(home.settings.home) as other:
        old = other.collection("c")
        old.add([[1, 2]], ["old"])
        assert len(old.search([1, 2])[0]) == 1
        home.drop("c")
        assert list(open_store(home.settings).keys("", "~")) == ["name/c"]
        home.collection("c").add([[1, 2, 3]], ["new"])
        assert [hit.id for hit in old.search([1, 2, 3])[0]] == ["new"]


@pytest.mark.parametrize("damage", ["flip", "cut", "remove", "swap"])
def test_a_damaged_row_is_named_and_never_returned(home, tmp_path, damage):
    home.collection("c").add(np.random.default_rng(0).random((9000, 64)))
    store = open_store(home.settings)
    *_, other, key = (key for key in store.keys("", "~") if "/run/" in key)
    value, others = store.get([key, other])
    store.delete([key])
    damaged = {"flip": value[:99] + bytes([value[99] ^ 1]) + value[100:], "cut": value[:-1], "swap": others}
    store.put([(key, damaged[damage])] if damage in damaged else [])
    collection = mediastorm.open(home.settings.home).collection("c")
    reads = (
        (collection.search, np.ones(64)),
        (collection.export, tmp_path / "a.csv"),
        (collection.backup, tmp_path / "b"),
    )
    for read, argument in reads:
        with pytest.raises(DamagedError, match=key):
            read(argument)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_restore_refuses_a_taken_name_and_a_bad_file(home, tmp_path):
    home.collection("c").add(np.random.default_rng(0).random((3000, 16)))
    home.collection("c").backup(backup := tmp_path / "backup")
    with pytest.raises(MediastormError, match="exists"):
        home.restore("c", backup)
    whole = backup.read_bytes()
    for bad in (b"", b"text", whole[: len(whole) // 2], whole[:-5000] + b"x" * 5000):
        backup.write_bytes(bad)
        with pytest.raises((InputError, DamagedError)):
            home.restore("d", backup)
        assert not Catalog(open_store(home.settings)).is_taken("d")
