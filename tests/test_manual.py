"""The commands and programs of the README and the tutorials run as printed, and the manual's links work."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import orjson
import pytest
from PIL import Image

from support.homes import drop_all
from support.s3 import KEY_ID, SECRET
from support.server import serving
from support.topics import own_topic

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
_NOT_RUN = ("make ", ". .venv", "mediastorm serve", "mediastorm down")  # this run is `make test`; these never return


def follow(page, folder, **variables):
    """Returns all that the page's blocks printed."""
    environment = {name: value for name, value in os.environ.items() if name != "MEDIASTORM_HOME"} | variables
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    printed = []
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M):
        script = "\n".join(line for line in block.splitlines() if not line.startswith(_NOT_RUN))
        command = ["bash", "-euc", script] if language == "sh" else [sys.executable, "-c", block]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, f"{block}\n{done.stderr}"
        printed.append(done.stdout)
    return "".join(printed)


@pytest.mark.slow
def test_the_demo_the_readme_and_the_page_on_photos(tmp_path):
    demo = subprocess.check_output(
        [sys.executable, "-m", "mediastorm", "--home", ".mediastorm", "--json", "demo"], cwd=tmp_path
    )
    done = orjson.loads(demo)
    assert Path(done["hits"][0]["id"]).name == "astronaut.png"
    assert done["vectors"] > 5000
    assert Image.open(done["picture"]).width > 512
    assert "astronaut.png" in follow("README.md", tmp_path)
    assert "edge_histogram" in follow("docs/guides/photos.md", tmp_path)


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ("duplicates", "crop.jpg is a part of astronaut.png"),
        ("filter", r"[1-9]\d+ accepted; [1-9]\d+ shed"),
        ("shed", r"25% of the readings, and 9[5-9]"),
        ("recognize", "astronaut.jpg in 30 frames"),
    ],
)
@pytest.mark.slow
def test_a_companions_demo_shows_a_picture_and_leaves_its_files(cli, job, said):
    (shown,) = cli("demo", job, "--json").lines
    assert re.search(said, shown["summary"])
    assert Image.open(shown["picture"]).width == 1000
    assert all(Path(word).exists() for line in shown["commands"] for word in shlex.split(line) if "/" in word)


@pytest.mark.stack
@pytest.mark.long
def test_filtering_in_front_of_an_index(cluster, tmp_path):
    try:
        printed = follow("docs/guides/pipeline.md", tmp_path, MEDIASTORM_HOME=str(cluster.settings.home))
    finally:
        drop_all(cluster, ["gate", "scenes", "demo-filter"])
    assert printed.splitlines()[-1] == "again.jpg has the copy coffee.jpg"


@pytest.mark.slow
def test_a_first_index(tmp_path):
    assert "Wrote 20,001 records" in follow("docs/tutorial.md", tmp_path)


@pytest.mark.stack
@pytest.mark.long
def test_producing_to_kafka(cluster, tmp_path):
    assert "Dropped storm" in follow("docs/guides/kafka.md", tmp_path, MEDIASTORM_HOME=str(cluster.settings.home))


@pytest.mark.stack
def test_adding_photo_search_to_a_site(configured, bucket, registry, tmp_path):
    settings = (home := configured()).settings
    variables = {"KAFKA": settings.kafka, "REGISTRY": registry.url, "S3_ENDPOINT": bucket.server.url}
    variables |= {"BUCKET": bucket.name, "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    with own_topic(settings.kafka, "site.uploads") as configuration, serving(settings.home) as api:
        before = configuration()
        try:
            printed = follow(
                "docs/guides/platform.md", tmp_path, MEDIASTORM_HOME=str(settings.home), SERVER=api.url, **variables
            )
        finally:
            drop_all(home, ["site", "site-1"])
        assert (printed.splitlines()[-1], configuration()) == ("[('bob', 1)]", before)


def links(page):
    """Yields (file, heading) for each link into the repository."""
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / target).resolve() if target else page, heading


def headings(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_path_leads_somewhere(page):
    for file, heading in links(page):
        assert file.exists()
        assert not heading or heading in headings(file)
    paths = re.findall(r"(?<![\w/.])(?:python/mediastorm|tests|scripts)/[\w/.-]*\w", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    assert set(ROOT.resolve().glob("docs/**/*.md")) <= {file for file, _ in links(ROOT / "README.md")}


def test_every_page_that_the_code_names_exists():
    files = [*ROOT.glob("python/**/*.py"), *ROOT.glob("tests/**/*.py"), *ROOT.glob("*.yml")]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert "docs/design.md" in named
    assert [page for page in named if not (ROOT / page).exists()] == []
