import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from mediastorm.errors import ServiceError
from mediastorm.stack.jars import Jar, fetch, locked_jars

CONTENT = bytes(range(256)) * 400
JAR = Jar("org.example:tool:1.0:linux", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


class Mirror(BaseHTTPRequestHandler):
    """Answers each request for the jar with the next of the server's `answers`, and repeats the last."""

    def do_GET(self):
        body = None
        if self.path == "/org/example/tool/1.0/tool-1.0-linux.jar":
            body = self.server.answers[min(self.server.downloads, len(self.server.answers) - 1)]
            self.server.downloads += 1
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(0 if body is None else len(CONTENT)))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.answers, server.downloads = [CONTENT], 0
        monkeypatch.setenv("MEDIASTORM_CACHE", str(tmp_path / "my cache"))
        monkeypatch.setenv("MEDIASTORM_MAVEN_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_callers_at_the_same_time_share_one_download(mirror):
    said = []
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: fetch([JAR], said.append), range(4)))
    assert [path.read_bytes() for (path,) in results] == [CONTENT] * 4
    assert mirror.downloads == 1
    assert sum(line.startswith("Downloaded") for line in said) == 1


@pytest.mark.parametrize(
    ("answer", "problem"),
    [(CONTENT[::-1], "wrong SHA-256"), (CONTENT[:1000], "connection failed"), (None, "does not have it")],
    ids=["altered", "cut short", "absent"],
)
def test_a_bad_download_is_named_and_nothing_of_it_is_kept(mirror, answer, problem):
    mirror.answers = [answer]
    with pytest.raises(ServiceError, match=f"org.example:tool:1.0.*{problem}.*set MEDIASTORM_MAVEN_MIRROR"):
        fetch([JAR])
    assert [path.name for path in JAR.path.parent.iterdir()] == ["lock"]


def test_a_broken_download_is_tried_again(mirror):
    mirror.answers = [CONTENT[:1000], CONTENT]
    assert fetch([JAR])[0].read_bytes() == CONTENT


def test_a_jar_damaged_in_the_cache_is_replaced(mirror):
    fetch([JAR])[0].write_bytes(CONTENT[::-1])
    assert fetch([JAR])[0].read_bytes() == CONTENT


def test_a_cache_that_cannot_be_written_is_named(mirror, tmp_path):
    (tmp_path / "my cache").write_text("a file")
    with pytest.raises(ServiceError, match=r"my cache.*MEDIASTORM_CACHE"):
        fetch([JAR])


@pytest.mark.parametrize("class_path", ["kafka", "hbase", "connector"])
def test_a_class_path_has_one_version_of_each_jar(class_path):
    parts = [jar.coordinates.split(":") for jar in locked_jars(class_path)]
    assert len({(group, name, *classifier) for group, name, _, *classifier in parts}) == len(parts) > 0
