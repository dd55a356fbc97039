"""Photos with the user's own ids and tags, and reindexing them from their originals."""

import base64
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mediastorm import InputError, MediastormError, UsageError
from mediastorm.index.storage.sizes import PARTS
from support.server import photo

NAMES = ("astronaut", "coffee", "rocket")
TAGS = {name: {"owner": at} for at, name in enumerate(NAMES)}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "set" / "images").mkdir(parents=True)
    for name in NAMES:
        (tmp_path / "set" / "images" / f"{name}.jpg").write_bytes(photo(name))
    return tmp_path / "set"


def listing(column, value):
    return [{"id": name, column: value(name), **tags} for name, tags in TAGS.items()]


def test_bytes_paths_and_manifests_give_the_same_records(home, folder):
    relative = pd.DataFrame(listing("file_name", "images/{}.jpg".format))
    relative.to_csv(folder / "metadata.csv", index=False)
    relative.rename(columns={"file_name": "file", "id": "key"}).to_parquet(folder / "other.parquet")
    lines = listing("image", lambda name: base64.b64encode(photo(name)).decode())
    (folder / "lines.jsonl").write_text("\n".join(map(json.dumps, lines)))
    # As Hugging Face's datasets write an Image column.
    embedded = listing("image", lambda name: {"bytes": photo(name), "path": None})
    pq.write_table(pa.Table.from_pylist(embedded), folder / "train.parquet")
    inputs = [
        listing("image", photo),
        listing("path", lambda name: folder / "images" / f"{name}.jpg"),
        pl.DataFrame(listing("image", photo)),
        *(folder / name for name in ("metadata.csv", "lines.jsonl", "train.parquet", "other.parquet")),
    ]
    for at, data in enumerate(inputs):
        options = {"rename": {"file": "path"}, "id_column": "key"} if at == 6 else {}
        report = (photos := home.collection(f"c{at % 5}")).add(data, **options)
        assert (report.indexed, report.refusals, report.created) == (3, [], at < 5)
        assert dict(photos.records()) == TAGS
        assert photos.search(photo("coffee", 300), k=1).ids[0, 0] == "coffee"


def test_rows_without_ids_never_replace_each_other(home, tmp_path):
    rows = [{"image": {"bytes": photo(name), "path": "0.jpg"}, "label": 1} for name in NAMES]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "train.parquet")
    for _ in range(2):
        home.collection("c").add(tmp_path / "train.parquet")
        home.collection("c").add(rows)
    assert home.collection("c").count_by("path") == [("0.jpg", 6)]


def test_a_bad_row_is_refused_alone(home, folder):
    (folder / "list.csv").write_text(
        "id,path\na,images/coffee.jpg\nb,images/gone.jpg\nc,https://example.com/a.jpg\n,x\n"
    )
    report = home.collection("c").add(folder / "list.csv")
    reasons = {one.id: one.reason for one in report.refusals}
    assert (report.read, report.indexed) == (4, 1)
    assert ("No such file" in reasons["b"], "only files and s3://" in reasons["c"], None in reasons) == (True,) * 3


def test_npy_files_take_their_ids_and_tags_from_tables_beside_them(home, tmp_path):
    for part in ("img_emb", "text_emb", "metadata"):
        (tmp_path / "out" / part).mkdir(parents=True)
    for shard in range(2):
        np.save(tmp_path / f"out/img_emb/img_emb_{shard}.npy", np.eye(2, dtype="float16") + shard)
        pq.write_table(
            pa.table({"key": [f"{shard}a", f"{shard}b"], "n": [1, 2]}), tmp_path / f"out/metadata/m_{shard}.parquet"
        )
    rows = home.collection("c")
    assert rows.add(tmp_path / "out", id_column="key").indexed == 4
    assert (rows.get("1b")[0].vector.tolist(), rows.get("1b")[0].tags) == ([1, 2], {"n": 2})
    np.save(tmp_path / "out/img_emb/img_emb_1.npy", np.ones((3, 2)))
    with pytest.raises(InputError, match=r"has 3 vectors, but .*m_1.parquet has 2 rows"):
        rows.add(tmp_path / "out")
    np.save(tmp_path / "out/text_emb/text_emb_0.npy", np.eye(2))
    with pytest.raises(InputError, match="not clear whether it describes"):
        rows.add(tmp_path / "out")


def test_info_says_what_the_bytes_are_spent_on(home):
    (photos := home.collection("c")).add(listing("image", photo))
    info = photos.info()
    assert sum(info[part] for part in PARTS) == info["stored_bytes"]
    (plain := home.create("plain", features="mpeg7", keypoints=False)).add(listing("image", photo))
    thumbnails = plain.info()["thumbnail_bytes"]
    assert thumbnails == pytest.approx(sum(map(len, photos.thumbnails(NAMES))), rel=0.05)
    assert 3 * 5000 < info["thumbnail_bytes"] - thumbnails < 3 * 15_000
    assert (info["dead_bytes"] < 5, info["live_bytes"] > 3 * 176 * 2, info["index_bytes"] > 0) == (True,) * 3
    photos.add([*listing("image", photo), *({"id": n, "image": photo("rocket")} for n in range(20))])
    photos.delete(NAMES[0])
    assert photos.info()["dead_bytes"] > 1000
    photos.purge()
    assert photos.info()["dead_bytes"] < photos.info()["stored_bytes"] / 20


def test_reindex_fills_a_new_collection_follows_writes_and_moves_the_alias(home, folder):
    (old := home.collection("v1")).add(listing("path", lambda name: folder / "images" / f"{name}.jpg"))
    old.add(folder / "images" / "rocket.jpg")
    home.alias("photos", "v1")
    writes = [lambda: old.update("coffee", {"state": "blocked"}), lambda: old.delete("rocket")]
    done = home.reindex("photos", "v2", features="sift", progress=lambda *_: writes and writes.pop()())
    assert (done["count"], done["aliases"], done["missing"], writes) == (3, ["photos"], [], [])
    new = home.collection("photos")
    assert (new.name, new.spec.dim, dict(new.records())) == ("v2", 128, dict(old.records()))
    assert new.search(photo("coffee", 300), k=1)[0][0].tags == {"owner": 1, "state": "blocked"}
    new.add({"id": "coffee", "image": photo("coffee")})
    assert new.get("coffee")[0].tags == {}


def test_reindex_moves_no_alias_while_originals_are_missing(home, folder, cli):
    (old := home.collection("v1")).add(listing("path", lambda name: folder / "images" / f"{name}.jpg"))
    old.add({"id": "uploaded", "image": photo("coffee")})
    home.alias("photos", "v1")
    (folder / "images" / "rocket.jpg").write_bytes(photo("coffee"))
    with pytest.raises(MediastormError, match="2 records could not be reindexed"):
        home.reindex("photos", "v2", features="mpeg7")
    assert (home.aliases(), home.collection("v2").count()) == ({"photos": "v1"}, 2)
    (folder / "images" / "rocket.jpg").write_bytes(photo("rocket"))
    (folder / "images" / "coffee.jpg").unlink()  # it is not needed again
    ran = cli("reindex", "photos", "v2", "--features", "mpeg7", "--allow-missing")
    assert ("left out uploaded: it was sent as bytes" in ran.err, "3 records; photos now" in ran.out) == (True, True)
    home.collection("vectors").add(np.eye(2))
    with pytest.raises(UsageError, match="no originals"):
        home.reindex("vectors", "v3", features="sift")
