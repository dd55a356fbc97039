"""Photos, tables and backups in a real S3 server."""

import io
import json
import threading

import numpy as np
import pandas as pd
import pytest

import mediastorm
from mediastorm import InputError, ServiceError, UsageError
from mediastorm.index import phases
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.io import objects
from mediastorm.records.messages import Message, Messages
from mediastorm.records.parsing.events import object_events
from support.server import photo

pytestmark = pytest.mark.slow


def parquet(*ids):
    pd.DataFrame({"id": ids, "vector": [[1.0, at] for at in range(len(ids))]}).to_parquet(content := io.BytesIO())
    return content.getvalue()


def event(name, bucket, key):
    return {"Records": [{"eventName": name, "s3": {"bucket": {"name": bucket}, "object": {"key": key}}}]}


def test_the_photos_under_a_prefix_are_added_once(s3_home, bucket, cli):
    urls = [bucket.put(f"in/photos/{key}", photo(name)) for key, name in (("a b+ü", "coffee"), ("x/b.jpg", "rocket"))]
    for key in ("in/photos/notes.txt", "in/photos/.DS_Store", "in/photos/x/", "in/photos2/c.jpg"):
        bucket.put(key, b"")
    report = (photos := s3_home.collection("c")).add(f"{bucket.url}/in/photos")
    assert (report.indexed, report.refused, report.skipped) == (2, 0, 2)
    assert photos.search(photo("coffee", 300), k=1).ids[0, 0] == urls[0]
    photos.update(urls[0], {"state": "blocked"})
    bucket.put("in/photos/x/b.jpg", photo("astronaut"))
    assert cli("--json", "add", "c", f"{bucket.url}/in/photos/").lines[0]["indexed"] == 1
    assert dict(photos.records()) == {urls[0]: {"state": "blocked"}, urls[1]: {}}
    assert s3_home.reindex("c", "d", features="sift")["count"] == 2


def test_a_missing_or_forbidden_object_is_refused_alone(s3_home, bucket):
    for key in ("in/a.jpg", "in-private/a.jpg", "private/a.jpg"):
        bucket.put(key, photo("coffee"))
    keys = ["a.jpg", "gone.jpg", f"{bucket.url}/in-private/a.jpg", f"{bucket.url}/private/a.jpg", "../private/a.jpg"]
    manifest = bucket.put("in/list.csv", pd.DataFrame({"id": range(5), "path": keys}).to_csv(index=False))
    report = s3_home.collection("c").add(manifest)
    assert (report.indexed, [one.id for one in report.refusals]) == (1, ["1", "2", "3", "4"])
    assert ["s3_prefixes" in one.reason for one in report.refusals] == [False, True, True, True]
    for url in (bucket.url, f"{bucket.url}/in-private", f"{bucket.url}/in/../private/"):
        with pytest.raises(UsageError, match="add it to s3_prefixes"):
            s3_home.collection("c").add(url)
    with pytest.raises(InputError, match="no object at or under"):
        s3_home.collection("c").add(f"{bucket.url}/in/nothing")


def test_partitioned_tables_keep_their_columns(s3_home, bucket):
    for year in range(2020, 2025):
        bucket.put(f"in/set/year={year}/part-0.parquet", parquet(f"{year}a", f"{year}b"))
    for key in ("in/set/_SUCCESS", "in/set/_temporary/0/part-1.parquet"):
        bucket.put(key, b"x")
    report = (rows := s3_home.collection("c")).add(f"{bucket.url}/in/set")
    assert (report.indexed, report.skipped, rows.count("year >= 2023")) == (10, 2, 4)
    with pytest.raises(InputError, match=f"{bucket.url}/in/cut.parquet is cut short"):
        rows.add(bucket.put("in/cut.parquet", parquet("a")[:-9]))


