"""Collections, aliases and models share one namespace."""

import itertools
import shutil

import numpy as np
import orjson
import pytest

import mediastorm
from mediastorm import MediastormError, NoSuchCollectionError, UsageError
from mediastorm.filter import api as filter
from mediastorm.filter.model_file import chain_path
from mediastorm.index.namespace import kinds_named
from mediastorm.io.kafka.client import Topics, topic_name
from mediastorm.recognize.setups import Setup, built_in, save_setup
from mediastorm.shed import api as shed
from support.homes import fresh_name


@pytest.fixture
def make(tmp_path):
    """Give a name to a new thing of some kind."""
    rows = [{"id": str(i), "vector": [i % 2 * 3 + i % 7 / 7, i % 5], "good": bool(i % 2)} for i in range(120)]
    (items := tmp_path / "items.jsonl").write_bytes(b"\n".join(map(orjson.dumps, rows)))
    (stages := tmp_path / "stages.toml").write_text('features = "vector"\n[stages.good]\nclassifier = "linear"\n')
    lines = "".join(f"{i},{i % 2 * 3 + i % 7 / 7},{i % 2}\n" for i in range(120))
    (table := tmp_path / "table.csv").write_text(f"time,light,busy\n{lines}")
    (tasks := tmp_path / "tasks.toml").write_text('[tasks.busy]\nsources = ["light"]\n')

    def make(home, kind, name):
        match kind:
            case "collection":
                home.create(name, 2)
            case "added":
                home.collection(name).add(np.ones((1, 2), np.float32), ["a"])
            case "alias":
                home.alias(name, home.create(fresh_name(), 2).name)
            case "filter":
                filter.train(home.settings, name, items, stages)
            case "shed":
                shed.train(home.settings, name, table, tasks)
            case "recognize":
                save_setup(home.settings, name, Setup({"stages": built_in("posters", [], 1)}))

    return make


def kinds(home, name):
    return kinds_named(home.settings, home.catalog, name)


def give_a_filter_the_name(home, make, name):
    """As earlier releases allowed."""
    make(home, "filter", other := fresh_name())
    shutil.move(chain_path(home.settings, other), chain_path(home.settings, name))


def test_no_kind_takes_the_name_of_another(home, make):
    every = ("collection", "alias", "filter", "shed", "recognize")
    for kind in every:
        make(home, kind, kind)
    for first, second in [*itertools.permutations(every, 2), *((model, "added") for model in every[2:])]:
        with pytest.raises(MediastormError, match=f"{first} is .*an? {first}"):
            make(home, second, first)
        assert kinds(home, first) == [first]


@pytest.mark.parametrize(("kind", "left"), [("filter", "collection"), ("collection", "filter")])
def test_drop_asks_which_is_meant_where_two_have_one_name(home, make, kind, left):
    make(home, "added", "shop")
    give_a_filter_the_name(home, make, "shop")
    make(home, "filter", "shop")
    with pytest.raises(UsageError, match="--kind collection` or `--kind filter"):
        home.drop("shop")
    with pytest.raises(UsageError, match="no shed model"):
        home.drop("shop", "shed")
    assert home.collection("shop").info()["count"] == 1
    home.drop("shop", kind)
    assert kinds(home, "shop") == [left]


def test_a_model_is_not_dropped_as_a_collection(home, make):
    make(home, "filter", "shop")
    with pytest.raises(NoSuchCollectionError):
        home.drop("shop", "collection")
    assert kinds(home, "shop") == ["filter"]


def test_the_recognize_job_of_a_collection_goes_with_it_or_alone(home, make):
    make(home, "collection", "posters")
    for kind, left in (("recognize", ["collection"]), (None, [])):
        make(home, "recognize", "posters")
        home.drop("posters", kind)
        assert kinds(home, "posters") == left


@pytest.mark.stack
def test_topics_stay_with_what_is_kept_and_tell_other_homes_of_a_model(cluster, make, tmp_path):
    name, settings = fresh_name(), cluster.settings
    make(cluster, "collection", name)
    with Topics(settings) as topics:
        records = topics.describe(topic_name(name, "records"))
        give_a_filter_the_name(cluster, make, name)
        filter.pin(settings, name, "good", 0.5)
        (tmp_path / "other").mkdir()
        shutil.copy(settings.path, tmp_path / "other")
        with mediastorm.open(tmp_path / "other") as other, pytest.raises(UsageError, match="a filter model"):
            other.drop(name)
        cluster.drop(name, "filter")
        assert topics.describe(topic_name(name, "records")) == records
    assert kinds(cluster, name) == ["collection"]


@pytest.mark.stack
@pytest.mark.parametrize("job", ["filter", "shed", "recognize"])
def test_options_that_a_job_cannot_follow_are_refused(cluster, job):
    with pytest.raises(UsageError, match=f"the {job} job takes no parallelism"):
        cluster.submit(job, "any", 2)
    with pytest.raises(UsageError, match="alpha applies to the pivots job"):
        cluster.submit(job, "any", alpha=0.5)
