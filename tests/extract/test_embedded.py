"""Photo collections on the embedded store."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from mediastorm.features import mpeg7
from support.pictures import coffee, encoded


def names(hits):
    return [Path(hit.id).name for hit in hits]


@pytest.fixture
def album(tmp_path):
    folder = tmp_path / "album"
    folder.mkdir()
    for name in ("astronaut", "chelsea", "rocket"):
        Image.fromarray(getattr(skimage.data, name)()).save(folder / f"{name}.jpg")
    coffee().save(folder / "カフェ <b>.png")
    return folder


def test_every_sample_is_indexed_or_refused_for_a_true_reason(home, shared):
    formats, collection = shared / "data/formats", home.collection("formats")
    report = collection.add(formats)
    files = [path for path in formats.rglob("*.*") if path.suffix not in (".txt", ".md")]
    assert (report.read, report.indexed) == (len(files), len(files) - 1)
    assert [(Path(one.id).name, "12" in one.reason) for one in report.refusals] == [("testorig12.jpg", True)]
    for photo in (formats / "exif").iterdir():
        assert {name[:9] for name in names(collection.search(photo, k=8)[0])} == {"Landscape"}

    others = [path for path in (formats / "same-photo").iterdir() if path.name != "reference.png"]
    collection.delete([str(path.resolve()) for path in others])
    colour = [path for path in others if not path.name.startswith("grey")]
    assert [names(hits) for hits in collection.search(colour, k=1)] == [["reference.png"]] * 10


@pytest.mark.slow
@pytest.mark.long
def test_photos_are_ranked_by_the_mpeg7_distance(home, shared):
    collection = home.collection("photos")
    collection.add(shared / "data/photos/grocery")
    assert collection.info()["cells"] > collection.info()["probes"] > 0
    queries = sorted((shared / "data/photos/grocery").rglob("*.jpg"))
    vectors = np.array([record.vector for record in collection.get([str(path.resolve()) for path in queries])])
    truth = np.sort(mpeg7.all_distances(vectors[::25], vectors), axis=1)[:, :10]
    assert collection.search(queries[::25], exact=True).distances == pytest.approx(truth, abs=1e-4)
    assert (collection.search(queries[::25]).distances <= truth[:, -1:] + 1e-4).mean() >= 0.95


def test_a_folder_added_again_skips_what_has_not_changed(cli, album):
    (album / "broken.jpg").write_bytes((album / "rocket.jpg").read_bytes()[:2000])
    (album / "rocket.xmp").write_text("<x/>")
    first = cli("--json", "add", "album", album)
    assert (first.status, first.lines[0]["indexed"], first.lines[0]["refused"]) == (3, 4, 1)
    assert "broken.jpg" in first.err
    (album / "broken.jpg").unlink()
    shutil.copy(album / "chelsea.jpg", album / "rocket.jpg")
    second = cli("--json", "add", "album", album)
    assert (second.status, second.lines[0]["indexed"], second.lines[0]["skipped"]) == (0, 1, 4)

    sheet = album.parent / "hits.html"
    (answer,) = cli("--json", "search", "album", album / "chelsea.jpg", "--html", sheet).lines
    assert [(Path(hit["id"]).name, hit["distance"]) for hit in answer["hits"][:2]] == [
        ("chelsea.jpg", 0),
        ("rocket.jpg", 0),
    ]
    assert sheet.read_text().count("data:image/jpeg") == 5
    assert "カフェ &lt;b&gt;.png" in sheet.read_text()


def test_a_crop_finds_its_source_until_that_is_replaced_or_deleted(home, album):
    collection = home.create("album", features="sift", thumbnails=False)
    collection.add(album)
    astronaut, crop = str(album / "astronaut.jpg"), encoded(np.rot90(skimage.data.astronaut()[40:260, 120:330]))
    (hits,) = collection.search(crop)
    assert hits[0].id == astronaut
    assert hits[0].distance < 0.6 < 0.8 < hits[1].distance
    assert collection.thumbnails(astronaut) == [None]
    shutil.copy(album / "rocket.jpg", astronaut)
    collection.add(album)
    assert collection.search(crop)[0][0].distance > 0.8
    collection.delete(astronaut)
    assert astronaut not in collection.search(album / "rocket.jpg").ids


def test_a_12_megapixel_jpeg_finds_its_small_copy(home, album):
    home.collection("album").add(album)
    (hits,) = home.collection("album").search(encoded(coffee((4243, 2829)), "JPEG"))
    assert names(hits)[0] == "カフェ <b>.png"


def test_describe_prints_the_three_descriptors(cli, album):
    (found,) = cli("--json", "describe", album / "chelsea.jpg").lines
    sizes = [len(found["edge_histogram"]), len(found["scalable_color"]), *map(len, found["color_layout"].values())]
    assert sizes == [80, 256, 64, 64, 64]
