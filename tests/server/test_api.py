"""The HTTP API on the embedded store."""

import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pyarrow as pa
import pytest
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import mediastorm
from mediastorm.limits import MAX_RADIUS_HITS
from mediastorm.records.arrays import table_bytes
from mediastorm.settings import Settings
from mediastorm.shed.model_file import model_path, write_model
from support.homes import fresh_name
from support.pictures import encoded
from support.server import photo, reason
from support.shedding import walks
from support.waiting import until

pytestmark = pytest.mark.slow

ODD_IDS = ["007", "a/../b?c=d&e#f", "..", " ", "100%", "<b>é\n猫</b>", "+ -"]


def test_a_collection_is_created_listed_described_and_dropped(api):
    name = api.create(dim=3, metric="cosine", ttl=3600)
    assert "exists" in reason(api.post("/v1/collections", json={"name": name, "dim": 3}), 409)
    assert name in [one["name"] for one in api.get("/v1/collections").json()["collections"]]
    assert api.get(name).json().items() >= {"count": 0, "dim": 3, "metric": "cosine", "ttl": 3600}.items()
    assert api.found(name, vector=[1, 2, 3]) == []
    assert api.delete(name).status_code == 204
    for reply in (api.get(name), api.delete(name), api.post(f"{name}/records", json={"id": "a", "vector": [1]})):
        assert name in reason(reply, 404)


def test_records_are_searchable_on_return_and_ids_come_back_as_the_same_strings(api):
    name, ids = api.create(dim=2), [*ODD_IDS, 2**70 + 1]
    records = [{"id": id, "vector": [row, 0], "tags": {"row": row}} for row, id in enumerate(ids)]
    assert api.post(f"{name}/records", json=records).json()["indexed"] == len(ids)
    assert api.found(name, vector=[0, 0]) == [*ODD_IDS, str(2**70 + 1)]
    for record in records[:-1]:
        assert api.get(f"{name}/record", params={"id": record["id"]}).json() == record
    assert api.found(name, id="007", k=2) == ODD_IDS[:2]
    assert api.found(name, vector=[0, 0], where="row >= 2", radius=3, exact=True) == ODD_IDS[2:4]
    assert api.post(f"{name}/delete", json={"ids": [*ODD_IDS, "never there"]}).status_code == 200
    assert api.found(name, vector=[0, 0]) == [str(2**70 + 1)]
    assert "007" in reason(api.post(f"{name}/search", json={"id": "007"}), 404)


def test_a_body_may_be_any_message_of_the_topic_under_any_content_type(api):
    name = api.create(dim=2)
    arrow = table_bytes(pa.record_batch({"id": ["arrow"], "vector": [[0.0, 0.0]]})).to_pybytes()
    lines = '\ufeff{"id": "one", "vector": [1, 0]}\r\n\r\n{"id": "many", "vectors": [[2, 0], [0.25, 0]]}\r\n'.encode()
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}
    for body in (arrow, lines):
        assert api.post(f"{name}/records", data=body, headers=as_curl_sends).json()["refused"] == 0
    hits = api.post(f"{name}/search", data='\ufeff{"id": "many"}'.encode(), headers=as_curl_sends).json()["hits"]
    assert [(hit["id"], hit["distance"]) for hit in hits] == [("many", 0), ("arrow", 0.25), ("one", 0.75)]


def test_a_bad_record_is_refused_alone_and_listed(api):
    name = api.create(dim=2)
    report = api.post(f"{name}/records", json=[{"id": "good", "vector": [1, 2]}, {"id": "short", "vector": [1]}]).json()
    assert [report[count] for count in ("read", "indexed", "refused", "pending")] == [2, 1, 1, 0]
    assert "not valid JSON" in reason(api.post(f"{name}/records", data=b"{oops"), 422)
    last, first = api.get(f"{name}/refusals").json()["refusals"]
    assert time.time() - 60 < first.pop("time") < last["time"]
    assert [first] == report["refusals"]
    assert (first["id"], first["source"]) == ("short", "HTTP request row 1")
    assert "not valid JSON" in last["reason"]


