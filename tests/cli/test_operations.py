"""doctor, logs and recall, on a home with no stack."""

import importlib.metadata
import socket

import numpy as np
import pytest

from mediastorm.api.logs import read_logs
from mediastorm.runtime.requirements import install_command, requirements, unmet
from mediastorm.stack.layout import StackLayout, StackPlan


def findings(ran):
    return {line["check"]: line for line in ran.lines}


def test_doctor_passes_a_new_home_and_writes_nothing(cli, tmp_path):
    ran = cli("doctor", "--json")
    assert ran.status == 0, ran.out
    assert {"python", "java", "memory", "disk", "ports", "store"} <= set(findings(ran))
    assert not (tmp_path / "home").exists()


def test_doctor_names_each_fault_and_goes_on(cli, home, monkeypatch, tmp_path):
    plan = StackPlan({})
    plan.choose_ports()
    plan.save(StackLayout(home.settings).plan)
    home.settings.save(**plan.addresses)
    (tmp_path / "java/bin").mkdir(parents=True)
    (tmp_path / "java/release").write_text('JAVA_VERSION="17.0.1"')
    (tmp_path / "java/bin/java").write_text("#!/bin/sh\necho no room for the heap; exit 1")
    (tmp_path / "java/bin/java").chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "java"))
    with socket.create_server(("127.0.0.1", plan.ports["rpc"])):
        ran = cli("doctor", "--json")
    failed = {name: line["detail"] for name, line in findings(ran).items() if line["status"] == "failed"}
    assert (ran.status, set(failed)) == (1, {"java", "ports", "kafka", "hbase", "flink"})
    assert "no room for the heap" in failed["java"]
    assert f"jobmanager's port {plan.ports['rpc']}" in failed["ports"]


def test_doctor_reports_bad_settings_as_a_finding(cli, home):
    home.settings.home.mkdir()
    home.settings.path.write_text("paralelism = 2")
    assert "did you mean 'parallelism'" in findings(cli("doctor", "--json"))["settings"]["detail"]


def test_what_is_missing_is_named_as_libraries_that_pip_can_find():
    assert [one.split(">")[0] for one in requirements("onnx")] == ["onnxruntime"]
    assert not set(requirements("onnx")) & set(requirements())
    wanted = ["numpy<1", f"numpy=={importlib.metadata.version('numpy')}", "a-library-that-is-not-installed"]
    assert install_command(unmet(wanted)) == "pip install 'numpy<1' a-library-that-is-not-installed"


@pytest.fixture
def logs(home):
    home.settings.logs.mkdir(parents=True)
    (home.settings.logs / "kafka.log").write_text("".join(f"line {number}\n" for number in range(100_000)))
    (home.settings.logs / "taskmanager2.log").write_bytes(b"an id \x1b[2J\xff\n")
    return home.settings.logs


def test_logs_prints_the_ends_as_plain_text(cli, logs):
    assert [line["line"] for line in cli("logs", "kafka", "-n", 2, "--json").lines] == ["line 99998", "line 99999"]
    assert cli("logs", "taskmanager").out == "taskmanager2| an id \\x1b[2J\ufffd\n"
    assert len(cli("logs").out.splitlines()) == 21
    ran = cli("logs", "../store")
    assert (ran.status, ran.err) == (2, "error: this home has no log of '../store'; it has kafka, taskmanager\n")


def test_following_gives_whole_lines_and_survives_a_rotation(home, logs):
    lines = read_logs(home.settings, ["kafka"], 1, follow=True)
    assert next(lines) == ("kafka", "line 99999")
    with (logs / "kafka.log").open("a") as file:
        file.write("whole\nhal")
    assert next(lines)[1] == "whole"
    (logs / "kafka.log").write_text("after the rotation\n")
    assert next(lines)[1] == "after the rotation"


def test_recall_is_what_numpy_finds(cli, home, tmp_path):
    random = np.random.default_rng(0)
    vectors, queries = random.random((3000, 16), np.float32), random.random((40, 16), np.float32)
    collection = home.create("narrow", 16, key="dvc", sample=vectors)
    collection.add(vectors, list(range(3000)))
    np.save(tmp_path / "queries.npy", queries)
    true = np.argsort(((queries[:, None] - vectors) ** 2).sum(axis=2), axis=1)[:, :10]
    found = collection.search(queries, window=100).ids
    expected = np.mean([len({str(row) for row in best} & set(ids)) / 10 for best, ids in zip(true, found, strict=True)])

    (line,) = cli("recall", "narrow", tmp_path / "queries.npy", "--window", 100, "--json").lines
    assert 0 < expected < 0.9
    assert (line["recall"], line["queries"]) == (pytest.approx(expected), 40)
    # Were a stored vector allowed to find itself, this would be 1.
    assert cli("recall", "narrow", "-k", 1, "--window", 20, "--json").lines[0]["recall"] < 0.9
    assert "1.000 ± 0.000 over 200 queries" in cli("recall", "narrow", "--window", 3000).out


def test_recall_of_nothing_is_an_error_and_not_a_figure(cli, home):
    collection = home.create("lonely", 2)
    assert "no vectors yet" in cli("recall", "lonely").err
    collection.add(np.ones((1, 2), np.float32), ["only"])
    assert "no query has a neighbour" in cli("recall", "lonely").err
    assert cli("recall", "lonely", "--queries", 0).status == 2
