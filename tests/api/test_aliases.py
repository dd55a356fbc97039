import contextlib
import threading

import numpy as np
import pytest

import mediastorm
from mediastorm.index.storage.catalog import Catalog, CollectionExistsError
from mediastorm.io.stores import embedded_store
from mediastorm.records.spec import Spec
from support.homes import fresh_name
from support.waiting import until

ONE = np.ones((1, 2), np.float32)


@pytest.fixture
def two(home):
    for name in ("old", "new"):
        home.collection(name).add(ONE, [f"in-{name}"])
    home.catalog.set_alias("live", "old")
    return home


def test_a_swap_reaches_a_reader_that_never_stops_and_fails_no_search(two):
    answers, swapped, stop = [], threading.Event(), threading.Event()

    def serve():
        with mediastorm.open(two.settings.home) as other:
            while not stop.is_set():
                answers.append((swapped.is_set(), other.collection("live").search(ONE).ids[0, 0]))

    (server := threading.Thread(target=serve)).start()
    try:
        until(lambda: answers)
        assert two.alias("live", "new") == "old"
        swapped.set()
        until(lambda: answers[-1][0] or not server.is_alive())
        two.drop("old")
        so_far = len(answers)
        until(lambda: len(answers) > so_far + 1 or not server.is_alive())
        assert server.is_alive()
    finally:
        stop.set()
        server.join()
    assert answers[0] == (False, "in-old")
    assert {id for after, id in answers if after} == {"in-new"}


def test_resolving_does_not_ask_the_store_at_every_call(two, monkeypatch):
    asked, ask = [], two.catalog.alias_target
    monkeypatch.setattr(two.catalog, "alias_target", lambda name: asked.append(name) or ask(name))
    assert {two.collection("live").name for _ in range(1000)} == {"old"}
    assert 0 < len(asked) < 100


def test_writes_go_through_an_alias(two):
    two.collection("live").add(ONE, ["more"])
    assert (two.collection("old").info()["count"], two.list()) == (2, ["new", "old"])


def test_a_name_is_an_alias_or_a_collection_and_nothing_is_dropped_from_under_one(two):
    with pytest.raises(CollectionExistsError, match="is a collection, not an alias"):
        two.alias("old", "new")
    with pytest.raises(CollectionExistsError, match="is an alias of old"):
        two.create("live", 2)
    with pytest.raises(mediastorm.NoSuchCollectionError, match="is an alias of old"):
        two.alias("chained", "live")
    with pytest.raises(mediastorm.NoSuchCollectionError, match="did you mean new"):
        two.alias("live", "neww")
    for name in ("live", "old"):
        with pytest.raises(mediastorm.UsageError, match="alias live --remove"):
            two.drop(name)
    assert (two.aliases(), two.list()) == ({"live": "old"}, ["new", "old"])


def test_the_command_sets_shows_lists_and_removes(two, cli):
    assert cli("--json", "alias", "live", "new").lines == [{"alias": "live", "collection": "new", "previous": "old"}]
    assert cli("alias", "live").out == "live points at new\n"
    assert {one["name"]: one["aliases"] for one in cli("--json", "list").lines} == {"new": ["live"], "old": []}
    assert cli("alias", "live", "old", "--remove").status == 2
    assert cli("alias", "live", "--remove").status == 0
    assert cli("alias", "live").status == 1
    assert cli("create", "live", "--dim", 3).status == 0


@pytest.mark.stack
def test_up_carries_an_alias_over_with_its_collection(stack):
    name, alias = fresh_name(), fresh_name()
    with contextlib.closing(embedded_store(stack)) as store, mediastorm.open(stack.home) as home:
        embedded = Catalog(store)
        embedded.create(name, Spec(2))
        embedded.set_alias(alias, name)
        home.up()
        assert (home.collection(alias).info()["name"], embedded.aliases()) == (name, {})
        home.alias(alias, None)
        home.drop(name)
