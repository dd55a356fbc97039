"""Files that are renamed, linked and removed: no record is lost, and no file is called a copy of itself."""

import contextlib
import os
import shutil
import socket
from pathlib import Path

import pytest

from mediastorm.api import duplicates, uploads
from mediastorm.duplicates.bench.edits import edited
from mediastorm.errors import UsageError
from mediastorm.extract import extraction
from mediastorm.index.storage import rows
from mediastorm.io.images import origins
from mediastorm.records.parsing.images import ImageMessage, frame_image_message, parse_image_message
from support.copies import blanks, jpeg, photo

SAME_FILE = {"score": 1, "kind": "file", "region": [0, 0, 1, 1], "copy_region": [0, 0, 1, 1]}


@pytest.fixture
def library(tmp_path):
    (tmp_path / "library/old").mkdir(parents=True)
    for name in ("coffee", "rocket"):
        (tmp_path / f"library/old/{name}.jpg").write_bytes(jpeg(name))
    (tmp_path / "library/cat.jpg").write_bytes(jpeg("chelsea"))
    return tmp_path / "library"


@pytest.fixture
def photos(home):
    return home.create("photos", features="mpeg7")


def tag(photos, *paths):
    records = photos.get(list(map(str, paths)))
    photos.add([record.to_json() | {"tags": {"was": Path(record.id).name}} for record in records])


def tags(photos, *paths):
    return [record and record.tags.get("was", "") for record in photos.get(list(map(str, paths)))]


def offered(photos, images=None):
    verdicts = photos.duplicates(images)
    return [(Path(one.id or "").name, Path(copy.id).name, copy.missing) for one in verdicts for copy in one.duplicates]


@pytest.mark.parametrize("options", [{}, {"ttl": 3600}, {"thumbnails": False}])
def test_adding_again_follows_moves_with_their_tags(home, library, options):
    photos = home.create("photos", features="mpeg7", **options)
    shutil.copy(library / "old/coffee.jpg", library / "old/twin.jpg")
    photos.add(library)
    tag(photos, *library.rglob("*.jpg"))
    (library / "old").rename(library / "new")
    (library / "new/coffee.jpg").rename(library / "new/zebra.jpg")
    report = photos.add(library)
    assert (report.moved, report.gone, photos.info()["count"]) == (3, [], 4)
    paths = [library / name for name in ("new/zebra.jpg", "new/twin.jpg", "cat.jpg", "old/twin.jpg")]
    assert tags(photos, *paths) == ["coffee.jpg", "twin.jpg", "cat.jpg", None]

    renamed = shutil.copytree(library, library.with_name("renamed"))  # as a move to another drive does it
    shutil.rmtree(library)
    assert (photos.add(renamed).moved, photos.info()["count"]) == (4, 4)
    assert tags(photos, renamed / "new/rocket.jpg") == ["rocket.jpg"]


