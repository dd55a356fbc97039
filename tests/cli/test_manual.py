"""The commands and programs of the README and the tutorials run as they are printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import orjson
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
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
    assert "edge_histogram" in follow("docs/photos.md", tmp_path)


@pytest.mark.slow
def test_a_first_index(tmp_path):
    assert "Wrote 20,001 records" in follow("docs/first-index.md", tmp_path)


@pytest.mark.stack
@pytest.mark.long
def test_producing_to_kafka(cluster, tmp_path):
    assert "Dropped storm" in follow("docs/kafka.md", tmp_path, MEDIASTORM_HOME=str(cluster.settings.home))


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
