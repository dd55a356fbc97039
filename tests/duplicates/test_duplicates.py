import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mediastorm
from mediastorm.api import duplicates
from mediastorm.duplicates import finder
from mediastorm.duplicates.algorithm.amendments import News, heard
from mediastorm.duplicates.algorithm.judgement import judge
from mediastorm.duplicates.algorithm.variants import orientations
from mediastorm.duplicates.algorithm.verdict import Copy, Verdict
from mediastorm.duplicates.bench.drawing import Chance
from mediastorm.duplicates.bench.edits import EDITS, PLAIN_EDITS, cropped, edited
from mediastorm.duplicates.bench.templates import TEMPLATES, in_app, on_template
from mediastorm.duplicates.uploads import Upload, UploadVerifier
from mediastorm.duplicates.verifier import Verifier
from mediastorm.errors import DamagedError, UsageError
from mediastorm.features import mpeg7
from mediastorm.features.extractors import choose_extractor
from mediastorm.features.keypoints.reference import POINT, reference_of
from mediastorm.index.storage import rows
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.stores.base import prefixed
from mediastorm.search.searcher import Searcher
from support.copies import NAMES, blanks, jpeg, named, photo, put
from support.pictures import encoded

SIGNATURES = 0xE80C1064A574DBE7, 0x0CC4FB253A7E0837, 0x29D4076786AF6A38, 0x0597EFB45AA700B9


def patchworks(count):
    """Colourful pictures that are no copies, for a real one to hide among."""
    random = np.random.default_rng(0)
    sources = [np.asarray(photo(name).resize((256, 256))) for name in NAMES]
    for _ in range(count):
        cuts = zip(random.integers(len(NAMES), size=9), *random.integers(200, size=(2, 9)), strict=True)
        tiles = [sources[source][top : top + 56, left : left + 56] for source, top, left in cuts]
        yield encoded(np.vstack([np.hstack(tiles[row : row + 3]) for row in (0, 3, 6)]), "JPEG")


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    """Photos for collages and templates, which are in no collection."""
    folder = tmp_path_factory.mktemp("others")
    for name in ("camera", "coins", "grass", "gravel", "brick", "moon", "retina", "page"):
        photo(name).save(folder / f"{name}.png")
    return sorted(folder.iterdir())


@pytest.fixture
def photos(home):
    collection = home.create("photos", features="mpeg7")
    put(collection, {name: jpeg(name) for name in NAMES})
    return collection


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    with mediastorm.open(tmp_path_factory.mktemp("home")) as home:
        collection = home.create("photos", features="mpeg7")
        put(
            collection,
            {name: jpeg(name) for name in NAMES[:4]} | {str(n): one for n, one in enumerate(patchworks(60))},
        )
        put(collection, {"grey": edited(photo(NAMES[5]), "grey")})
        yield collection


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_names_its_original_and_nothing_else(crowded, others, edit):
    verdicts = crowded.duplicates([edited(photo(name), edit, name, others) for name in NAMES[:3]])
    assert [named(verdict) for verdict in verdicts] == [[name] for name in NAMES[:3]]


def test_photos_without_keypoints_keep_their_verdicts_and_gain_some_when_added_again(home, others, tmp_path):
    collection, names = home.create("old", features="mpeg7"), NAMES[:3]
    files = {str(tmp_path / f"{name}.jpg"): jpeg(name) for name in names}
    put(collection, files, keypoints=False)
    collection.update(list(files), {"kept": True})
    for edit in PLAIN_EDITS:
        verdicts = collection.duplicates([edited(photo(name), edit) for name in names])
        assert list(map(named, verdicts)) == [[id] for id in files], edit
    collage = edited(photo(names[0]), "collage of four", 0, others)
    assert (collection.info()["with_keypoints"], named(collection.duplicates(collage)[0])) == (0, [])
    for path, content in files.items():
        Path(path).write_bytes(content)
    assert [collection.add(list(files)).indexed for _ in range(2)] == [3, 0]
    assert (collection.info()["with_keypoints"], collection.count("kept = true")) == (3, 3)
    assert named(collection.duplicates(collage)[0]) == [*files][:1]