def test_refusals_are_counted_and_paged_newest_first_while_more_arrive(api):
    name, listed, after = api.create(dim=2), [], None
    for start in (0, 50, 100):
        bad = [{"id": str(start + row), "vector": [1]} for row in range(50)]
        api.post(f"{name}/records", json=bad + [{"id": f"good {row}", "vector": [1, 2]} for row in range(start // 3)])
    (counts,) = (one for one in api.get("/v1/status").json()["collections"] if one["name"] == name)
    assert (counts["read"], counts["indexed"], counts["refused"]) == (199, 49, 150)
    while after or not listed:
        page = api.get(f"{name}/refusals", params={"limit": 40, "after": after}).json()
        assert page["total"] == 150 + len(listed) // 40
        listed, after = listed + [int(one["id"]) for one in page["refusals"]], page["next"]
        api.post(f"{name}/records", json={"id": "later", "vector": [1]})
    assert listed == list(reversed(range(150)))


def test_searches_that_come_together_each_get_their_own_answer_or_their_own_error(api):
    name, vectors = api.create(dim=4, metric="cosine"), np.random.default_rng(0).random((300, 4)).tolist()
    api.post(f"{name}/records", json=[{"id": str(at), "vector": one, "odd": at % 2} for at, one in enumerate(vectors)])
    options = [{}, {}, {"k": 3}, {"where": "odd = 1"}, {"radius": 0.01}, {"where": "even = 1"}]
    asked = [{"vector": one, **options[at % 6]} for at, one in enumerate(vectors[:120])]
    asked[::7] = [{"vector": [0] * (3 + at % 2)} for at in range(len(asked[::7]))]

    def ask(query):
        reply = requests.post(f"{api.url}/v1/collections/{name}/search", json=query)
        return reply.status_code, reply.json().get("reason"), [hit["id"] for hit in reply.json().get("hits", ())]

    with ThreadPoolExecutor(24) as pool:
        assert list(pool.map(ask, asked)) == (alone := list(map(ask, asked)))
    assert {status for status, _, _ in alone} == {200, 400}


def test_backups_exports_aliases_and_models_stay_within_what_the_settings_allow(api, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    (allowed / "way out").symlink_to(tmp_path)
    Settings.load(api.home).save(server_folders=[str(allowed)], server_models=["timm/resnet*"])
    name, copy, alias = api.create(dim=2), fresh_name(), fresh_name()
    api.post(f"{name}/records", json=[{"id": str(at), "vector": [at, 1]} for at in range(30)])
    with mediastorm.open(api.url) as remote:
        remote.collection(name).backup(allowed / "a.backup")
        assert remote.restore(copy, allowed / "a.backup").export(allowed / "a.csv") == 30
        assert (remote.alias(alias, copy), remote.aliases()[alias], remote.collection(alias).count()) == (
            None,
            copy,
            30,
        )
        assert remote.alias(alias, None) == copy
    assert api.post(f"{name}/recall", json={"path": str(allowed / "a.csv")}).json()["recall"] == 1
    assert api.post(f"{name}/pivots", json={}).status_code == 200
    assert "mediastorm up" in reason(api.post(f"{name}/submit", json={"job": "index"}), 400)
    for outside in (f"{tmp_path}/b.csv", f"{allowed}/../b.csv", f"{allowed}/way out/b.csv"):
        for route in ("backup", "export", "restore", "recall"):
            assert "server_folders" in reason(api.post(f"{name}/{route}", json={"path": outside}), 400)
    assert not (tmp_path / "b.csv").exists()
    for features in ("facebook/dinov2-small", "timm/resnet/../../x", f"{tmp_path}/model.onnx"):
        assert "server_" in reason(api.post("/v1/collections", json={"name": "a", "features": features}), 400)
        assert "server_" in reason(api.post(f"{name}/reindex", json={"new": "a", "features": features}), 400)
    photos = api.create(features="mpeg7")
    assert api.post(f"{photos}/reindex", json={"new": fresh_name(), "features": "sift"}).json()["count"] == 0


def test_versions_decide_and_a_delete_needs_one(api):
    name = api.create(dim=1, versioned=True)
    for version in (5, 3):
        api.post(f"{name}/records", json={"id": "a", "vector": [version], "version": version})
    assert "no version" in reason(api.post(f"{name}/delete", json={"ids": ["a"]}), 400)
    api.post(f"{name}/delete", json={"ids": ["a"], "version": 4})
    assert api.get(f"{name}/record?id=a").json() == {"id": "a", "vector": [5], "tags": {}, "version": 5}


def test_pages_hold_each_record_once_with_the_latest_first_while_others_are_written(api):
    name = api.create(dim=1)
    for ids in (range(50), range(40, 70)):
        api.post(f"{name}/records", json=[{"id": id, "vector": [id], "odd": id % 2 == 1} for id in ids])
    api.post(f"{name}/delete", json={"ids": ["0"]})
    seen, page = [], {"next": None}
    while page["next"] or not seen:
        page = api.get(f"{name}/records", params={"limit": 7, "after": page["next"]}).json()
        seen += [int(record["id"]) for record in page["records"]]
        api.post(f"{name}/records", json={"id": 1000 + len(seen), "vector": [0]})
    assert (sorted(seen[:30]), sorted(seen[30:])) == (list(range(40, 70)), list(range(1, 40)))
    odd = api.get(f"{name}/records", params={"where": "odd = true"}).json()["records"]
    assert sorted(int(record["id"]) for record in odd) == list(range(1, 70, 2))


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("search", {"vector": [1]}, "1 values where 2"),
        ("search", {"vector": [1, "2"]}, "vector.1"),
        ("search", {"vector": [1, 1e300]}, "float32"),
        ("search", {}, "either vector or id"),
        ("search", {"id": 7}, "string"),
        ("search", {"vector": [1, 2], "wher": "a = 1"}, "named wher"),
        ("search?where=a%3D1", {"vector": [1, 2]}, "in the body"),
        ("search", {"vector": [1, 2], "where": "a = "}, "filter"),
        ("search", {"vector": [1, 2], "k": 1001}, "1000"),
        ("search", {"vector": [1, 2], "exact": True, "probes": 2}, "does nothing"),
        ("records?where=a%3D1&where=b%3D1", None, "2 times"),
        ("search/image?wher=1", {}, "named wher"),
        ("search/image", {}, "vectors, not photos"),
        ("images", {}, "id is missing"),
        ("images?id=a&tags=site", {}, "give an object"),
        ("delete", {"ids": ["é" * 300]}, "600 bytes"),
        ("records?after=x", None, "`next`"),
        ("duplicates/groups", None, "vectors, not photos"),
    ],
)
def test_a_wrong_request_gets_its_reason(api, path, body, words):
    assert words in reason(
        api.request("GET" if body is None else "POST", f"{api.create(dim=2)}/{path}", json=body), 400
    )


def test_every_route_refuses_a_parameter_or_a_body_that_it_would_ignore(api):
    name = api.create(features="mpeg7")
    for path, methods in api.get("/openapi.json").json()["paths"].items():
        for method, route in methods.items():
            address = path.format(name=name, job="shed")
            needed = {
                one["name"]: "a" for one in route.get("parameters", []) if one["in"] == "query" and one["required"]
            }
            assert "named wher" in reason(api.request(method, address, params={**needed, "wher": "a = 1"}), 400)
            if "requestBody" not in route:
                assert "no body" in reason(api.request(method, address, params=needed, json={"ids": ["a"]}), 400)
    assert api.post(f"{name}/purge").status_code == 204
    assert "photos only" in reason(api.post("/v1/collections", json={"name": "a", "dim": 1, "thumbnails": True}), 400)


def test_a_radius_gives_all_up_to_the_limit_and_says_when_it_is_cut(api):
    name, count = api.create(dim=1), MAX_RADIUS_HITS + 1
    api.post(f"{name}/records", json=[{"id": row, "vector": [row]} for row in range(count)])
    for query, hits, more in (
        ({"vector": [0], "radius": 49}, 50, False),
        ({"id": "0", "radius": 49}, 50, False),
        ({"id": "0", "radius": 49, "k": 10}, 10, True),
        ({"vector": [0], "radius": count}, MAX_RADIUS_HITS, True),
    ):
        answer = api.post(f"{name}/search", json=query).json()
        assert ([hit["id"] for hit in answer["hits"]], answer["more"]) == (list(map(str, range(hits))), more)


def test_every_route_with_a_filter_applies_it_and_refuses_a_misspelt_tag(api, album):
    cat = photo("chelsea", 300, 30)

    def replies(where):
        yield "hits", api.post(f"{album}/search", json={"id": "chelsea.jpg", "where": where})
        yield "hits", api.post(f"{album}/search/image", params={"where": where}, data=cat)
        yield "records", api.get(f"{album}/records", params={"where": where})
        yield "duplicates", api.post(f"{album}/duplicates/image", params={"where": where}, data=cat)
        yield "duplicates", api.get(f"{album}/duplicates", params={"id": "chelsea.jpg", "where": where})

    def groups(where):
        def ask():
            reply = api.get(f"{album}/duplicates/groups", params={"where": where})
            return [reply] if reply.status_code != 202 else None

        return until(ask)[0]

    for field, reply in replies("site = 'web'"):
        assert [one["id"] for one in reply.json()[field]] == ["web/small cat.jpg"]
    for reply in [*(reply for _, reply in replies("stie = 'web'")), groups("stie = 'web'")]:
        assert "did you mean site?" in reason(reply, 400)
    assert [len(groups(where).json()["groups"]) for where in (None, "id != 'chelsea.jpg'", None)] == [1, 0, 1]


def test_wrong_paths_and_methods_get_a_reason_too(api):
    assert "/docs" in reason(api.get("/v2/collections"), 404)
    assert "method" in reason(api.put("/v1/collections"), 405)
    assert "a-z" in reason(api.get("Photos"), 400)
    assert "mpeg7" in reason(api.post("/v1/collections", json={"name": "a", "features": "model.onnx"}), 400)


def test_a_trained_model_is_reported_on_and_is_no_collection_to_drop(api):
    name = fresh_name()
    assert "shed train" in reason(api.get(f"/v1/jobs/shed/{name}"), 404)
    write_model(walks(steps=50).model, model_path(Settings.load(api.home), name))
    assert "no collection" in reason(api.delete(name), 404)
    assert api.get(f"/v1/jobs/shed/{name}").json() == {"status": None, "refusals": []}


def test_another_process_writes_and_swaps_an_alias_while_the_server_runs(api):
    old, new, alias = fresh_name(), fresh_name(), fresh_name()
    with mediastorm.open(api.home) as home:
        for name, dim in ((old, 2), (new, 3)):
            home.collection(name).add(np.zeros(dim), [name])
            home.alias(alias, name)
            assert api.found(alias, vector=[0] * dim) == [name]
        home.collection(new).add(np.ones(3), ["later"])
    assert api.found(alias, vector=[1, 1, 1]) == ["later", new]


def test_photos_are_found_by_image_and_by_id(api, album):
    hits = api.post(f"{album}/search/image?k=3", data=photo("coffee", 150, 40)).json()["hits"]
    assert (len(hits), hits[0]["id"], hits[0]["tags"]) == (3, "coffee.jpg", {"site": "studio"})
    assert api.found(album, id="chelsea.jpg", k=2) == ["chelsea.jpg", "web/small cat.jpg"]
    small = api.get(f"{album}/thumbnail", params={"id": "web/small cat.jpg"})
    assert (small.headers["Content-Type"], Image.open(io.BytesIO(small.content)).width) == ("image/jpeg", 128)
    assert "cannot be read" in reason(api.post(f"{album}/search/image", data=photo("coffee")[:300]), 400)


def test_sift_points_vote_and_a_photo_with_none_has_no_hits(api):
    name, blank = api.create(features="sift"), encoded(np.zeros((64, 64, 3), np.uint8))
    for id, image in {"cat": photo("chelsea"), "cup": photo("coffee"), "blank": blank}.items():
        api.upload(name, id, image)
    assert api.post(f"{name}/search/image", data=photo("coffee", 300)).json()["hits"][0]["id"] == "cup"
    assert api.found(name, id="cat")[0] == "cat"
    assert api.found(name, id="blank") == api.post(f"{name}/search/image", data=blank).json()["hits"] == []


def test_an_upload_that_is_no_image_is_refused_and_a_lost_decoder_is_replaced(api):
    name = api.create(features="mpeg7")
    assert api.upload(name, "a", photo("rocket")).status_code == 200
    decoders = psutil.Process(api.pid).children()
    assert decoders
    for decoder in decoders:
        decoder.kill()
    assert reason(api.upload(name, "a", json.dumps({"id": "a", "delete": True})), 422)
    assert [one["id"] for one in api.get(f"{name}/refusals").json()["refusals"]] == ["a"]
    assert api.post(f"{name}/search/image", data=photo("rocket")).json()["hits"][0]["id"] == "a"


def test_verdicts_and_groups(api, album, tmp_path):
    def copies(reply):
        assert reply.json()["status"] == "ok"
        return sorted(copy["id"] for copy in reply.json()["duplicates"])

    cats = ["chelsea.jpg", "web/small cat.jpg"]
    assert copies(api.post(f"{album}/duplicates/image", data=photo("chelsea", 300, 30))) == cats
    assert copies(api.get(f"{album}/duplicates?id=chelsea.jpg")) == cats[1:]
    assert copies(api.get(f"{album}/duplicates?id=rocket.jpg")) == []
    (tmp_path / "cat.jpg").write_bytes(photo("chelsea"))  # an id is never taken for a path
    assert "no record" in reason(api.get(f"{album}/duplicates", params={"id": str(tmp_path / "cat.jpg")}), 404)


def test_groups_follow_the_collection(api):
    def groups():
        return until(lambda: (reply := api.get(f"{name}/duplicates/groups")).status_code != 202 and reply.json())

    name = api.create(features="mpeg7")
    for id, image in {"a": photo("coffee"), "b": photo("rocket"), "c": encoded(np.zeros((64, 64, 3), "u1"))}.items():
        api.upload(name, id, image)
    assert groups().items() >= {"groups": [], "photos": 3, "blank": 1, "blank_ids": ["c"], "error": 0}.items()
    api.upload(name, "d", photo("coffee", 200))
    assert groups()["groups"] == [["a", "d"]]


def test_metrics_count_requests_by_route_and_hold_the_collections(api, album):
    def metrics():
        families = text_string_to_metric_families(api.get("/metrics").text)
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    missed, before = ("mediastorm_http_requests_total", "get_record", "404"), metrics()
    for id in range(3):
        api.get(f"{album}/record?id={id}")
    after = metrics()
    assert after[missed] - before.get(missed, 0) == 3
    assert after["mediastorm_collection_stored_records", album] == 5
    assert api.get("/v1/status").json()["store"] == "embedded"


def test_readiness_follows_the_settings_file(api):
    (settings := api.home / "mediastorm.toml").write_text("kafka = ")
    try:
        assert str(api.home) not in reason(api.get("/readyz"), 503)
        assert "not valid TOML" in reason(api.get("/v1/collections"), 503)
        assert api.get("/healthz").status_code == 200
    finally:
        settings.unlink()
    assert api.get("/readyz").status_code == 200
