"""`mediastorm.open(URL)` against a real server, and its install of its own."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mediastorm
from support.server import READ_TOKEN, TOKEN, photo, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served"), MEDIASTORM_TOKEN=TOKEN, MEDIASTORM_READ_TOKEN=READ_TOKEN) as api:
        yield api


@pytest.fixture
def remote(server):
    with mediastorm.open(server.url, token=TOKEN) as opened:
        yield opened


def with_vectors(home):
    rows, vectors = home.collection("vectors"), np.random.default_rng(0).random((1200, 4), np.float32)
    frame = pd.DataFrame({"id": ["f"], "embedding": [vectors[0] * 2], "at": [pd.Timestamp("2024-01-02")]})
    reports = [
        rows.add(vectors, np.arange(1200), tags=[{"owner": n % 5} for n in range(1200)]),
        rows.add(frame),
        rows.add(pd.DataFrame({"vector": [vectors[0] * 3]}, ["by its index"])),
        rows.add([{"id": "bad", "vector": [1]}]),
        rows.update([1, "nobody"], {"state": "blocked", "owner": None}),
        rows.delete(where="owner = 2"),
        rows.delete(np.array([3, 4])),
    ]
    searches = [
        rows.search(vectors[:3], where="owner = 0"),
        rows.search(vectors[1], radius=0.2),
        rows.search(vectors[1], 2, radius=1),
    ]
    return (
        [dataclasses.replace(one, refusals=[refusal.reason for refusal in one.refusals]) for one in reports],
        [(list(found), found.ids.shape, None if found.more is None else found.more.tolist()) for found in searches],
        [one and (one.id, one.vector.tolist(), one.vector.dtype, one.tags) for one in rows.get([1, 3, "f"])],
        (rows.count(), rows.count_by("owner"), dict(rows.records()), rows.spec, len(list(rows.refused()))),
    )


def with_photos(home, folder):
    photos = home.collection("photos")
    reports = [photos.add(folder), photos.add({"id": "c", "image": photo("coffee"), "owner": 1})]
    found = [list(photos.search(query)) for query in (photo("coffee", 300), folder / "a.jpg")]
    photos.add({"id": "d", "image": photo("coffee", 300)})
    listed, blocked = photos.set_blocklist(where="owner = 1"), photos.duplicates(photo("coffee", 200))
    photos.not_a_copy("c", "d")
    (marked,) = photos.duplicates("d")
    assert (listed, [copy.id for copy in blocked[0].blocked], marked.blocked, marked.duplicates) == (1, ["c"], [], [])
    return reports, found, photos.thumbnails(["c", "nobody"]), blocked


def test_it_answers_as_a_local_home_does(remote, home, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    (folder / "a.jpg").write_bytes(photo("astronaut"))
    assert with_vectors(remote) == with_vectors(home)
    assert with_photos(remote, folder) == with_photos(home, folder)
    remote.drop("photos")
    assert "photos" not in remote.list()


def test_errors_keep_their_kind(remote, server):
    rows = remote.create("errors", 2, metric="cosine")
    for error, said, call in (
        (mediastorm.NoSuchCollectionError, "did you mean errors", lambda: remote.collection("erors").get("a")),
        (mediastorm.UsageError, "the filter ends", lambda: rows.count("a =")),
        (mediastorm.UsageError, "wher", lambda: rows.search([1, 2], wher="a = 1")),
        (mediastorm.UsageError, "s3_prefixes", lambda: rows.add("s3://bucket/a.parquet")),
        (mediastorm.UsageError, "cannot name", lambda: remote.collection("../a")),
        (mediastorm.UsageError, "a user or a password", lambda: mediastorm.open("HTTPS://me:secret@localhost")),
        (mediastorm.UsageError, "needs a token", lambda: mediastorm.open(server.url).list()),
        (mediastorm.UsageError, "read-only", lambda: mediastorm.open(server.url, token=READ_TOKEN).drop("errors")),
    ):
        with pytest.raises(error, match=said):
            call()


def test_the_client_installs_alone_in_under_100_mb(server, tmp_path):
    uv, root = Path(sys.executable).with_name("uv"), Path(__file__).parents[2]
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, tmp_path], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "--reinstall", "--python", tmp_path / "bin/python", root / "client"], check=True
    )
    assert sum(file.stat().st_size for file in (tmp_path / "lib").rglob("*") if file.is_file()) < 100e6
    program = f"""
import mediastorm
rows = mediastorm.open({server.url!r}, token={TOKEN!r}).collection("light")
rows.add([[1, 2], [3, 4]], ["a", "b"])
print(rows.search([3, 3], k=1)[0][0].id)
mediastorm.open("a-folder")
"""
    ran = subprocess.run([tmp_path / "bin/python", "-I", "-c", program], capture_output=True, text=True, check=False)
    assert (ran.stdout, "this is mediastorm-client" in ran.stderr) == ("b\n", True), ran.stderr
