import os
from pathlib import Path

from mediastorm.io.images.folders import PhotoFile, Skipped, photo_id, walk_photos
from mediastorm.io.images.formats import read_image_file
from mediastorm.records.answers import Refusal
from support.pictures import encoded, noise

IMAGE = encoded(noise(8, 8))


def make(folder, *names, content=IMAGE):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def walked(folder, kind):
    names = [found.id if kind is PhotoFile else found.source for found in walk_photos(folder) if type(found) is kind]
    return [name.removeprefix(f"{folder}/") for name in names]


def test_clutter_is_skipped_and_what_may_be_a_photo_is_not(tmp_path):
    make(tmp_path, "b/no-suffix", "a.JPG", "misnamed.txt", "._a.JPG", ".git/x.png", "@eaDir/a.jpg")
    make(tmp_path, "a.JPG.xmp", "a.AAE", "Thumbs.db", "broken.jpg", "clip.mov", content=b"text")
    os.mkfifo(tmp_path / "pipe.txt")
    assert walked(tmp_path, PhotoFile) == ["a.JPG", "b/no-suffix", "broken.jpg", "clip.mov", "misnamed.txt"]
    assert walked(tmp_path, Skipped) == ["._a.JPG", ".git", "@eaDir", "Thumbs.db", "a.AAE", "a.JPG.xmp", "pipe.txt"]


def test_what_is_named_is_taken_though_hidden(tmp_path):
    make(tmp_path, ".album/a.png", ".b.png")
    assert walked(tmp_path / ".album", PhotoFile) == ["a.png"]
    assert [found.size for found in walk_photos(tmp_path / ".b.png")] == [len(IMAGE)]


def test_links_are_followed_but_not_round_or_upwards(tmp_path):
    make(tmp_path, "album/sub/a.png", "elsewhere/b.png", "private.png")
    album = tmp_path / "album"
    links = {"again": "sub", "sub/loop": "..", "up": "..", "self": "self", "lost": "gone", "more": "../elsewhere"}
    for name, target in links.items():
        (album / name).symlink_to(target)
    assert walked(album, PhotoFile) == ["sub/a.png", f"{tmp_path}/elsewhere/b.png"]
    assert not walked(album, Refusal)


def test_names_in_any_script_or_none_have_distinct_ids_that_can_be_stored(tmp_path):
    make(
        tmp_path, "写真/صورة 1.png", "caf\u00e9", "cafe\u0301", os.fsdecode(b"caf\xe9"), os.fsdecode(b"caf\xe8"), "a\nb"
    )
    photos = list(walk_photos(tmp_path))
    assert len({photo.id.encode() for photo in photos}) == 6
    assert f"{tmp_path}/caf\\xe9" in {photo.id for photo in photos}
    assert all(read_image_file(photo.path) == IMAGE for photo in photos)


def test_an_id_does_not_depend_on_how_the_path_was_typed(tmp_path, monkeypatch):
    make(tmp_path, "album/a.png")
    (tmp_path / "link").symlink_to("album")
    monkeypatch.chdir(tmp_path)
    ids = {found.id for typed in ("album", "./link/", "album/../album/a.png") for found in walk_photos(Path(typed))}
    assert ids == {photo_id(Path("link/a.png"))} == {f"{tmp_path}/album/a.png"}


def test_a_missing_path_and_too_long_an_id_are_refused(tmp_path):
    make(tmp_path, "/".join(["x" * 200] * 3))
    (long,), (missing,) = walk_photos(tmp_path), walk_photos(tmp_path / "gone")
    assert "limit is 512" in long.reason
    assert "No such file" in missing.reason
