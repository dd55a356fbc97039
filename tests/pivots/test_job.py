"""The pivots job on the real stack. The tests share one collection, and run in order."""

import contextlib
from types import SimpleNamespace

import numpy as np
import orjson
import pytest
from kafka import TopicPartition
from scipy.spatial.distance import squareform

import mediastorm
from mediastorm.api import pivots
from mediastorm.duplicates.bench.edits import edited
from mediastorm.features import mpeg7
from mediastorm.index.storage.pivot_sets import read_pivots
from mediastorm.io.kafka.client import Sender, consumer, topic_name
from mediastorm.runtime.rest import Flink
from support.copies import blanks, jpeg, photo
from support.homes import fresh_name, run
from support.waiting import until

pytestmark = [pytest.mark.stack, pytest.mark.long]


@pytest.fixture(scope="module")
def job(stack):
    with mediastorm.open(stack.home) as home, contextlib.ExitStack() as exit:
        collection = home.create(fresh_name(), features="mpeg7")
        exit.callback(home.drop, collection.name)
        home.submit("pivots", collection.name, 2, alpha=0.5, max_pivots=256)
        for name in ("index", "extract"):
            home.submit(name, collection.name, 1)
        sender, reader = exit.enter_context(Sender(stack)), exit.enter_context(contextlib.closing(consumer(stack)))
        reader.assign([TopicPartition(topic_name(collection.name, "duplicates"), 0)])
        messages = []

        def upload(images):
            for id, image in images.items():
                sender.send(topic_name(collection.name, "images"), image, key=id.encode())
            sender.flush()

        def standing():
            messages.extend(orjson.loads(one.value) for batch in reader.poll(100).values() for one in batch)
            return {one["id"]: (one["status"], sorted(copy["id"] for copy in one["duplicates"])) for one in messages}

        yield SimpleNamespace(home=home, collection=collection, upload=upload, standing=standing, messages=messages)


def scattered(seed, count, groups):
    """Descriptors near one of some far-apart centres."""
    random, tops = np.random.default_rng(seed), np.repeat([7, 60, 31], [80, 32, 64])
    centres = random.integers(0, 2, (groups, 176)) * tops
    return np.abs(centres[random.integers(groups, size=count)] - (random.random((count, 176)) < 0.05)).astype("float16")


def check_pivots(collection, count):
    until(lambda: (found := pivots.describe(collection))["pivots"] >= count and found["filled"] == 1, what="the table")
    stored = collection.handle.current().stored
    chosen = read_pivots(stored, stored.manifest().pivots)
    assert len(chosen) == count
    assert squareform(mpeg7.all_distances(chosen.vectors, chosen.vectors)).min() >= 0.5 * chosen.largest


def test_every_image_gets_a_verdict_and_copies_that_arrive_together_find_each_other(job):
    copy = edited(photo("coffee"), "mirror")
    job.upload({"a": jpeg("coffee"), "b": copy, "alone": jpeg("rocket"), "white": blanks()["white"], "cut": copy[:900]})
    expected = {
        "a": ("ok", ["b"]),
        "b": ("ok", ["a"]),
        "alone": ("ok", []),
        "white": ("blank", []),
        "cut": ("error", []),
    }
    until(lambda: job.standing() == expected, what="the verdicts")
    assert [one for one in job.messages if one["id"] == "alone"] == [
        {"id": "alone", "status": "ok", "duplicates": [], "more": False}
    ]
    job.upload(dict.fromkeys(("plain", "plain too"), blanks()["slope"]))
    expected |= {"plain": ("ok", ["plain too"]), "plain too": ("ok", ["plain"])}
    until(lambda: job.standing() == expected, what="the verdicts on equal files")


def test_pivots_are_chosen_from_the_stream_and_back_filled_across_a_restore(job):
    collection, first, second = job.collection, scattered(0, 4000, 12), scattered(1, 4000, 9)
    collection.add(first, range(4000))
    check_pivots(collection, 12 + photo_pivots(collection))
    until(lambda: len(pivots.describe(collection)["stages"]) == 4, what="every stage's figures")
    stages = {stage["stage"]: stage for stage in pivots.describe(collection)["stages"]}
    assert stages.keys() == {"SIEVE", "SELECT", "TABLE", "VERDICT"}
    assert all(stage["service_ms"] > 0 and 0 < stage["utilisation"] <= 1 for stage in stages.values())

    assert job.home.stop("pivots", collection.name)["savepoint"]
    job.upload({"while stopped": edited(photo("rocket"), "grey")})
    collection.add(second, range(4000, 8000))
    advised = pivots.describe(collection)["parallelism"]
    (submitted,) = run(
        job.home.settings.home, "submit", "pivots", collection.name, "--auto-parallelism", "--json"
    ).lines
    flink = Flink(job.home.settings.flink)
    assert flink.request("GET", f"/jobs/{submitted['id']}/checkpoints")["counts"]["restored"] == 1
    assert max(one["parallelism"] for one in flink.request("GET", f"/jobs/{submitted['id']}")["vertices"]) == advised
    until(lambda: job.standing().get("while stopped") == ("ok", ["alone"]), what="the verdict")
    assert sum(one["id"] == "white" for one in job.messages) == 1

    # With the job at work again, only its own SELECT can have chosen these.
    collection.add(scattered(2, 600, 5), range(8000, 8600))
    check_pivots(collection, 26 + photo_pivots(collection))
    found = collection.search(second[:5], 1000, radius=0.05)
    assert {method["method"] for method in found.methods()} == {"pivots"}
    near = mpeg7.all_distances(second[:5], second) <= 0.05
    assert [{int(hit.id) - 4000 for hit in hits} for hits in found] == [set(np.flatnonzero(row)) for row in near]


def photo_pivots(collection):
    """How many of the pivots are real photos, whose colour coefficients go below zero."""
    stored = collection.handle.current().stored
    pivots = until(lambda: read_pivots(stored, stored.manifest().pivots), what="the first pivots")
    return int((pivots.vectors < 0).any(axis=1).sum())
