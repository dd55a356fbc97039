"""A photo's record that is read, changed and written again keeps its picture."""

import numpy as np
import orjson
import pytest

from mediastorm.api import duplicates, uploads
from mediastorm.extract import extraction
from mediastorm.index import phases
from mediastorm.records.block import concat
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.stamps import Stamp, stamped
from support.copies import jpeg


@pytest.fixture
def album(tmp_path):
    (tmp_path / "album").mkdir()
    for name, picture in {"a": "coffee", "b": "coffee", "c": "rocket"}.items():
        (tmp_path / f"album/{name}.jpg").write_bytes(jpeg(picture))
    return tmp_path / "album"


@pytest.mark.parametrize("features", ["mpeg7", "sift"])
def test_every_way_of_writing_back_keeps_thumbnails_points_and_copies(home, album, tmp_path, features):
    photos, ids = home.create("photos", features=features), sorted(map(str, album.iterdir()))
    photos.add(album)
    thumbnails, first = photos.thumbnails(ids), photos.get(ids)
    assert all(thumbnails)

    def check(tags):
        assert photos.thumbnails(ids) == thumbnails
        assert [record.tags for record in photos.get(ids)] == [tags] * 3
        np.testing.assert_equal([record.points for record in photos.get(ids)], [record.points for record in first])
        assert duplicates.groups(photos) == [ids[:2]]

    photos.add([record.to_json() | {"tags": {"by": "python"}} for record in first])
    check({"by": "python"})
    for record in first:  # the body of an HTTP write, with no points
        body = {"id": record.id, "vectors": record.vectors.tolist(), "tags": {"by": "http"}}
        uploads.add_message(photos, orjson.dumps(body), wait=True)
    check({"by": "http"})
    for suffix in ("jsonl", "parquet", "csv"):
        photos.export(tmp_path / f"all.{suffix}")
        assert photos.add(tmp_path / f"all.{suffix}").indexed == 3
        check({"by": "http"})
    assert photos.add(album).skipped == 3


@pytest.mark.parametrize(
    ("writes", "kept"),
    [
        ("photo back", True),
        ("photo back back", True),
        ("photo delete back", False),
        ("photo other", False),
        ("photo other back", False),
    ],
)
def test_any_batching_and_any_replay_keep_the_same(home, writes, kept):
    writes = writes.split()
    for cut in range(len(writes)):
        photos = home.create(f"photos{cut}", features="mpeg7")
        opened = photos.handle.current()
        features = opened.extractor.extract(jpeg("coffee"), with_thumbnail=True)
        vector = features.vectors[0].astype(float)
        given = {
            "back": {"vector": vector.tolist()},
            "other": {"vector": (vector + 1).tolist()},
            "delete": {"delete": True},
        }
        made = {name: check_objects([{"id": "a"} | fields], photos.spec, str)[0] for name, fields in given.items()}
        made["photo"] = extraction.records_of([extraction.Extracted("a", None, 0, 7, features)], photos.spec)
        log = [stamped(made[name], Stamp(1, 0, 0, offset)) for offset, name in enumerate(writes)]

        def deliver(first, last, stored=opened.stored, log=log):
            if first < last:
                phases.write_block(stored, concat(log[first:last]), Stamp(1, 0, 0, np.arange(first, last)))

        deliver(0, cut)
        for start in (cut, *reversed(range(len(log)))):
            deliver(start, len(log))
            assert photos.thumbnails("a") == [features.thumbnail if kept else None]
