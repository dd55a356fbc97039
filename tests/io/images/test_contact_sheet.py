import base64
from html.parser import HTMLParser

import pytest

from mediastorm.errors import UsageError
from mediastorm.io.images.contact_sheet import Shown, write_contact_sheet
from mediastorm.io.images.thumbnails import thumbnail
from support.pictures import noise


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_users_text_stays_text_and_pictures_are_inside(tmp_path):
    markup, small = '</title><script>"写真" &amp;</script>', thumbnail(noise(20, 20))
    hits = [Shown(markup + "1", small, 0.25, {markup: markup, "sold": True}), Shown("bare", distance=2)]
    write_contact_sheet(tmp_path / "sheet.html", markup, [(Shown("query", small), hits), (Shown("caf\udce9"), [])])
    page = Page(tmp_path / "sheet.html")
    assert "script" not in page.tags
    assert {markup, markup + "1", f"{markup}: {markup}", "sold: true", "1 · distance 0.25"} <= set(page.texts)
    assert {"no thumbnail", "No hits"} <= {text.strip() for text in page.texts}
    assert page.addresses == ["data:image/jpeg;base64," + base64.b64encode(small).decode()] * 2


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"gone/sheet\.html cannot be written"):
        write_contact_sheet(tmp_path / "gone/sheet.html", "", [])