def test_a_verdict_says_what_it_found_and_where(photos):
    coffee, canvas = photo("coffee"), Image.new("RGB", (720, 480), "grey")
    canvas.paste(coffee, (360, 120))
    canvas.paste(photo("camera"), (0, 0))
    images = jpeg("coffee"), edited(coffee, "mirror"), encoded(coffee.crop((0, 60, 180, 240))), encoded(canvas)
    found = [copy for verdict in photos.duplicates(images) for copy in verdict.duplicates]
    assert [(copy.id, copy.kind) for copy in found] == [
        ("coffee", kind) for kind in ("file", "picture", "part", "contains")
    ]
    whole = (0, 0, 1, 1)
    expected = [(whole, whole), (whole, whole), (whole, (0, 0.25, 0.5, 1)), ((0.5, 0.25, 1, 0.75), whole)]
    assert np.array([(copy.region, copy.copy_region) for copy in found]) == pytest.approx(np.array(expected), abs=0.05)


def test_a_collage_names_its_photos_and_joins_no_groups(photos):
    collage = Image.new("RGB", (720, 240))
    collage.paste(photo("coffee"), (0, 0))
    collage.paste(photo("chelsea"), (360, 0))
    put(photos, {"both": encoded(collage), **{f"{name}2": edited(photo(name), "crop 30%") for name in NAMES[1:3]}})
    assert named(photos.duplicates("both")[0]) == ["chelsea", "chelsea2", "coffee", "coffee2"]
    assert [(copy.id, copy.kind) for copy in photos.duplicates("coffee")[0].duplicates if copy.id == "both"] == [
        ("both", "part")
    ]
    assert duplicates.groups(photos) == [["chelsea", "chelsea2"], ["coffee", "coffee2"]]


@pytest.mark.parametrize("kind", TEMPLATES)
def test_different_pictures_on_one_template_are_no_copies(home, others, kind):
    collection = home.create("templates", features="mpeg7")
    own = Chance("own", others[1:])
    pictures = [on_template(kind, Chance(kind, others[:1]), own) for _ in range(6)]
    put(collection, {str(at): encoded(picture, "JPEG") for at, picture in enumerate(pictures)})
    assert list(map(named, collection.duplicates())) == [[]] * 6
    assert named(collection.duplicates(edited(pictures[2], "half size"))[0]) == ["2"]


def test_a_photo_is_found_behind_many_screenshots_of_the_same_app(photos, others):
    own = Chance("own", others)
    put(photos, {str(at): encoded(in_app(None, Chance("app"), own), "JPEG") for at in range(12)})
    assert named(photos.duplicates(encoded(in_app(photo("rocket"), Chance("app"), own)))[0]) == ["rocket"]


@pytest.mark.parametrize("size", [(1, 1), (3, 4000), (4000, 9), (13, 13), (1000, 1000)])
def test_a_reference_keeps_to_its_size_whatever_the_picture(photos, size):
    noise = np.random.default_rng(0).integers(0, 2, (*size, 3), np.uint8) * np.uint8(255)
    assert sum(map(len, reference_of(noise))) <= 15_000
    assert photos.duplicates(encoded(noise))[0].duplicates == []


def test_a_point_keeps_its_signature():
    """Stored points are matched with those of later releases."""
    points = np.frombuffer(reference_of(np.asarray(photo("astronaut"))).keypoints, POINT)
    nearest = [min((int(one) ^ known).bit_count() for one in points["signature"]) for known in SIGNATURES]
    assert max(nearest) <= 4


def test_edits_combine_and_either_may_have_come_first(crowded):
    grey_and_turned = photo("coffee").convert("L").transpose(Image.Transpose.TRANSVERSE)
    off_centre, stretched = cropped(photo("chelsea"), 0.2, 0, 1), photo("astronaut").resize((300, 200))
    images = [encoded(one) for one in (grey_and_turned, off_centre, stretched, photo(NAMES[5]), photo(NAMES[4]))]
    assert list(map(named, crowded.duplicates(images))) == [["coffee"], ["chelsea"], ["astronaut"], ["grey"], []]