def test_a_message_may_name_a_table(s3_home, bucket):
    stored = (rows := s3_home.create("c", 2)).handle.current().stored
    bucket.put("in/b c.parquet", parquet("b", "c", "d"))
    values = [
        {"path": bucket.put("in/a.parquet", parquet("a", "b"))},
        event("s3:ObjectCreated:Put", bucket.name, "in%2Fb+c.parquet"),
        {"path": f"{bucket.url}/in/gone.parquet"},
        {"path": bucket.put("private/e.parquet", parquet("e"))},
        {"Event": "s3:TestEvent"},
        {"id": "d", "delete": True},
    ]
    batch = Messages.of([Message(json.dumps(value).encode(), 0, at, 1000) for at, value in enumerate(values)])
    phases.write_messages(stored, "t", StampedMessages.as_they_are(batch, 0), rows.handle.objects)
    assert (sorted(dict(rows.records())), rows.get("b")[0].vector.tolist()) == (["a", "b", "c"], [1, 0])
    assert [one.source for one in rows.refused()] == ["t partition 0 offset 2", "t partition 0 offset 3"]
    assert stored.manifest().through(0) == {0: 5}


def test_events_are_read_in_every_wrapping():
    created = event("ObjectCreated:Put", "b", "a+%2B.jpg")
    bridged = {"source": "aws.s3", "detail-type": "Object Deleted", "detail": created["Records"][0]["s3"]}
    assert object_events({"Type": "Notification", "Message": json.dumps(created)}) == [("s3://b/a +.jpg", False)]
    assert object_events(bridged) == [("s3://b/a +.jpg", True)]
    assert object_events(event("s3:ObjectCreated:PutTagging", "b", "a")) == []
    assert object_events({"id": "a", "Records": []}) is None
    with pytest.raises(InputError, match="lacks a bucket"):
        object_events({"Records": [{}]})


def test_backups_and_exports_go_there_and_back(s3_home, bucket, cli):
    s3_home.collection("c").add(np.eye(3))
    for command, key in (("backup", "in/c.backup"), ("export", "in/c.parquet")):
        assert cli(command, "c", f"{bucket.url}/{key}").status == 0
    assert cli("backup", "c", f"{bucket.url}/private/c.backup").status == 2
    assert bucket.listed() == ["in/c.backup", "in/c.parquet"]
    assert s3_home.restore("d", f"{bucket.url}/in/c.backup").count() == 3
    assert s3_home.collection("e").add(f"{bucket.url}/in/c.parquet").indexed == 3


def test_an_outage_is_waited_out_and_refuses_nothing(s3_home, bucket, monkeypatch):
    rows = [{"id": n, "path": bucket.put(f"in/{n}", photo("coffee"))} for n in range(3)]
    photos = s3_home.create("c", features="mpeg7")
    bucket.server.stop()
    restart = threading.Timer(1, bucket.server.start)
    try:
        monkeypatch.setattr(objects, "PATIENCE_SECONDS", 0)
        with pytest.raises(ServiceError, match="check that it is up"):
            photos.add(rows)
        monkeypatch.setattr(objects, "PATIENCE_SECONDS", 120)
    finally:
        restart.start()
    assert (photos.add(rows).indexed, list(photos.refused())) == (3, [])
    restart.join()


def test_wrong_credentials_fail_the_write_and_stay_secret(s3_home, bucket):
    url = bucket.put("in/a", photo("coffee"))
    with mediastorm.open(s3_home.settings.save(s3_secret="a-wrong-secret").home) as home:
        with pytest.raises(ServiceError, match="check the s3_ keys") as raised:
            home.collection("c").add({"id": "a", "path": url})
        assert "a-wrong-secret" not in f"{raised.value} {home.settings}"
        assert list(home.collection("c").refused()) == []


def test_arrays_take_their_ids_from_the_tables_beside_them(s3_home, bucket):
    for number in (0, 1):
        np.save(array := io.BytesIO(), np.float32([[number, 1], [number, 2]]))
        pd.DataFrame({"id": [f"a{number}", f"b{number}"], "shelf": number}).to_parquet(table := io.BytesIO())
        bucket.put(f"in/set/img_emb/img_emb_{number}.npy", array.getvalue())
        bucket.put(f"in/set/metadata/metadata_{number}.parquet", table.getvalue())
    collection = s3_home.collection("c")
    assert collection.add(f"{bucket.url}/in/set").indexed == 4
    (record,) = collection.get("b1")
    assert (record.vectors.tolist(), record.tags) == ([[1, 2]], {"shelf": 1})
