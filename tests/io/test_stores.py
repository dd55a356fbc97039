"""One contract for both stores."""

import contextlib
import re
import secrets
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from mediastorm import ServiceError
from mediastorm.io.stores import open_store, sqlite
from mediastorm.io.stores.base import prefixed
from mediastorm.io.stores.sqlite import SqliteStore


@pytest.fixture(params=["sqlite", pytest.param("hbase", marks=pytest.mark.stack)])
def store(request, tmp_path):
    opened = SqliteStore(tmp_path / "s") if request.param == "sqlite" else open_store(request.getfixturevalue("stack"))
    yield opened
    opened.close()


@pytest.fixture
def prefix():
    return f"test/{secrets.token_hex(4)}/"


def test_values_come_back_in_the_order_asked_and_missing_ones_as_none(store, prefix):
    big = secrets.token_bytes(2**20)
    store.put([(prefix + "a", b"\0\xff"), (prefix + "b", big)])
    assert store.get([prefix + "b", prefix + "x", prefix + "a"]) == [big, None, b"\0\xff"]
    store.delete([prefix + "b", prefix + "never"])
    assert store.get([prefix + "a", prefix + "b"]) == [b"\0\xff", None]


def test_a_scan_of_many_pages_is_ordered_and_keeps_to_its_range(store, prefix):
    rows = [(f"{prefix}{number:04}", b"%d" % number) for number in range(600)]
    store.put([*reversed(rows), (prefix[:-1] + "0", b"neighbour")])
    assert list(store.scan(*prefixed(prefix))) == rows
    assert list(store.keys(rows[10][0], rows[13][0])) == [key for key, _ in rows[10:13]]


def test_compare_and_set_lets_exactly_one_writer_through(store, prefix):
    assert store.compare_and_set(prefix, None, b"0")
    assert not store.compare_and_set(prefix, None, b"other")

    def count_up(_):
        while not store.compare_and_set(prefix, seen := store.get([prefix])[0], b"%d" % (int(seen) + 1)):
            pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, range(60)))
    assert store.get([prefix]) == [b"60"]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda whole: b"not a database, " * 100, "is not a store"),
        (lambda whole: whole[: len(whole) // 2], "is cut short"),
        (lambda whole: whole[:100], "is cut short"),
        (lambda whole: whole[:200] + b"\xff" * (len(whole) - 200), "damaged"),
    ],
)
def test_a_harmed_file_is_named_with_the_true_cause(tmp_path, harm, cause):
    with contextlib.closing(SqliteStore(path := tmp_path / "s")) as store:
        store.put([("a", secrets.token_bytes(200_000))])
    path.write_bytes(harm(path.read_bytes()))
    with pytest.raises(ServiceError, match=f"{path} failed.*{cause}") as raised:
        store.get(["a"])
    assert "room" not in str(raised.value)


def test_a_lock_a_folder_in_the_way_and_a_full_file_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_BUSY_SECONDS", 0.01)
    with pytest.raises(ServiceError, match="check that it is a file"):
        SqliteStore(tmp_path).get(["a"])
    with contextlib.closing(SqliteStore(tmp_path / "s")) as store:
        store.put([("a", b"1")])
        with contextlib.closing(sqlite3.connect(store.path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(ServiceError, match="another process has kept it locked"):
                store.put([("b", b"2")])
        store._connection.execute("PRAGMA max_page_count = 1")
        with pytest.raises(ServiceError, match="is full; make room"):
            store.put([("b", bytes(10**6))])


def test_erase_leaves_no_deleted_byte_in_the_file_or_its_log(tmp_path):
    with contextlib.closing(SqliteStore(tmp_path / "s")) as store:
        store.put([(str(n), b"<%04d>" % n * (n * 7 % 900 + 5)) for n in range(600)])
        store.delete([str(n) for n in range(600) if n % 3])
        store.erase()
        content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert {int(n) for n in re.findall(rb"<(\d{4})>", content)} == set(range(0, 600, 3))
