import itertools

import pytest

from mediastorm import UsageError
from mediastorm.api import duplicates
from mediastorm.duplicates.algorithm.amendments import News, heard
from mediastorm.duplicates.algorithm.verdict import Copy, Verdict
from mediastorm.duplicates.bench.edits import edited
from mediastorm.duplicates.uploads import UploadVerifier
from support.copies import jpeg, named, photo, put


@pytest.fixture
def photos(home):
    collection = home.create("photos", features="mpeg7")
    edits = "mirror", "phone screenshot"
    put(
        collection,
        {"coffee": jpeg("coffee"), "cat": jpeg("chelsea")} | {one: edited(photo("coffee"), one) for one in edits},
    )
    return collection


def blocked(collection, image):
    (verdict,) = collection.duplicates(image)
    return [copy.id for copy in verdict.blocked]


def test_a_filter_is_a_blocklist_even_before_anything_passes_it(photos):
    upload = edited(photo("coffee"), "stickers")
    assert photos.duplicates(upload)[0].blocked is None
    assert photos.set_blocklist(where="state = 'blocked'") == 0
    assert blocked(photos, upload) == []
    photos.update("coffee", {"state": "blocked"})
    assert [blocked(photos, one) for one in (upload, "phone screenshot", "cat", "coffee")] == [
        ["coffee"],
        ["coffee"],
        [],
        [],
    ]
    photos.set_blocklist()
    assert (photos.duplicates(upload)[0].blocked, photos.count()) == (None, 4)


def test_another_collection_is_a_blocklist_whatever_its_features_and_is_never_silently_lost(
    home, photos, cli, tmp_path
):
    put(home.create("banned", features="sift"), {"cat": edited(photo("chelsea"), "crop 30%")})
    home.alias("current", "banned")
    assert cli("blocklist", "photos", "--collection", "current", "--json").lines == [{"name": "photos", "count": 1}]
    assert (blocked(photos, "cat"), blocked(photos, "coffee")) == (["cat"], [])
    assert "(on the blocklist)" in cli("duplicates", "photos").out
    photos.backup(tmp_path / "backup")
    home.restore("restored", tmp_path / "backup")
    assert blocked(home.collection("restored"), "cat") == ["cat"]
    home.alias("current", None)
    (verdict,) = photos.duplicates("cat")
    assert (verdict.status, "blocklist" in verdict.reason) == ("error", True)


def test_a_blocklist_that_cannot_work_is_refused(home, photos):
    home.create("vectors", 4)
    put(home.create("old", features="sift"), {"a": jpeg("rocket")}, keypoints=False)
    for name, where, reason in [
        ("photos", None, "all of photos"),
        ("vectors", None, "not photos"),
        ("old", None, "without keypoints"),
        (None, "state =", "filter"),
    ]:
        with pytest.raises(UsageError, match=reason):
            photos.set_blocklist(name, where=where)
    assert photos.info()["blocklist"] is None


def test_blocking_a_photo_renews_the_verdicts_of_all_its_copies(photos):
    put(photos, {f"copy {n}": edited(photo("coffee").resize((200 + 3 * n, 150)), "grey") for n in range(26)})
    photos.set_blocklist(where="state = 'blocked'")
    verifier = UploadVerifier(photos.handle.current().searcher)
    assert verifier.after_blocking("coffee") == []
    photos.update("coffee", {"state": "blocked"})
    news = verifier.after_blocking("coffee")
    assert sorted(id for id, _ in news) == sorted({one.id for one in photos.records()} - {"coffee", "cat"})
    assert {copy.id for _, one in news for copy in one.verdict.blocked} == {"coffee"}


def test_the_verdict_that_saw_the_later_blocklist_stands():
    news = [
        News([1], Verdict.of("a", [], []), as_of=(1, 5)),
        News([1], Verdict.of("a", [], [Copy("banned", 1)]), as_of=(1, 6)),
        News([1], copies=(Copy("b", 1),)),
    ]
    for order in itertools.permutations(news):
        known, last = None, None
        for one in order:
            known, verdict = heard(known, one)
            last = verdict or last
        assert last == Verdict.of("a", [Copy("b", 1)], [Copy("banned", 1)])


def test_a_pair_that_is_marked_stays_apart(home, photos, cli, tmp_path):
    mirror = edited(photo("coffee"), "mirror")
    put(photos, {"grey": edited(photo("coffee"), "grey")})
    photos.set_blocklist(where="id = 'coffee'")
    assert cli("not-a-copy", "photos", "coffee", "mirror").status == 0
    photos.delete("mirror")
    put(photos, {"renamed": mirror})
    photos.purge()
    photos.backup(tmp_path / "backup")
    home.restore("restored", tmp_path / "backup")
    for collection in (photos, home.collection("restored")):
        assert named(collection.duplicates("coffee")[0]) == ["grey", "phone screenshot"]
        assert blocked(collection, mirror) == []
        assert not any({"coffee", "renamed"} <= set(group) for group in duplicates.groups(collection))
    photos.not_a_copy(mirror, "coffee", undo=True)
    assert (blocked(photos, mirror), duplicates.groups(photos)) == (["coffee"], [["coffee", "grey", "renamed"]])
    for pair, reason in ((("renamed", mirror), "same bytes"), (("coffee", "nobody"), "no photo has the id")):
        with pytest.raises(UsageError, match=reason):
            photos.not_a_copy(*pair)
