"""What commit 8a1c33c stored opens whole.

format-1.zip has a home and two backups that its code wrote. `vectors` is versioned and has a codebook, pivots, a
refusal, and the records of `expected`. `photos` had three, of which one was deleted.
"""

import hashlib
import zipfile
from pathlib import Path

import pytest

import mediastorm
from mediastorm.api import pivots
from mediastorm.index.storage import paging_policy, rows
from support.model import Model

THUMBNAILS = {"coffee": "12eaa1b6b71544d9", "chelsea": "2fe5305f14c34ed2", "astronaut": None}


def expected():
    model = Model()
    for n in range(2500):
        tags = {"n": n % 7, "site": "pier"}
        model.apply([{"id": str(n), "vector": [n % 251, n % 241, n % 13, n // 251], "version": 1, "tags": tags}])
    model.apply({"id": str(n), "vector": [n % 251, 0, 200, 200], "version": 2} for n in range(0, 2500, 50))
    model.apply({"id": str(n), "delete": True, "version": 5} for n in range(1, 2500, 50))
    return model


@pytest.fixture(params=["store", "backup", "large store"])
def old(request, tmp_path, monkeypatch):
    if request.param == "large store":
        monkeypatch.setattr(paging_policy, "LARGE_ROWS", 2000)
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        archive.extractall(tmp_path)
    with mediastorm.open(tmp_path / ("new" if request.param == "backup" else "home")) as home:
        if request.param != "backup":
            assert home.aliases() == {"current": "vectors"}
        else:
            for name in ("vectors", "photos"):
                home.restore(name, tmp_path / f"{name}.backup")
        yield home


def test_vectors_are_whole_and_take_writes_and_a_purge(old):
    collection, model = old.collection("vectors"), expected()
    model.check(collection, [9, 9, 9, 9])
    assert collection.info()["cells"] == 100
    assert pivots.describe(collection)["filled"] == 1
    assert [(refusal.id, "1 value" in refusal.reason) for refusal in collection.refused()] == [("short", True)]
    model.apply(writes := [{"id": str(n), "vector": [7, 7, 7, n], "version": 3} for n in range(3)])
    collection.add(writes)
    stored = collection.handle.current().stored
    assert bool(stored.manifest().paged) == (paging_policy.LARGE_ROWS == 2000)
    assert stored.store.get([rows.manifest_key(stored.uid)])[0][0] == 2  # which the older release refuses
    model.check(collection, [7, 7, 7, 7])
    collection.purge()
    model.check(collection, [7, 7, 7, 7])


def test_photos_keep_their_thumbnails_and_are_found(old, tmp_path):
    collection, ids = old.collection("photos"), [f"/tmp/format-1/photos/{name}.jpg" for name in THUMBNAILS]
    for _ in range(2):
        digests = [found and hashlib.sha256(found).hexdigest()[:16] for found in collection.thumbnails(ids)]
        assert digests == list(THUMBNAILS.values())
        assert [hit.id for hit in collection.search((tmp_path / "photos/coffee.jpg").read_bytes())[0]] == ids[:2]
        collection.purge()