def test_turned_descriptors_are_near_those_of_the_turned_picture():
    picture = np.asarray(photo("coffee"))
    turned = [
        one[::down, ::across] for one in (picture, picture.swapaxes(0, 1)) for down in (1, -1) for across in (1, -1)
    ]
    true = np.array([mpeg7.describe(one).combined() for one in turned])
    assert mpeg7.all_distances(orientations(true[0]), true).argmin(axis=1).tolist() == list(range(8))


def test_blank_images_are_flagged_and_are_nobodys_copy(photos):
    put(photos, plain := {name: image for name, image in blanks().items() if name != "white-too"})
    assert [verdict.status for verdict in photos.duplicates(list(plain))] == ["blank"] * len(plain)
    assert duplicates.groups(photos) == []


def test_deletes_and_updates_are_followed(photos):
    put(photos, {"copy": edited(photo("coffee"), "grey"), "other": edited(photo("coffee"), "mirror")})
    assert duplicates.groups(photos) == [["coffee", "copy", "other"]]
    photos.delete("copy")
    put(photos, {"other": edited(photo("rocket"), "half size")})
    assert duplicates.groups(photos) == [["other", "rocket"]]


def test_a_viral_photo_costs_the_same_for_each_copy(photos, monkeypatch):
    forms = [edited(photo("coffee"), edit) for edit in PLAIN_EDITS]
    put(photos, {f"copy-{n}": forms[n % len(forms)] for n in range(300)})
    judged = []
    monkeypatch.setattr(finder, "judge", lambda overlay: judged.append(1) or judge(overlay))
    groups, verdicts = duplicates.survey(photos)
    assert [len(group) for group in groups] == [301]
    assert {(len(verdict.duplicates), verdict.more) for verdict in verdicts} == {(20, True), (0, False)}
    assert len(judged) < 150


def test_what_cannot_be_checked_is_an_error_and_never_no_copy(photos):
    (vector,) = choose_extractor("mpeg7").extract(jpeg("camera")).vectors
    photos.add([{"id": "bare", "vector": vector.tolist()}])
    verdicts = photos.duplicates([b"no image", "absent", "bare", jpeg("camera")])
    assert [verdict.status for verdict in verdicts] == ["error"] * 4
    assert all(verdict.reason for verdict in verdicts)


def test_a_damaged_store_is_an_error(photos):
    put(photos, {str(n): image for n, image in enumerate(patchworks(60))})
    opened = photos.handle.current()
    opened.searcher.refresh()
    keys = [
        key
        for salt in rows.SALTS
        for key in opened.stored.store.keys(*prefixed(rows.segments_prefix(opened.stored.uid, salt)))
    ]
    opened.stored.store.put([(key, b"rubbish") for key in keys])
    ((_, news),) = UploadVerifier(opened.searcher).news([Upload("coffee", [0])])
    assert (news.verdict.status, "damaged" in news.verdict.reason) == ("error", True)
    with pytest.raises(DamagedError):
        photos.duplicates("coffee")


def test_a_collection_of_sift_points_has_verdicts_too(home):
    collection = home.create("sift", features="sift")
    put(collection, {name: jpeg(name) for name in NAMES})
    verdicts = collection.duplicates([edited(photo("coffee"), edit) for edit in ("crop 30%", "grey", "quarter turn")])
    assert list(map(named, verdicts)) == [["coffee"]] * 3
    assert named(collection.duplicates("coffee")[0]) == []


def test_a_collection_without_pictures_is_refused(home):
    for collection in (home.create("a", 4), home.create("b", features="mpeg7", thumbnails=False)):
        with pytest.raises(UsageError, match=r"vectors, not photos|no thumbnails"):
            Verifier(collection.handle.current().searcher)


