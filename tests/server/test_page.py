"""The web page in a real Chromium."""

import functools
import http.server
import json
import re
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

import mediastorm
from support.copies import blanks
from support.homes import fresh_name
from support.server import READ_TOKEN, TOKEN, photo

pytestmark = pytest.mark.slow

VIEWS = ("search", "browse", "duplicates", "storm", "jobs", "refused")
MARKUP = "<img src=x onerror=\"document.title='run'\"> &amp; #?/"
DROP = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.jpg"));
    document.querySelector("main").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def test_a_dropped_photo_shows_its_copies_first_and_a_bad_file_its_reason(api, album, page):
    page.goto(f"{api.url}/#search?collection={album}")
    expect(page.get_by_text("Matches appear here")).to_be_visible()
    page.evaluate(DROP, list(photo("chelsea", 300, 30)))
    expect(page.locator(".verdict")).to_contain_text("2 copies")
    assert sorted(page.locator(".card:has(.badge) .id").all_inner_texts()) == ["chelsea.jpg", "web/small cat.jpg"]
    expect(page.locator(".card img")).to_have_count(5)
    expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 128)
    page.get_by_label("Only where").fill("site = 'web'")
    page.keyboard.press("Enter")
    expect(page.locator(".card .id")).to_have_text(["web/small cat.jpg"])
    expect(page.locator(".verdict")).to_contain_text("1 copy of this photo among the photos that pass the filter")
    page.evaluate(DROP, list(b"not a photo"))
    expect(page.get_by_role("alert")).to_contain_text("cannot be read")


def test_the_keyboard_alone_chooses_a_photo_and_follows_a_match(api, album, page):
    def tab_to(target):
        expect(target).to_be_attached()
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("target => target === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    page.goto(f"{api.url}/#search?collection={album}")
    with page.expect_file_chooser() as asked:
        tab_to(page.get_by_label("Choose a photo"))
        page.keyboard.press("Space")
    asked.value.set_files({"name": "cup.jpg", "mimeType": "image/jpeg", "buffer": photo("coffee", 200)})
    expect(page.locator(".card .id").first).to_have_text("coffee.jpg")
    tab_to(page.get_by_role("link", name="chelsea.jpg"))
    page.keyboard.press("Enter")
    expect(page.locator(".card:has(.badge) .id")).to_have_text(["web/small cat.jpg"])
    tab_to(page.get_by_role("link", name="Duplicates"))
    page.keyboard.press("Enter")
    expect(page.locator(".groups .id")).to_have_text(["chelsea.jpg", "web/small cat.jpg"])


def test_vectors_are_browsed_a_page_at_a_time_filtered_and_searched(api, album, page):
    name = api.create(dim=2)
    api.post(f"{name}/records", json=[{"id": f"r{row}", "vector": [row, 0], "row": row} for row in range(70)])
    page.goto(f"{api.url}/#browse?collection={album}")
    page.get_by_label("Collection").select_option(name)
    expect(page.locator(".card")).to_have_count(60)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".card")).to_have_count(70)
    expect(page.get_by_role("button", name="Show more")).to_have_count(0)
    page.get_by_label("Only where").fill("row = 7")
    page.keyboard.press("Enter")
    expect(page.locator(".card .id")).to_have_text(["r7"])
    expect(page.locator(".count")).to_have_text("1 of 70 records")
    page.get_by_role("link", name="Search").click()
    page.get_by_label("Or a vector").fill("[20.1, 0]")
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".card .id").first).to_have_text("r20")
    page.get_by_label("All within").fill("45")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_have_text("66 matches within the distance.")
    for count in (60, 66):
        page.get_by_role("button", name="Show more").click()
        expect(page.locator(".card")).to_have_count(count)
    page.get_by_label("Only where").fill("rwo = 7")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("did you mean row?")


