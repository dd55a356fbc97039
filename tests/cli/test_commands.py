"""The command line on the embedded store."""

import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

import mediastorm
from support.homes import command_line, run
from support.model import clustered
from support.waiting import until


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "items.csv"
    path.write_text('id,vector,site,year\n007,"[0,0]",a,2019\n8,"[3,4]",a,2021\n=1+1,"[6,8]",b,2022\n')
    return path


@pytest.fixture
def query(tmp_path):
    np.save(tmp_path / "query.npy", np.zeros((1, 2)))
    return tmp_path / "query.npy"


def hits(ran):
    return [(hit["id"], hit["distance"]) for hit in ran.lines[0]["hits"]]


def test_from_add_to_drop(cli, table, query, tmp_path):
    added = cli("--json", "add", "items", table)
    assert (added.status, added.lines[0]["read"], added.lines[0]["indexed"]) == (0, 3, 3)
    assert "Created items" in added.err
    assert hits(cli("search", "items", query, "--json", "-k", 2)) == [("007", 0), ("8", 5)]
    assert hits(cli("--json", "search", "items", query, "--where", "site = 'a' AND year >= 2020")) == [("8", 5)]
    assert cli("--json", "get", "items", "007").lines == [
        {"id": "007", "vector": [0, 0], "tags": {"site": "a", "year": 2019}}
    ]
    assert cli("backup", "items", tmp_path / "backup").status == cli("delete", "items", "007").status == 0
    assert cli("get", "items", "007").status == 1
    assert cli("restore", "earlier", tmp_path / "backup").status == 0
    assert [cli("--json", "info", name).lines[0]["count"] for name in ("items", "earlier")] == [2, 3]
    assert cli("--json", "export", "items", tmp_path / "out.csv").lines[0]["count"] == 2
    assert "\n=1+1" not in (tmp_path / "out.csv").read_text()
    assert cli("drop", "items").status == 2
    assert cli("drop", "items", "--yes").status == 0
    assert [line["name"] for line in cli("--json", "list").lines] == ["earlier"]


def test_refused_records_give_status_3_and_are_listed(cli, tmp_path):
    (tmp_path / "r.jsonl").write_text('{"id": "a", "vector": [1, 2]}\nnonsense\n{"id": "c", "vector": [1, 2, 3]}\n')
    added = cli("--json", "add", "r", tmp_path / "r.jsonl")
    assert (added.status, added.lines[0]["indexed"], added.lines[0]["refused"]) == (3, 1, 2)
    assert [line["source"].rsplit("/")[-1] for line in cli("--json", "refused", "r").lines] == [
        "r.jsonl line 2",
        "r.jsonl line 3",
    ]


def test_a_cut_file_keeps_what_was_whole_and_fails(cli, tmp_path):
    rows = np.ones((5, 3), np.int32) * [2, 0, 0]
    (tmp_path / "cut.fvecs").write_bytes(rows.astype("<i4").tobytes()[:-5])
    added = cli("--json", "add", "c", tmp_path / "cut.fvecs")
    assert (added.status, added.lines[0]["indexed"]) == (1, 4)
    assert "cut.fvecs" in added.err


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["create", "Bad Name", "--dim", 2], 2, "a-z"),
        (["create", "c", "--dim", 4097], 2, "4096"),
        (["create", "c"], 2, "either dim"),
        (["create", "c", "--dim", 2, "--ttl", "soon"], 2, "36h"),
        (["create", "items", "--dim", 2], 1, "exists"),
        (["info", "itmes"], 1, "did you mean items"),
        (["add", "items", "missing.npy"], 1, "missing.npy"),
        (["submit", "index", "items"], 2, "mediastorm up"),
    ],
)
def test_a_mistake_says_how_to_mend_it(cli, table, arguments, status, words):
    cli("add", "items", table)
    ran = cli("--json", *arguments)
    assert (ran.status, ran.out) == (status, "")
    assert words in ran.err.replace(",", "")


def test_standard_input(tmp_path):
    ran = run(tmp_path, "--json", "add", "piped", "-", stdin=b'{"id": "a", "vector": [1, 2]}\n')
    assert (ran.status, ran.lines[0]["indexed"]) == (0, 1)


def test_help_a_small_write_and_a_search_start_no_other_process(tmp_path, table, query):
    script = f"""
import sys
from mediastorm.cli.main import app

def refuse(event, details):
    assert event != "subprocess.Popen" or "java" not in str(details).lower(), details

sys.addaudithook(refuse)
for arguments in (["--help"], ["add", "c", {str(table)!r}], ["search", "c", {str(query)!r}], ["delete", "c", "8"]):
    app(["--home", {str(tmp_path)!r}, *arguments], standalone_mode=False)
assert not {{"pyflink", "py4j", "mediastorm.runtime.flink.launcher"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.fixture
def large(tmp_path):
    np.save(tmp_path / "large.npy", np.tile(clustered(np.random.default_rng(0), 50_000, 128, "uint8"), (8, 1)))
    return tmp_path / "large.npy"


def finish_and_compare(home, large):
    assert 0 < home.collection("c").info()["count"] < 400_000
    assert home.collection("c").add(large).indexed == 400_000
    assert home.collection("c").info()["count"] == 400_000
    (hits,) = home.collection("c").search(np.load(large)[7], k=8)
    assert sorted((int(hit.id.rsplit(":")[-1]), hit.distance) for hit in hits) == [
        (7 + 50_000 * n, 0) for n in range(8)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["cells", "dvc"])
def test_an_add_that_was_killed_can_be_run_again(home, large, key):
    stored = home.create("c", 128, dtype="uint8", key=key).handle.current().stored
    with subprocess.Popen(command_line(home.settings.home, "add", "c", large)) as adding:
        until(lambda: stored.manifest().segments, pause=0.002)
        adding.kill()
    assert adding.returncode == -signal.SIGKILL
    finish_and_compare(home, large)


@pytest.mark.slow
def test_a_full_disk_fails_the_add_and_harms_nothing(tmp_path, large):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (25 * 2**20,) * 2)

    ran = run(tmp_path / "home", "--json", "add", "c", large, preexec_fn=limit_files)
    assert (ran.status, ran.out) == (1, "")
    assert "store.sqlite" in ran.err
    with mediastorm.open(tmp_path / "home") as home:
        finish_and_compare(home, large)
