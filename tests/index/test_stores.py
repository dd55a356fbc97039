"""One contract for both stores."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from mediastorm import ServiceError
from mediastorm.adapters.stores import open_store
from mediastorm.adapters.stores.base import prefixed
from mediastorm.adapters.stores.sqlite import SqliteStore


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


def test_a_file_that_is_no_store_is_named(tmp_path):
    (tmp_path / "s").write_text("not a database, " * 100)
    with pytest.raises(ServiceError, match=f"{tmp_path}/s failed"):
        SqliteStore(tmp_path / "s").get(["a"])
