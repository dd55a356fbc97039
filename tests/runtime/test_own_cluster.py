"""One index job on a cluster that `up` did not register, and all that can be asked about it."""

import logging
import os
import subprocess
import venv
from pathlib import Path

import numpy as np
import orjson
import pytest
from kafka import TopicPartition
from prometheus_client import CollectorRegistry

import mediastorm
from mediastorm.api.logs import read_logs
from mediastorm.api.monitoring import snapshot
from mediastorm.api.prometheus import Collector
from mediastorm.io.kafka.client import Sender, Topics, consumer, topic_name
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.rest import Flink
from mediastorm.settings import Settings
from mediastorm.stack.flink import flink_environment, flink_home, write_config
from mediastorm.stack.java import java_environment
from support.homes import fresh_name, run
from support.waiting import until

pytestmark = [pytest.mark.stack, pytest.mark.long]

VECTORS = np.random.default_rng(0).random((50, 8), np.float32)


@pytest.fixture(scope="module")
def served(own_cluster, tmp_path_factory):
    """A home there, and a collection that its index job has filled."""
    with mediastorm.open(own_cluster.home(tmp_path_factory.mktemp("own-home"))) as home:
        collection = home.create(fresh_name(), 8)
        try:
            assert collection.add(VECTORS, [f"v{row}" for row in range(50)]).indexed == 50
            yield home, collection
        finally:
            home.drop(collection.name)


@pytest.fixture(scope="module")
def run_by_hand(served, own_cluster, tmp_path_factory):
    """The search job, by `flink run` from a Flink that has no connector, and sent a query. Gives what that wrote."""
    home, name, scratch = served[0], served[1].name, tmp_path_factory.mktemp("by-hand")
    folder = own_cluster.home(scratch / "home", kafka_mechanism="PLAIN", kafka_password=None)
    host, port = home.settings.flink.split(":")
    write_config(scratch, {"rest.address": host, "rest.port": int(port), "env.log.dir": str(scratch)}, kafka=False)
    variables = {"FLINK_CONF_DIR": str(scratch), "MEDIASTORM_KAFKA_PASSWORD": own_cluster.values["kafka_password"]}
    script = Path(__file__).parents[2] / "jobs" / "search.py"
    ran = subprocess.run(
        [flink_home() / "bin/flink", "run", "-d", "-py", script, name, "--home", folder],
        env=os.environ | java_environment() | flink_environment() | variables,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    with Sender(home.settings) as sender:
        sender.send(topic_name(name, "queries"), orjson.dumps({"query_id": "q", "vector": VECTORS[3].tolist()}))
        sender.flush()
    (log,) = scratch.glob("*.log")
    return ran.stdout + ran.stderr + log.read_text()


def first_message(settings, topic):
    reader, place = consumer(settings), TopicPartition(topic, 0)
    try:
        reader.assign([place])
        return orjson.loads(until(lambda: reader.poll(200).get(place), 180, topic)[0].value)
    finally:
        reader.close()


def job_of(home, kind, name):
    (found,) = (job for job in snapshot(home)["jobs"] if (job["job"], job["name"]) == (kind, name))
    return found


def test_the_shipped_job_reads_and_writes_kafka_through_sasl_and_tls(served, stack):
    home, collection = served
    assert collection.search(VECTORS[7], k=1).ids.tolist() == [["v7"]]
    receipt = first_message(home.settings, topic_name(collection.name, "receipts"))
    assert receipt["topic"] == topic_name(collection.name, "records")
    with mediastorm.open(stack.home) as other_table:
        assert collection.name not in other_table.list()


def test_status_and_prometheus_count_what_the_job_did(served):
    home, name = served[0], served[1].name
    with Sender(home.settings) as sender:
        sender.send(topic_name(name, "records"), b'{"id": "short", "vector": [1, 2]}')
        sender.flush()
    wanted = {"arrived": 3, "done": 3, "lag": 0, "freshness": 0, "read": 51, "indexed": 50, "refused": 1, "shed": 0}
    until(lambda: wanted.items() <= job_of(home, "index", name).items(), what="the counts")

    (line,) = (line for line in run(home.settings.home, "status").out.splitlines() if name in line)
    assert line.split()[:9] == ["index", name, "RUNNING", "0", "0.0", "s", "51", "50", "1"]
    registry = CollectorRegistry()
    registry.register(Collector(home))
    assert registry.get_sample_value("mediastorm_job_indexed_total", {"kind": "index", "name": name}) == 50


def test_a_wrong_password_is_named_and_not_shown(own_cluster, tmp_path):
    settings = Settings.load(own_cluster.home(tmp_path, kafka_password="not-the-password"))
    with pytest.raises(mediastorm.ServiceError, match="the user, password and mechanism") as raised:
        Topics(settings)
    assert "not-the-password" not in str(raised.value)


def test_submit_refuses_a_python_that_lacks_flink_before_it_starts_the_job(run_by_hand, own_cluster, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    with mediastorm.open(own_cluster.home(tmp_path / "home", python=str(tmp_path / "bare/bin/python"))) as home:
        name = home.create(fresh_name(), 8).name
        with pytest.raises(mediastorm.ServiceError, match=r"bare/bin/python.*No module named 'pyflink'.*flink==2\.3"):
            home.submit("index", name)
        assert not [job for job in Flink(home.settings.flink).jobs() if name in job.name]
        home.drop(name)


def test_a_file_of_jobs_runs_by_flink_run_and_its_lag_follows_its_checkpoints(served, run_by_hand):
    home, name = served[0], served[1].name
    assert first_message(home.settings, topic_name(name, "results"))["hits"][0]["id"] == "v3"
    wanted = {"arrived": 1, "done": 1, "lag": 0, "read": 1}
    until(lambda: wanted.items() <= job_of(home, "search", name).items(), what="a checkpoint after the query")


def test_checkpoints_go_where_the_settings_say(served, own_cluster):
    folder = Path(own_cluster.values["checkpoints"].removeprefix("file://")) / served[1].name / "index"
    until(lambda: list(folder.glob("*/chk-*/_metadata")), what="a checkpoint")


def test_no_log_and_no_page_of_flink_shows_a_secret(served, run_by_hand, own_cluster, stack, caplog):
    home, name = served[0], served[1].name
    with caplog.at_level(logging.DEBUG, "kafka"), Topics(home.settings):
        assert "sasl_plain_username" in caplog.text
    flink, pages = Flink(stack.flink), ["", "/config", "/plan", "/exceptions", "/jobmanager/config"]
    texts = [
        str(flink.request("GET", f"/jobs/{job.id}{page}")) for job, _ in Jobs(stack).running(name) for page in pages
    ]
    texts += [run_by_hand, caplog.text, repr(home.settings), str(snapshot(home))]
    logs = [*stack.logs.glob("*manager*"), *home.settings.logs.iterdir()]
    texts += [log.read_text(errors="replace") for log in logs]
    assert any("sasl.mechanism = SCRAM-SHA-512" in text for text in texts)
    for secret in (own_cluster.values["kafka_password"][:16], own_cluster.key.splitlines()[2]):
        assert not [text[max(text.find(secret) - 200, 0) :][:300] for text in texts if secret in text]


def test_logs_come_from_flink_itself(served):
    lines = list(read_logs(served[0].settings, ["jobmanager"], 5000, follow=False))
    assert {source for source, _ in lines} == {"jobmanager"}
    assert any(served[1].name in line for _, line in lines)
