"""Search by words, with real models, by every way in."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import skimage.data
from PIL import Image
from playwright.sync_api import expect

from mediastorm.api import pivots
from mediastorm.errors import UsageError
from mediastorm.io.waiting import wait_until
from support.homes import fresh_name
from support.server import photo, reason, serving
from support.topics import ask, await_receipt, produce

pytestmark = pytest.mark.models

SIGLIP, MINILM = "google/siglip-base-patch16-224", "sentence-transformers/all-MiniLM-L6-v2"
CAPTIONS = {"chelsea": "a tabby cat", "coffee": "a cup of espresso", "astronaut": "a woman in a space suit"}
NOTES = {"bike": "The red bicycle has a flat tyre.", "soup": "Simmer the lentils for an hour.", "tax": "File by April."}
QUESTIONS = {"bike": "cycling repairs", "soup": "cooking pulses"}


def firsts(results):
    return [hits[0].id for hits in results]


def test_words_find_photos_at_the_librarys_own_distances(home, tmp_path):
    import transformers

    for name in CAPTIONS:
        Image.fromarray(getattr(skimage.data, name)()).save(tmp_path / f"{name}.png")
    files, album = [str(tmp_path / f"{name}.png") for name in CAPTIONS], home.create("album", features=SIGLIP)
    assert album.add(files).indexed == 3
    found = album.search(text=[*CAPTIONS.values()])
    assert firsts(found) == files
    inputs = transformers.AutoProcessor.from_pretrained(SIGLIP)(
        images=[*map(Image.open, files)], text=[*CAPTIONS.values()], padding="max_length", return_tensors="pt"
    )
    theirs = transformers.AutoModel.from_pretrained(SIGLIP)(**inputs)
    cosines = (theirs.text_embeds * theirs.image_embeds).sum(1).detach()
    np.testing.assert_allclose(found.distances[:, 0], 1 - cosines, atol=1e-4)


def test_texts_from_python_and_from_files_get_the_librarys_vectors(home, cli, tmp_path):
    from sentence_transformers import SentenceTransformer

    assert "texts by" in cli("create", "notes", "--features", MINILM).out
    notes, own = home.collection("notes"), np.eye(384, dtype="f4")[0]
    report = notes.add([{"id": "bike", "text": NOTES["bike"]}, {"id": "own", "vector": own}, {"id": "none"}])
    assert (report.indexed, [one.id for one in report.refusals]) == (2, ["none"])
    (tmp_path / "a.csv").write_text(f"id,text,year\nsoup,{NOTES['soup']},2020\n")
    pq.write_table(
        pa.table({"id": ["tax"], "text": pa.array([NOTES["tax"]], pa.large_string())}), tmp_path / "b.parquet"
    )
    assert cli("add", "notes", tmp_path / "a.csv", tmp_path / "b.parquet").status == 0
    stored = np.concatenate([record.vectors for record in notes.get([*NOTES, "own"])])
    np.testing.assert_allclose(stored, [*SentenceTransformer(MINILM).encode([*NOTES.values()]), own], atol=1e-5)
    assert firsts(notes.search(text=[*QUESTIONS.values()])) == [*QUESTIONS]
    (answer,) = cli("--json", "search", "notes", "--text", QUESTIONS["soup"], "-k", 1).lines
    assert (answer["query"], answer["hits"][0]["tags"]) == (QUESTIONS["soup"], {"text": NOTES["soup"], "year": 2020})
    with pytest.raises(UsageError, match="give some words"):
        notes.search(text=" ")
    with pytest.raises(UsageError, match="holds texts, not photos"):
        notes.search(photo("coffee"))


def test_over_http(home):
    home.create("notes", features=MINILM)
    with serving(home.settings.home) as api:
        assert api.post("notes/records", json=[{"id": id, "text": text} for id, text in NOTES.items()]).ok
        assert api.found("notes", text=QUESTIONS["bike"], k=1) == ["bike"]
        assert "give some words" in reason(api.post("notes/search", json={"text": ""}), 400)


@pytest.mark.stack
def test_on_the_topics(cluster):
    notes, kafka = cluster.create(fresh_name(), features=MINILM), cluster.settings.kafka
    assert notes.add([{"id": "bike", "text": NOTES["bike"]}]).indexed == 1
    topic = f"mediastorm.{notes.name}.records"
    await_receipt(kafka, topic, produce(kafka, topic, {"id": "none"}, {"id": "soup", "text": NOTES["soup"]}))
    assert [one.id for one in notes.refused()] == ["none"]
    cluster.submit("search", notes.name)
    notes.add([{"id": number, "text": f"Invoice number {number} is overdue."} for number in range(2500)])
    cluster.submit("pivots", notes.name)
    assert wait_until(lambda: pivots.describe(notes)["pivots"], 120)
    answers = ask(kafka, notes.name, *({"query_id": id, "text": text} for id, text in QUESTIONS.items()))
    assert [answers[id]["hits"][0]["id"] for id in QUESTIONS] == [*QUESTIONS]


@pytest.mark.stack
def test_photos_go_through_a_model_in_the_extract_job(cluster):
    album, kafka = cluster.create(fresh_name(), features="facebook/dinov2-small"), cluster.settings.kafka
    for job in ("extract", "index"):
        cluster.submit(job, album.name)
    topic = f"mediastorm.{album.name}.images"
    await_receipt(kafka, topic, [produce(kafka, topic, photo(name), key=name.encode()) for name in CAPTIONS][-1])
    (hit,) = album.search(photo("coffee"), 1)[0]
    assert (hit.id, hit.distance < 1e-4) == ("coffee", True)


def test_the_page_searches_by_words(home, page):
    home.create("notes", features=MINILM).add([{"id": id, "text": text} for id, text in NOTES.items()])
    with serving(home.settings.home) as api:
        page.goto(f"{api.url}/#search?collection=notes")
        page.get_by_label("Some words").fill(QUESTIONS["soup"])
        page.keyboard.press("Enter")
        expect(page.locator(".id").first).to_have_text("soup")
