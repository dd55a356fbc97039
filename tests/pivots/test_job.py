"""The pivots job on the real stack."""

import json
from base64 import b64encode

import numpy as np
import pytest
from scipy.spatial.distance import squareform

from mediastorm.api import pivots
from mediastorm.duplicates.bench.edits import edited
from mediastorm.features import mpeg7
from mediastorm.index.storage.pivot_sets import read_pivots
from support.copies import blanks, jpeg, photo
from support.homes import run
from support.jobs import restores
from support.topics import send_compressed
from support.waiting import until

pytestmark = pytest.mark.stack


def await_verdicts(fleet, images, expected):
    """A verdict may come again, amended or the same, so the last one counts."""
    driver = fleet["pivots"]
    send_compressed(fleet.settings.kafka, driver.topic, [(image, id) for id, image in images.items()])
    fleet.until("pivots", lambda: {id: driver.standing().get(id) for id in expected} == expected, "the verdicts")


def test_every_image_gets_a_verdict_and_copies_that_arrive_together_find_each_other(fleet):
    copy = edited(photo("astronaut"), "mirror")
    images = {
        "a": jpeg("astronaut"),
        "b": copy,
        "alone": jpeg("rocket"),
        "white": blanks()["white"],
        "torn": copy[:900],
    }
    expected = {"a": ("ok", ["b"]), "b": ("ok", ["a"]), "alone": ("ok", []), "white": ("blank", [])}
    await_verdicts(fleet, images, expected | {"torn": ("error", [])})
    assert {"id": "alone", "status": "ok", "duplicates": [], "more": False} in fleet["pivots"].got["duplicates"]
    equal = dict.fromkeys(("plain", "plain too"), blanks()["dot"])
    await_verdicts(fleet, equal, {"plain": ("ok", ["plain too"]), "plain too": ("ok", ["plain"])})


def test_a_blocklist_renews_earlier_verdicts_and_checks_uploads_without_adding_them(fleet):
    driver, screenshot = fleet["pivots"], edited(photo("chelsea"), "phone screenshot")
    collection, checks = driver.collection, driver.topic.replace(".images", ".checks")

    def await_blocked(id, expected):
        def last():
            verdicts = [one for one in driver.got["duplicates"] if one["id"] == id]
            return verdicts and verdicts[-1]

        fleet.until("pivots", lambda: last() and [one["id"] for one in last().get("blocked", ())] == expected, id)
        return last()

    collection.set_blocklist(where="state = 'blocked'")
    await_verdicts(fleet, {"cat": jpeg("chelsea"), "post": screenshot}, {"post": ("ok", ["cat"])})
    collection.update("cat", {"state": "blocked"})
    assert await_blocked("post", ["cat"])["blocked"][0]["kind"] == "contains"
    upload = json.dumps({"id": "asked", "image": b64encode(screenshot).decode(), "where": "id = 'post'"})
    send_compressed(fleet.settings.kafka, checks, [(b"{", None), (b"torn", "unreadable"), (upload.encode(), None)])
    verdict = await_blocked("asked", ["cat"])
    assert (verdict["added"], [one["id"] for one in verdict["duplicates"]]) == (False, ["post"])
    assert (await_blocked("unreadable", [])["status"], collection.get("asked")) == ("error", [None])
    collection.delete("cat")
    await_blocked("post", [])
    collection.set_blocklist()


def scattered(seed, count, groups):
    """Descriptors near one of some far-apart centres."""
    random, tops = np.random.default_rng(seed), np.repeat([7, 60, 31], [80, 32, 64])
    centres = random.integers(0, 2, (groups, 176)) * tops
    return np.abs(centres[random.integers(groups, size=count)] - (random.random((count, 176)) < 0.05)).astype("float16")


def await_pivots(collection, vectors):
    """Every vector is near a pivot, no pivot is near another, and the table is whole. Returns their number."""
    stored = collection.handle.current().stored

    def covering():
        chosen = read_pivots(stored, stored.manifest().pivots)
        near = chosen.rule.alpha * chosen.largest
        return len(chosen) and mpeg7.all_distances(chosen.vectors, vectors).min(axis=0).max() < near and chosen

    chosen = until(covering, what="the pivots", pause=0.5)
    assert squareform(mpeg7.all_distances(chosen.vectors, chosen.vectors)).min() >= chosen.rule.alpha * chosen.largest
    until(lambda: pivots.describe(collection)["filled"] == 1, what="the table", pause=0.5)
    return len(chosen)


def test_pivots_are_chosen_from_the_stream_and_their_table_is_back_filled(fleet):
    collection, first, second = fleet["pivots"].collection, scattered(0, 4000, 12), scattered(1, 600, 5)
    collection.add(first, range(4000))
    before = await_pivots(collection, first)
    collection.add(second, range(4000, 4600))
    assert await_pivots(collection, second) > before >= 10
    found = collection.search(first[:5], 1000, radius=0.05)
    assert {method["method"] for method in found.methods()} == {"pivots"}
    near = mpeg7.all_distances(first[:5], first) <= 0.05
    assert [{int(hit.id) for hit in hits} for hits in found] == [set(np.flatnonzero(row)) for row in near]

    stages = {stage["stage"]: stage for stage in pivots.describe(collection)["stages"]}
    assert stages.keys() == {"SIEVE", "SELECT", "TABLE", "VERDICT"}
    assert all(stage["service_ms"] > 0 and 0 < stage["utilisation"] <= 1 for stage in stages.values())


@pytest.mark.long
def test_auto_parallelism_follows_the_last_figures(fleet):
    collection = fleet["pivots"].collection
    assert fleet.home.stop("pivots", collection.name)["savepoint"]
    advised = pivots.describe(collection)["parallelism"]
    (submitted,) = run(fleet.settings.home, "submit", "pivots", collection.name, "--auto-parallelism", "--json").lines
    assert (fleet.flink.parallelism(submitted["id"]), restores(fleet.settings, submitted["id"])) == (advised, 1)
    fleet.home.submit("pivots", collection.name, 1)