def test_a_move_that_was_cut_short_is_finished_by_the_next_add(photos, library, monkeypatch):
    photos.add(library)
    (library / "old").rename(library / "new")
    monkeypatch.setattr(photos, "delete", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        photos.add(library)
    monkeypatch.undo()
    assert (photos.info()["count"], offered(photos), duplicates.groups(photos)) == (5, [], [])
    assert (photos.add(library).moved, photos.info()["count"]) == (2, 3)


def test_what_is_gone_is_reported_and_deleted_only_on_request(cli, library, tmp_path):
    shutil.copy(library / "cat.jpg", library / "copy.jpg")
    cli("add", "photos", library)
    (library / "copy.jpg").unlink()
    verdicts = cli("--json", "duplicates", "photos").lines
    assert [(one["id"], one["duplicates"], one["group"]) for one in verdicts if one["duplicates"]] == [
        (str(library / "cat.jpg"), [{"id": str(library / "copy.jpg"), "missing": True, **SAME_FILE}], None)
    ]
    again = cli("--json", "add", "photos", library)
    assert (again.lines[0]["gone"], "--prune" in again.err) == ([str(library / "copy.jpg")], True)
    (pruned,) = cli("--json", "add", "photos", library, "--prune").lines
    assert (pruned["pruned"], pruned["gone"], cli("--json", "info", "photos").lines[0]["count"]) == (1, [], 3)
    assert cli("add", "photos", library / "cat.jpg", "--prune").status == 2


@pytest.mark.parametrize("where", ["another machine", "an unmounted drive"])
def test_records_of_files_elsewhere_are_kept(photos, library, monkeypatch, where):
    statvfs = os.statvfs
    with monkeypatch.context() as patch:
        if where == "another machine":
            patch.setattr(socket, "gethostname", lambda: "another")
        else:
            patch.setattr(origins.os, "statvfs", lambda _: statvfs("/dev"))
        photos.add(library / "old")
    shutil.copy(library / "old/coffee.jpg", library / "local.jpg")
    for path in (library / "old").iterdir():
        path.unlink()
    report = photos.add(library, prune=True)
    assert (report.moved, report.pruned, report.gone, photos.info()["count"]) == (0, 0, [], 4)
    assert duplicates.groups(photos) == [[str(library / "local.jpg"), str(library / "old/coffee.jpg")]]


def test_a_record_without_an_origin_is_never_deleted_nor_offered_unmarked(photos, library, monkeypatch):
    with monkeypatch.context() as patch:  # as format 1 first wrote it
        patch.setattr(
            extraction, "_attachment", lambda one: rows.frame({"parts": ["thumbnail"]}, [one.features.thumbnail])
        )
        photos.add(library)
    tag(photos, library / "cat.jpg")
    (library / "cat.jpg").rename(library / "puss.jpg")
    report = photos.add(library, prune=True)
    assert (report.indexed, report.gone) == (1, [str(library / "cat.jpg")])
    assert tags(photos, library / "cat.jpg", library / "puss.jpg") == ["cat.jpg"] * 2
    assert (offered(photos), duplicates.groups(photos)) == ([("puss.jpg", "cat.jpg", True)], [])


def test_two_names_of_one_file_are_no_copies(photos, library, monkeypatch):
    (library / "a-link.jpg").symlink_to("cat.jpg")
    (library / "hard.jpg").hardlink_to(library / "cat.jpg")
    (library.parent / "door").symlink_to(library)
    monkeypatch.chdir(library)
    photos.add(".")
    assert offered(photos) == offered(photos, ["cat.jpg", "old/../hard.jpg", library.parent / "door"]) == []
    (library / "old").rename(library / "new")
    assert offered(photos, "new") == []

    shutil.copy2("cat.jpg", "real.jpg")
    photos.add("real.jpg")
    assert duplicates.groups(photos) == [[str(library / "cat.jpg"), str(library / "real.jpg")]]
    shutil.rmtree(library)  # as a job on another machine sees them
    assert [copy for id, copy, _ in offered(photos) if id == "cat.jpg"] == ["real.jpg"]


@pytest.mark.parametrize("features", ["mpeg7", "sift"])
def test_files_with_the_same_bytes_are_copies_however_plain(home, cli, tmp_path, features):
    (folder := tmp_path / "plain").mkdir()
    for name, content in (blanks() | {f"white-{number}": blanks()["white"] for number in range(30)}).items():
        (folder / f"{name}.png").write_bytes(content)
    photos = home.create("photos", features=features)
    photos.add(folder)
    assert duplicates.groups(photos) == [sorted(map(str, folder.glob("white*")))]
    assert offered(photos, blanks()["grain"]) == [("", "grain.png", False)]
    with contextlib.closing(uploads.Decoders()) as decoders:  # as the server asks
        assert uploads.verify_image(photos, decoders, blanks()["pixel"]).duplicates[0].id == str(folder / "pixel.png")
    (tmp_path / "new.png").write_bytes(blanks()["dot"])
    (verdict,) = cli("--json", "duplicates", "photos", tmp_path / "new.png").lines
    assert (verdict["status"], verdict["duplicates"]) == ("ok", [{"id": str(folder / "dot.png"), **SAME_FILE}])


def test_where_limits_the_copies(photos, cli, library):
    for name in ("a", "b"):
        shutil.copy(library / "cat.jpg", library / f"{name}.jpg")
    (library / "grey.jpg").write_bytes(edited(photo("chelsea"), "grey"))
    photos.add(library)
    tag(photos, library / "a.jpg", library / "b.jpg", library / "grey.jpg")
    for name in ("a.jpg", "grey.jpg"):
        (verdict,) = photos.duplicates(jpeg("chelsea"), where=f"was = '{name}'")
        assert [Path(copy.id).name for copy in verdict.duplicates] == [name]
    found = cli("--json", "duplicates", "photos", "--where", "was IN ('a.jpg', 'b.jpg')").lines
    assert [(Path(one["id"]).name, len(one["duplicates"])) for one in found] == [("a.jpg", 1), ("b.jpg", 1)]
    with pytest.raises(UsageError, match="was"):
        photos.duplicates(blanks()["white"], where="wsa = 'a.jpg'")


def test_the_message_that_add_sends_carries_the_tags_and_the_origin(library):
    origin = origins.origin_of(library / "cat.jpg", str(library / "cat.jpg"))
    message = ImageMessage("a\nb", b"{\n\xff", tags='{"x":"1\\n"}', origin=origin)
    assert parse_image_message(frame_image_message(message), b"key") == message
