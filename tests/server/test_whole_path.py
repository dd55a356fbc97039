"""The server on the real Kafka, HBase and Flink, with four jobs at once."""

import contextlib
import json

import pytest
from kafka import TopicPartition
from playwright.sync_api import expect

from mediastorm.filter import api as filter
from mediastorm.io.kafka.client import Sender, consumer, topic_name
from support.homes import fresh_name
from support.server import photo, reason, serving
from support.waiting import until

pytestmark = [pytest.mark.stack, pytest.mark.long]

WANTED, UNWANTED = ("chelsea", "coffee", "astronaut"), ("brick", "grass", "gravel")
STAGES = """
into = "{into}"
deadline = 600
interval = 0.1

[stages.no-texture]
column = "kind"
keep = "photo"
"""


@pytest.fixture
def names(cluster, tmp_path):
    """A collection of photos, and a filter that feeds it all but textures."""
    collection, sieve, labels = fresh_name(), fresh_name(), ["file,kind"]
    for name in (*WANTED, *UNWANTED):
        for width in range(150, 400, 25):
            (tmp_path / f"{name}{width}.jpg").write_bytes(photo(name, width))
            labels.append(f"{name}{width}.jpg,{'photo' if name in WANTED else 'texture'}")
    (tmp_path / "labels.csv").write_text("\n".join(labels))
    (tmp_path / "stages.toml").write_text(STAGES.format(into=collection))
    cluster.create(collection, features="mpeg7")
    filter.train(cluster.settings, sieve, tmp_path / "labels.csv", tmp_path / "stages.toml")
    filter.pin(cluster.settings, sieve, "no-texture", 0.05)
    yield collection, sieve
    cluster.drop(sieve)


def send(settings, name, images):
    with Sender(settings) as sender:
        for id, image in images.items():
            sender.send(topic_name(name, "images"), image, key=id.encode())
        sender.flush()


def held(api, name):
    return {record["id"] for record in api.get(f"{name}/records").json()["records"]}


def await_verdict(settings, name, id, copy):
    def has_come():
        verdicts = [json.loads(message.value) for batch in reader.poll(200).values() for message in batch]
        return any(one["id"] == id and [found["id"] for found in one["duplicates"]] == [copy] for one in verdicts)

    with contextlib.closing(consumer(settings)) as reader:
        reader.assign([TopicPartition(topic_name(name, "duplicates"), 0)])
        until(has_come, 180, f"the verdict that {id} is a copy of {copy}")


def test_photos_pass_filter_extract_index_and_pivots_to_a_verdict_and_a_match_in_the_browser(cluster, names, page):
    (name, sieve), settings = names, cluster.settings
    textures = {f"{one}{width}": photo(one, width) for one in UNWANTED for width in range(160, 400, 30)}
    send(settings, sieve, {one: photo(one) for one in WANTED} | textures | {"cut": photo("coffee")[:100]})
    with serving(settings.home) as api:
        assert api.upload(name, "rocket", photo("rocket"), wait=False).status_code == 202
        page.goto(f"{api.url}/#storm?collection={name}")
        backlog, indexed = (page.get_by_role("region", name=title) for title in ("Backlog", "Indexed rate"))
        expect(backlog.locator(".value b")).to_have_text("1")
        page.get_by_role("link", name="Jobs").click()
        expect(page.get_by_text(f"1 record waits for {name}, and no extract job runs")).to_be_visible()
        page.go_back()

        cluster.submit("filter", sieve)
        for job in ("pivots", "extract", "index"):
            cluster.submit(job, name, parallelism=1)
        send(settings, sieve, {"repost": photo("chelsea", 220, 40)})
        await_verdict(settings, name, "repost", "chelsea")
        expect(backlog.locator(".value b")).to_have_text("0")
        expect(indexed.get_by_text("peak")).not_to_have_text("peak 0")

        page.get_by_role("link", name="Search").click()
        cat = {"name": "cat.jpg", "mimeType": "image/jpeg", "buffer": photo("chelsea", 310, 60)}
        page.get_by_label("Choose a photo").set_input_files(cat)
        expect(page.locator(".verdict")).to_contain_text("2 copies")
        assert sorted(page.locator(".card:has(.badge) .id").all_inner_texts()) == ["chelsea", "repost"]
        expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 128)
        until(lambda: held(api, name) >= {*WANTED, "repost", "rocket"})
        assert len(held(api, name) & textures.keys()) < len(textures) / 2

        page.get_by_role("link", name="Jobs").click()
        for job in ("extract", "index", "pivots"):
            expect(page.get_by_role("region", name=f"{job} {name}")).to_contain_text("running")
        panel = page.get_by_role("region", name=f"filter {sieve}")
        expect(panel.get_by_role("row", name="pinned")).to_contain_text("no-texture5%")
        expect(panel.locator(".refusals .id")).to_have_text(["cut"])

        assert api.upload(name, "coins", photo("coins"), tags='{"site": "a"}').json()["indexed"] == 1
        assert api.found(name, id="coins", where="site = 'a'") == ["coins"]
        assert reason(api.upload(name, "coins", json.dumps({"id": "coins", "delete": True})), 422)
        assert api.post(f"{name}/delete", json={"ids": ["repost"]}).json()["indexed"] == 1
        assert {"coins", "repost"} & set(api.found(name, id="chelsea", k=50)) == {"coins"}
        assert f'mediastorm_job_running{{kind="pivots",name="{name}"}} 1.0' in api.get("/metrics").text
