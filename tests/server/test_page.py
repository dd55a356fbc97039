"""The web page in a real Chromium."""

import functools
import http.server
import json
import re
import threading

import pytest
from playwright.sync_api import expect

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
    page.evaluate(DROP, list(b"not a photo"))
    expect(page.get_by_role("alert")).to_contain_text("cannot be read")


def test_the_keyboard_alone_chooses_a_photo_and_follows_a_match(api, album, page):
    def tab_to(target):
        expect(target).to_be_attached()
        for _ in range(25):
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
    page.get_by_role("link", name="Search").click()
    page.get_by_label("Or a vector").fill("[20.1, 0]")
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".card .id").first).to_have_text("r20")
    page.get_by_label("All within").fill("45")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_have_text("66 matches within the distance.")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".card")).to_have_count(66)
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


def test_a_slow_answer_shows_loading_and_a_lost_one_can_be_tried_again(api, album, page):
    held = []
    page.route(re.compile(r"/records\?"), lambda route: held.append(route), times=1)
    with page.expect_request(re.compile(r"/records\?")):
        page.goto(f"{api.url}/#browse?collection={album}")
    expect(page.get_by_role("status")).to_have_text("Loading records")
    while not held:
        page.wait_for_timeout(20)
    held[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".card")).to_have_count(5)
    page.goto(f"{api.url}/#browse?collection=gone")
    expect(page.get_by_role("alert")).to_contain_text("no collection named gone")


def test_the_page_asks_for_a_token_and_keeps_it_out_of_addresses(guarded, page):
    addresses, writer = [], {"Authorization": f"Bearer {TOKEN}"}
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(f"{guarded.url}/#browse")
    for token, outcome in (("a guess", None), ("a-guess", "not one of its tokens"), (READ_TOKEN, "No collections yet")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(outcome or "read-only one is enough")).to_be_visible()
    name = guarded.create(writer, features="mpeg7")
    guarded.post(f"{name}/images?id=a", data=photo("coffee"), headers=writer)
    page.reload()
    expect(page.locator(".card img")).to_have_js_property("naturalWidth", 128)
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


def test_a_job_that_reports_draws_the_panel_of_its_own_folder(api, page):
    name = api.create(dim=2)
    counts = {"accepted": 7, "rejected": 2, "shed": 1, "refused": 0}
    reports = {
        "filter": counts | {"baseline": {"fruit": {"points": [[0.25]], "pin": None}}, "nodes": []},
        "shed": {"budget": 0.5, "spent": 0.4, "step": 3, "counts": {"observed": 5}, "plan": ["door"]},
    }
    jobs = [{"job": job, "name": "a", "state": "RUNNING", "reports": job in reports} for job in ("index", *reports)]
    waiting = {"name": name, "lag": 4, "missing_jobs": ["extract"]}
    status = {"time": 1, "store": "hbase", "services": {"kafka": {"up": True, "state": "up"}}, "problems": []}
    page.route(
        re.compile("/v1/status"), lambda route: route.fulfill(json=status | {"jobs": jobs, "collections": [waiting]})
    )
    page.route(
        re.compile("/v1/jobs/"),
        lambda route: route.fulfill(json={"status": reports[route.request.url.split("/")[-2]], "refusals": []}),
    )
    page.goto(f"{api.url}/#jobs")
    expect(page.get_by_label("filter a")).to_contain_text(re.compile("7 accepted.*Operating points.*fruit.*learning"))
    expect(page.get_by_label("shed a")).to_contain_text(re.compile("5 observed.*Wanted next.*door"))
    expect(page.get_by_label("index a").locator(".verdict, .shares")).to_have_count(0)
    page.goto(f"{api.url}/#storm?collection={name}")
    expect(page.locator(".verdict")).to_contain_text(f"mediastorm submit extract {name}")