def test_the_first_of_two_that_arrive_together_hears_of_the_second(photos):
    verifier, known, sent = UploadVerifier(photos.handle.current().searcher), {}, []
    for id, edit, time in (("first", "JPEG 30", 60_000), ("second", "mirror", 60_400), ("late", "grey", 90_000)):
        put(photos, {id: edited(photo("camera"), edit)}, time)
        for about, news in verifier.news([Upload(id, [0])]):
            known[about], verdict = heard(
                known.get(about), News.from_json(rows.unframe(rows.frame(news.to_json(), []))[0])
            )
            sent += [(about, named(verdict))] if verdict else []
    assert sent == [("first", []), ("second", ["first"]), ("first", ["second"]), ("late", ["first", "second"])]


def test_news_in_any_order_leaves_the_same_last_verdict():
    news = [
        News([1], Verdict.of("a", [Copy("of the old image", 1)])),
        News([1], copies=(Copy("also of the old", 1),)),
        News([2], Verdict.of("a", [Copy("b", 0.9)])),
        News([2], copies=(Copy("b", 0.8),)),
        News([2], copies=(Copy("c", 1),)),
    ]
    for order in itertools.permutations(news):
        known, last = None, None
        for one in order:
            known, verdict = heard(known, one)
            last = verdict or last
        assert last == Verdict.of("a", [Copy("b", 0.9), Copy("c", 1)])


def test_a_verdict_is_amended_a_bounded_number_of_times():
    known, sent = News([1], Verdict("a")), []
    for number in range(1000):
        known, verdict = heard(known, News([1], copies=(Copy(str(number), 1),)))
        sent += [verdict] if verdict else []
    assert (len(sent), len(sent[-1].duplicates), sent[-1].more) == (21, 20, True)


def test_the_command(cli, tmp_path):
    folder, new, page = tmp_path / "photos", tmp_path / "new", tmp_path / "page.html"
    folder.mkdir()
    new.mkdir()
    files = {"a.jpg": jpeg("coffee"), "<b>&.jpg": edited(photo("coffee"), "caption"), "c.jpg": jpeg("rocket")}
    for name, content in (files | {"d.png": blanks()["white"]}).items():
        (folder / name).write_bytes(content)
    cli("add", "photos", folder)
    inside = cli("duplicates", "photos", "--json", "--html", page)
    assert [(line["status"], line["group"]) for line in inside.lines] == [
        ("ok", 1),
        ("ok", 1),
        ("ok", None),
        ("blank", None),
    ]
    assert (page.read_text().count("<img"), "&lt;b&gt;&amp;.jpg" in page.read_text()) == (2, True)
    assert "group 1: 2 photos" in cli("duplicates", "photos").out

    (new / "bad.jpg").write_bytes(jpeg("rocket")[:900])
    (new / "copy.jpg").write_bytes(edited(photo("rocket"), "crop 10%"))
    ran = cli("duplicates", "photos", new, folder / "c.jpg", "--json", "--html", page)
    bad, copy, itself = ran.lines
    assert (ran.status, bad["status"], copy["duplicates"][0]["id"]) == (3, "error", str(folder / "c.jpg"))
    assert itself == {"id": str(folder / "c.jpg"), "status": "ok", "duplicates": [], "more": False}
    assert "not checked" in page.read_text()
    assert cli("duplicates", "photos", tmp_path / "absent").status == 1
    assert cli("info", "photos", "--json").lines[0]["count"] == len(list(folder.iterdir())) == 4


def test_a_verifier_catches_up_when_an_upload_is_newer_than_its_mirror(photos):
    opened = photos.handle.current()
    verifier = UploadVerifier(Searcher(Mirror(opened.stored, Memory(2**28))))
    verifier.news([Upload("coffee", [0])], opened.stored.manifest().sequence)
    put(photos, {"again": jpeg("coffee")})
    (_, news), *_ = verifier.news([Upload("again", [0])], opened.stored.manifest().sequence)
    assert [copy.id for copy in news.verdict.duplicates] == ["coffee"]
