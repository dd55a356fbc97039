"""Who may ask, and how much."""

import contextlib
import http.client
import select
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mediastorm.errors import UsageError
from mediastorm.server.access import Tokens
from mediastorm.server.middleware import MAX_BODY_BYTES, MAX_BYTES_HELD, MAX_JSON_BYTES
from support.homes import run
from support.server import READ_TOKEN, TOKEN, Api, reason
from support.waiting import until

pytestmark = pytest.mark.slow

WRITER, READER = ({"Authorization": f"Bearer {token}"} for token in (TOKEN, READ_TOKEN))
READS_BY_POST = {"hold_image", "search", "search_by_image", "find_copies_of_image"}


def test_it_listens_on_loopback_only(api):
    assert {one.laddr.ip for one in psutil.Process(api.pid).net_connections() if one.status == "LISTEN"} == {
        "127.0.0.1"
    }


def test_any_other_address_needs_a_token(cli, monkeypatch):
    monkeypatch.delenv("MEDIASTORM_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    for host in ("0.0.0.0", "::"):
        ran = cli("serve", "--host", host)
        assert (ran.status, "MEDIASTORM_TOKEN" in ran.err) == (2, True)


def test_a_port_that_is_taken_is_named(api):
    port = api.url.rsplit(":", 1)[1]
    ran = run(api.home, "serve", "--port", port)
    assert (ran.status, f"port {port}" in ran.err, "--port" in ran.err) == (1, True, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_token_file_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", encoding)
    assert Tokens.load(tmp_path / "token").may_write({b"authorization": f"bearer {TOKEN}".encode()})


@pytest.mark.parametrize("token", ["", "hunter2", "two words that are long enough", READ_TOKEN])
def test_a_weak_token_is_refused_and_not_shown(monkeypatch, token):
    monkeypatch.setenv("MEDIASTORM_TOKEN", token)
    monkeypatch.setenv("MEDIASTORM_READ_TOKEN", READ_TOKEN)
    with pytest.raises(UsageError, match="token_urlsafe") as raised:
        Tokens.load()
    assert not token or token not in str(raised.value)


def test_every_route_needs_a_token_and_the_read_only_one_cannot_write(guarded):
    name, writes = guarded.create(WRITER, dim=1), 0
    for template, operations in guarded.get("/openapi.json").json()["paths"].items():
        path = template.format(name=name, job="filter")
        for method, operation in operations.items():
            if path in ("/healthz", "/readyz"):
                assert guarded.get(path).status_code == 200
                continue
            for header in (None, "Bearer ", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}"):
                assert "token" in reason(guarded.request(method, path, headers={"Authorization": header}), 401)
            reply = guarded.request(method, path, headers=READER, json={"id": "a", "vector": [1]})
            is_write = method != "get" and operation["operationId"] not in READS_BY_POST
            assert (reply.status_code == 403) == is_write, (method, path)
            writes += is_write
    assert writes == 20
    assert guarded.get(name, headers=READER | {"Host": "search.internal"}).json()["count"] == 0
    assert guarded.post(f"{name}/records", headers=WRITER, json={"id": "a", "vector": [1]}).json()["indexed"] == 1
    assert guarded.delete(name, headers=WRITER).status_code == 204


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.invalid"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.invalid", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.other.invalid"},
    ],
)
def test_another_site_is_turned_away(api, headers):
    assert reason(api.get("/v1/collections", headers=headers), 403)
    assert reason(api.post("/v1/collections", headers=headers, json={"name": "planted", "dim": 1}), 403)
    assert api.get("planted", headers={"Origin": api.url}).status_code == 404


@contextlib.contextmanager
def unfinished_post(api, path, length):
    with contextlib.closing(http.client.HTTPConnection(api.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("POST", f"/v1/collections/{path}", b"", {"Content-Length": length})
        yield connection


def test_an_oversized_body_is_refused_before_it_is_sent_or_as_it_passes_the_limit(api):
    name = api.create(dim=1)
    with unfinished_post(api, f"{name}/records", MAX_BODY_BYTES + 1) as connection:
        assert connection.getresponse().status == 413
    assert "32 MiB" in reason(api.post(f"{name}/records", data=(b" " * 2**20 for _ in range(33))), 413)
    assert "1 MiB" in reason(api.post(f"{name}/search", data=b" " * (MAX_JSON_BYTES + 1)), 413)
    assert api.post(f"{name}/records", data=b'{"id": "a", "vector": [1]}'.ljust(MAX_BODY_BYTES)).status_code == 200


def test_bodies_share_a_budget_that_lost_connections_give_back(api):
    def status():
        return api.post(f"{name}/records", data=b'{"id": "a", "vector": [1]}'.ljust(2 * 2**20)).status_code

    name = api.create(dim=1)
    with contextlib.ExitStack() as stack:
        one_too_many = range(MAX_BYTES_HELD // MAX_BODY_BYTES + 1)
        posts = [stack.enter_context(unfinished_post(api, f"{name}/records", MAX_BODY_BYTES)) for _ in one_too_many]
        assert select.select([post.sock for post in posts], [], [], 60)[0]
        assert status() == 429
        assert api.post(f"{name}/search", json={"vector": [1]}).status_code == 200
    until(lambda: status() == 200)


def test_overload_gets_429_and_all_that_was_admitted_is_written(api):
    def write(id):
        with Api(api.url, api.home, api.pid) as client:
            return client.post(f"{name}/records", json={"id": id, "vector": [id]})

    name = api.create(dim=1)
    with ThreadPoolExecutor(40) as pool, contextlib.closing(sqlite3.connect(api.home / "store.sqlite")) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        writes = [pool.submit(write, id) for id in range(40)]
        until(lambda: sum(one.done() for one in writes) == 8, 50)
        for reply in (one.result() for one in writes if one.done()):
            assert "try again" in reason(reply, 429)
            assert reply.headers["Retry-After"] == "1"
        assert api.get("/healthz").status_code == 200
    admitted = [str(id) for id, one in enumerate(writes) if one.result().status_code == 200]
    assert len(admitted) == 32
    assert api.found(name, vector=[0], k=50) == admitted
