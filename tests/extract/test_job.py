"""The extract job on the real stack."""

import base64

import pytest
import skimage.data

from mediastorm.duplicates.uploads import Upload, UploadVerifier
from mediastorm.index.storage.catalog import Catalog
from mediastorm.io.stores import open_store
from support.copies import blanks
from support.pictures import coffee, encoded, noise
from support.stack import allowed_folder
from support.topics import ask, await_receipt, produce

pytestmark = pytest.mark.stack

CAT, CUP = encoded(skimage.data.chelsea(), "JPEG"), encoded(coffee(), "JPEG")


def text(image):
    return base64.b64encode(image).decode()


@pytest.fixture
def photos(fleet):
    return fleet["extract"].collection


def test_the_images_topic_takes_bytes_base64_and_allowed_paths(fleet, photos, tmp_path):
    allowed = allowed_folder(fleet.settings)
    kafka, topic = fleet.settings.kafka, f"mediastorm.{photos.name}.images"
    for folder in (allowed, tmp_path):
        (folder / "cup.jpg").write_bytes(CUP)
    (allowed / "link.jpg").unlink(missing_ok=True)
    (allowed / "link.jpg").symlink_to(tmp_path / "cup.jpg")
    count = photos.info()["count"]
    produce(kafka, topic, CAT, key=b"cat")
    produce(kafka, topic, CAT[:3000], key=b"cut")
    last = produce(
        kafka,
        topic,
        CAT,  # with no key, and so no id
        {"id": "cup", "image": text(CUP), "tags": {"hot": True}},
        {"id": "by path", "path": str(allowed / "cup.jpg")},
        {"id": "outside", "path": str(tmp_path / "cup.jpg")},
        {"id": "linked", "path": str(allowed / "link.jpg")},
        {"id": "url", "path": "file:///cup.jpg"},
    )
    await_receipt(kafka, topic, last)
    refused = {"cut", None, "outside", "linked", "url"}
    fleet.until("extract", lambda: refused <= {one["id"] for one in fleet["extract"].refusals()}, "the refusals")
    assert photos.info()["count"] == count + 3
    assert photos.thumbnails("cat")[0].startswith(b"\xff\xd8")

    answers = ask(
        kafka,
        photos.name,
        {"query_id": "cup", "image": text(encoded(coffee((150, 100)))), "where": "hot = true"},
        {"query_id": "cut", "image": text(CAT[:3000])},
    )
    assert [hit["id"] for hit in answers["cup"]["hits"]] == ["cup"]
    assert "refused" in answers["cut"]["error"]


@pytest.mark.long
def test_a_deleted_photo_stays_deleted_when_extract_replays(fleet, photos):
    kafka, topic = fleet.settings.kafka, f"mediastorm.{photos.name}.images"
    await_receipt(kafka, topic, produce(kafka, topic, CAT, key=b"gone"))
    photos.delete("gone")
    fleet.home.stop("extract", photos.name, force=True)
    stored, count = Catalog(open_store(fleet.settings)).open(photos.name), photos.info()["count"]
    stored.commit(lambda manifest: manifest.watermarks.pop(f"{manifest.topic_epoch}:-1"))
    fleet.home.submit("extract", photos.name, 1)
    # This receipt cannot come until every earlier image has been through again.
    await_receipt(kafka, topic, produce(kafka, topic, CUP, key=b"later"))
    assert photos.get("gone") == [None]
    assert photos.info()["count"] == count + 1


def test_add_carries_a_photo_of_30_mb_and_counts_what_the_job_refused(photos, tmp_path):
    (tmp_path / "large.bmp").write_bytes(encoded(noise(3300, 3300), "BMP"))
    (tmp_path / "empty.jpg").write_bytes(CUP[:500])
    assert (tmp_path / "large.bmp").stat().st_size > 30 * 2**20
    report = photos.add(tmp_path)
    assert (report.read, report.indexed, report.refused) == (2, 1, 1)
    assert photos.search(tmp_path / "large.bmp", k=1)[0][0][:2] == (str(tmp_path / "large.bmp"), 0)


def test_a_write_back_a_move_links_and_equal_files_on_the_cluster(fleet, photos, tmp_path):
    kafka, topic, old = fleet.settings.kafka, f"mediastorm.{photos.name}.records", tmp_path / "old"
    old.mkdir()
    for name in ("a.png", "b.png"):
        (old / name).write_bytes(blanks()["slope"])
    (old / "link.png").hardlink_to(old / "a.png")
    photos.add(tmp_path)
    (record,), thumbnails = photos.get(str(old / "a.png")), photos.thumbnails(str(old / "a.png"))
    written = {"id": record.id, "vector": record.vector.tolist(), "tags": {"seen": True}}
    await_receipt(kafka, topic, produce(kafka, topic, written))
    assert (photos.get(record.id)[0].tags, photos.thumbnails(record.id)) == ({"seen": True}, thumbnails)

    a, b, link = (str(tmp_path / "new" / name) for name in ("a.png", "b.png", "link.png"))
    old.rename(tmp_path / "new")
    report = photos.add(tmp_path)
    assert (report.indexed, report.moved, photos.get(record.id)) == (3, 3, [None])
    assert [one.tags for one in photos.get([a, b, link])] == [{"seen": True}, {}, {}]
    verifier = UploadVerifier(photos.handle.current().searcher)  # what the pivots job calls
    verdicts = {id: news.verdict for id, news in verifier.news([Upload(a, [0]), Upload(b, [0])]) if news.verdict}
    assert {id: [copy.id for copy in one.duplicates] for id, one in verdicts.items()} == {a: [b], b: [a, link]}