def test_ids_tags_and_reasons_stay_text_and_fit_a_phone(api, page):
    name, long = api.create(features="mpeg7"), "W" * 400
    for id in (MARKUP, long):
        api.upload(name, id, photo("rocket"), tags=json.dumps({MARKUP: id}))
        api.upload(name, id, b"no image")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{api.url}/#browse?collection={name}")
    expect(page.locator(".tags b")).to_have_text([long, MARKUP])
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_label("Or the id")).to_have_value(MARKUP)
    expect(page.locator(".card .id")).to_have_text([long])
    for view in VIEWS:
        if view != "search":
            page.get_by_role("link", name=view).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(view.title())
        expect(page.locator(".loading")).to_have_count(0)
        if view in ("browse", "duplicates", "refused"):
            assert sorted(page.locator(".id").all_text_contents()) == [MARKUP, long]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view
        assert page.locator('img[src="x"]').count() == 0


def test_every_view_has_an_empty_state(api, page):
    name = api.create(features="mpeg7")
    titles = ("Matches appear here", "is empty", "No duplicates", "No storm", "No jobs", "Nothing was refused")
    for view, title in zip(VIEWS, titles, strict=True):
        page.goto(f"{api.url}/#{view}?collection={name}")
        expect(page.locator(".empty h2")).to_contain_text(title)


def test_a_slow_answer_shows_loading_and_after_a_lost_one_the_page_recovers_by_itself(api, album, page):
    held = []
    page.route(re.compile(r"/records\?"), lambda route: held.append(route), times=1)
    with page.expect_request(re.compile(r"/records\?")):
        page.goto(f"{api.url}/#browse?collection={album}")
    expect(page.get_by_role("status")).to_have_text("Loading records")
    while not held:
        page.wait_for_timeout(20)
    held[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator(".card")).to_have_count(5)
    page.goto(f"{api.url}/#browse?collection=gone")
    expect(page.get_by_role("alert")).to_contain_text("no collection named gone")


