"""A real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")  # Playwright's event loop would be in the way of other modules' tests
def browser():
    if not (path := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.fail("these tests need Chromium on PATH; on Debian, install it with `sudo apt-get install chromium`")
    with sync_playwright() as playwright:
        nowhere_else = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic", nowhere_else])


@pytest.fixture
def page(browser):
    """It fails the test if a script throws, the page's own policy blocks something, or another host is asked."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        opened, faults = context.new_page(), []
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        opened.on("request", lambda one: "http://127.0.0.1:" in one.url[:22] or faults.append(one.url))
        yield opened
    assert [fault for fault in faults if not str(fault).startswith("data:")] == []