def test_the_page_asks_for_a_token_and_keeps_it_out_of_addresses(guarded, page):
    addresses, writer = [], {"Authorization": f"Bearer {TOKEN}"}
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(f"{guarded.url}/#browse")
    for token, outcome in (("a guess", None), ("a-guess", "not one of its tokens"), (READ_TOKEN, "No collections yet")):
        page.get_by_role("textbox", name="Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(outcome or "read-only one is enough")).to_be_visible()
    expect(page.locator("code")).to_have_text(f"mediastorm --home {guarded.home} add photos FOLDER")
    name = guarded.create(writer, features="mpeg7")
    guarded.post(f"{name}/images?id=a", data=photo("coffee"), headers=writer)
    page.reload()
    expect(page.locator(".card img")).to_have_js_property("naturalWidth", 128)
    page.get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.get_by_text("A change needs the full one")).to_be_visible()
    page.get_by_role("textbox", name="Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_have_count(0)
    assert guarded.get(name, headers=writer).json()["count"] == 0
    guarded.delete(name, headers=writer)
    assert not any(READ_TOKEN in address for address in addresses)


def test_the_openapi_page_works_with_no_outside_assets(api, page):
    page.goto(f"{api.url}/docs")
    page.get_by_text("/healthz").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"status": "ok"')


def test_a_page_from_another_site_can_neither_write_nor_see_photos(api, album, page, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, args=[0.05], daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    post = "url => fetch(url, { method: 'POST', mode: 'no-cors', body: '{\"ids\": [\"rocket.jpg\"]}' }).catch(() => 0)"
    look = "src => Object.assign(new Image(), { src }).decode().then(() => true, () => false)"
    page.evaluate(post, f"{api.url}/v1/collections/{album}/delete")
    assert not page.evaluate(look, f"{api.url}/v1/collections/{album}/thumbnail?id=rocket.jpg")
    assert api.get(f"{album}/record?id=rocket.jpg").status_code == 200
    page.goto(api.url)
    assert page.evaluate(look, f"{api.url}/v1/collections/{album}/thumbnail?id=rocket.jpg")


def test_jobs_shows_every_warning_and_panel_and_a_redraw_keeps_the_selection(api, page):
    counts = {"accepted": 7, "rejected": 2, "shed": 1, "refused": 0}
    reports = {
        "filter": counts | {"baseline": {"fruit": {"points": [[0.25]], "keeps": [[0.4]], "pin": None}}, "nodes": []},
        "shed": {"budget": 0.5, "spent": 0.4, "step": 3, "counts": {"observed": 5}, "plan": ["door"]},
    }
    jobs = [{"job": job, "name": "a", "state": "RUNNING", "reports": job in reports} for job in ("index", *reports)]
    jobs[0]["error"] = "java.lang.IllegalStateException"
    status = {
        "store": "hbase",
        "services": {"kafka": {"up": True, "state": "up"}},
        "problems": ["Mend it"],
        "jobs": jobs,
    }
    page.route(re.compile("/v1/status"), lambda route: route.fulfill(json=status))
    page.route(
        re.compile("/v1/jobs/"),
        lambda route: route.fulfill(json={"status": reports[route.request.url.split("/")[-2]], "refusals": []}),
    )
    page.goto(f"{api.url}/#jobs")
    expect(page.get_by_label("filter a")).to_contain_text(re.compile("7 accepted.*Operating points.*fruit.*best 40%"))
    expect(page.get_by_label("shed a")).to_contain_text(re.compile("5 observed.*Wanted next.*door"))
    expect(page.get_by_label("index a").locator(".pill")).to_have_text("failing")
    assert "java" not in page.locator("main").inner_text()
    page.locator(".verdict").select_text()
    jobs[0]["read"], status["problems"] = 1234, ["Another", "Mend it"]
    expect(page.get_by_label("index a")).to_contain_text("Records read1,234")
    assert page.evaluate("String(getSelection())").strip() == "Mend it"


def test_a_chart_leaves_a_gap_for_an_outage(api, album, page):
    figures = ("arrival_rate", "indexed_rate", "lag_records", "freshness")
    samples = [{"time": at, **dict.fromkeys(figures, value)} for at, value in enumerate([1, 2, None, 3, 500])]
    page.route(re.compile("/v1/status"), lambda route: route.fulfill(json={"store": "hbase", "problems": []}))
    page.route(re.compile("/history"), lambda route: route.fulfill(json={"seconds": 600, "samples": samples}))
    page.goto(f"{api.url}/#storm?collection={album}")
    expect(page.get_by_label("Arrival rate").locator("polyline")).to_have_count(2)
    expect(page.get_by_label("Arrival rate").locator(".value")).to_have_text("500 photos a second")


def test_back_a_reload_and_a_shared_link_give_the_same_search(api, album, page):
    def shows(tab, caption, *ids):
        expect(tab.locator(".caption")).to_have_text(caption)
        expect(tab.locator(".card:has(.badge) .id")).to_have_text(list(ids))
        expect(tab.locator(".preview img")).to_have_count(1)

    page.goto(f"{api.url}/#search?collection={album}")
    page.get_by_label("Only where").fill("site = 'studio'")
    page.evaluate(DROP, list(photo("chelsea", 300, 30)))
    shows(page, "dropped.jpg", "chelsea.jpg")
    (other := page.context.new_page()).goto(page.url)
    shows(other, "dropped.jpg", "chelsea.jpg")
    page.get_by_role("link", name="rocket.jpg").click()
    shows(page, "rocket.jpg")
    expect(page.get_by_label("Only where")).to_have_value("site = 'studio'")
    page.go_back()
    shows(page, "dropped.jpg", "chelsea.jpg")
    page.get_by_label("Or the id").fill("web/small cat.jpg")
    page.keyboard.press("Enter")
    page.reload()
    shows(page, "web/small cat.jpg", "chelsea.jpg")
    page.get_by_label("a part of a file name").fill("CAT")
    page.keyboard.press("Enter")
    expect(page.locator(".empty h2")).to_have_text("No matches")
    page.get_by_label("Only where").fill("site = ")
    expect(page.locator("datalist option").last).to_have_attribute("value", "site = 'web'")
    page.get_by_label("Only where").fill("")
    page.keyboard.press("Enter")
    expect(page.locator(".card .id")).to_have_text(["web/small cat.jpg"])
    page.get_by_label("Or the id").fill("nobody")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("No record has the id 'nobody'.")


def test_browse_keeps_its_place_and_tags_keep_their_digits_through_an_edit(api, page):
    name, tags = api.create(dim=2), {"long": 1234567890123456789, "code": "007", "text": "12", "gone": 1}
    api.post(f"{name}/records", json=[{"id": f"r{row}", "vector": [row, 0], **tags} for row in range(130)])
    page.goto(f"{api.url}/#browse?collection={name}")
    page.get_by_role("button", name="Show more").click()
    id = (card := page.locator(".card").nth(100)).locator(".id").inner_text()
    card.get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Search")
    page.go_back()
    expect(card).to_be_in_viewport()
    expect(card).to_contain_text("long 1234567890123456789")
    card.get_by_role("button", name="Tags").click()
    page.locator("dialog [value=gone]").fill("")
    page.get_by_role("dialog").get_by_label("Name").last.fill("more")
    page.get_by_role("dialog").get_by_label("Value").last.fill("[1234567890123456781]")
    page.keyboard.press("Enter")
    expect(card).to_contain_text("more [1234567890123456781]")
    del tags["gone"]
    assert api.get(f"{name}/record?id={id}").json()["tags"] == tags | {"more": [1234567890123456781]}


def test_copies_are_reviewed_from_the_largest_down_and_no_file_is_touched(api, page, tmp_path):
    files = {"a small.jpg": photo("coffee", 200), "z large.jpg": photo("coffee", 600), "m.jpg": photo("coffee", 300)}
    files |= {f"cat {number}.jpg": photo("chelsea", 120) for number in range(26)} | {"white.png": blanks()["white"]}
    for file, content in files.items():
        (tmp_path / file).write_bytes(content)
    with mediastorm.open(api.home) as home:
        home.collection(name := fresh_name()).add(tmp_path)
    page.goto(f"{api.url}/#browse?collection={name}")
    expect(page.locator(".count")).to_have_text("30 photos")
    for said in ("Added 1 photo", "has a photo of that name"):
        page.evaluate(DROP, list(photo("coffee", 250)))
        expect(page.get_by_text(said)).to_be_visible()

    def listed():
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        return {
            Path(line).name for line in download.value.path().read_text().splitlines() if "cat" not in Path(line).name
        }

    page.get_by_role("link", name="Duplicates").click()
    cats, cups = (page.locator(".groups .panel").nth(at).locator(".card") for at in range(2))
    expect(cats).to_have_count(26)
    expect(cups.locator(".file")).to_have_text(["z large.jpg", "m.jpg", "a small.jpg", "dropped.jpg"])
    expect(cups.first).to_contain_text(re.compile(r"Keep600 . 400, [\d.]+ kB\d{4}-"))
    expect(page.locator("details .file")).to_have_text(["white.png"])
    assert listed() == {"m.jpg", "a small.jpg"}
    cups.nth(1).get_by_role("button", name="Keep").click()
    assert listed() == {"z large.jpg", "a small.jpg"}
    cups.nth(2).get_by_role("button", name="Compare").click()
    expect(page.get_by_role("dialog").get_by_role("status")).to_contain_text("the same picture")
    expect(page.locator(".region:visible")).to_have_count(2)
    page.get_by_role("button", name="Not a copy").click()
    expect(page.locator(".groups .panel", has_text="m.jpg").get_by_text("a small.jpg")).to_have_count(0)
    assert {path.name for path in tmp_path.iterdir()} == set(files)
