import contextlib
import os
import socket
import subprocess
import time
import uuid
from pathlib import Path

import happybase
import psutil
import pytest
import requests
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import NewTopic

from mediastorm.errors import ServiceError
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.stack.flink import flink_conf_dir, flink_home
from mediastorm.stack.java import java_environment
from mediastorm.stack.local import LocalStack
from support.stack import processes_in

pytestmark = pytest.mark.stack


def pids(stack):
    return {name: state.pid for name, state in LocalStack(stack).services().items()}


def port(address):
    return int(address.split(":")[1])


def flink(stack, path):
    return requests.get(f"http://{stack.flink}/{path}", timeout=30).json()


def hbase(stack):
    return contextlib.closing(happybase.Connection("127.0.0.1", port(stack.hbase), timeout=60_000))


@pytest.fixture
def topic_in_a_python_job(stack):
    topic = f"stack-{uuid.uuid4().hex}"
    with contextlib.closing(KafkaAdminClient(bootstrap_servers=stack.kafka)) as admin:
        admin.create_topics([NewTopic(topic, 1, 1), NewTopic(f"{topic}-out", 1, 1)])
        subprocess.run(
            [
                flink_home() / "bin/flink",
                "run",
                "-d",
                "-py",
                Path(__file__).with_name("copy_job.py"),
                stack.kafka,
                topic,
            ],
            env=os.environ | java_environment() | {"FLINK_CONF_DIR": str(flink_conf_dir(stack))},
            check=True,
        )
        yield topic
        (job,) = (job["jid"] for job in flink(stack, "jobs/overview")["jobs"] if job["name"] == topic)
        requests.patch(f"http://{stack.flink}/jobs/{job}", timeout=30).raise_for_status()
        admin.delete_topics([topic, f"{topic}-out"])


def test_the_largest_message_reaches_python_and_every_port_is_on_loopback(stack, topic_in_a_python_job):
    topic = topic_in_a_python_job
    with contextlib.closing(KafkaProducer(bootstrap_servers=stack.kafka, max_request_size=2**26)) as producer:
        producer.send(topic, b"storm".ljust(MAX_MESSAGE_BYTES)).get(60)
    options = {"auto_offset_reset": "earliest", "consumer_timeout_ms": 120_000}
    with contextlib.closing(KafkaConsumer(f"{topic}-out", bootstrap_servers=stack.kafka, **options)) as consumer:
        assert next(consumer).value == b"storm"

    processes = processes_in(stack.home)
    assert any("beam_boot" in " ".join(process.cmdline()) for process in processes)
    listening = {one.laddr for process in processes for one in process.net_connections() if one.status == "LISTEN"}
    assert {port(stack.kafka), port(stack.hbase), port(stack.flink)} < {address.port for address in listening}
    assert {address.ip for address in listening} == {"127.0.0.1"}


def test_up_changes_nothing_on_a_running_stack(stack):
    before, said = pids(stack), []
    assert LocalStack(stack).up(said.append) == stack
    assert pids(stack) == before
    assert said == []


def test_services_hold_nothing_of_the_process_that_started_them(stack):
    for pid in pids(stack).values():
        assert os.getsid(pid) == pid
        assert os.readlink(f"/proc/{pid}/fd/0") == os.devnull
        assert not [file for file in psutil.Process(pid).open_files() if file.path == f"{stack.home}/stack/lock"]


def test_up_restarts_only_what_was_killed_and_acknowledged_puts_are_there(stack):
    table = f"stack_{uuid.uuid4().hex}"
    with hbase(stack) as connection:
        connection.create_table(table, {"d": {}})
        connection.table(table).put(b"last", {b"d:v": b"words"})
    before = pids(stack)
    for name in ("hbase", "jobmanager"):
        psutil.Process(before[name]).kill()
    LocalStack(stack).up()
    assert {name for name, pid in pids(stack).items() if pid != before[name]} == {"hbase", "jobmanager"}
    assert flink(stack, "overview")["slots-total"] == 16
    with hbase(stack) as connection:
        assert connection.table(table).row(b"last") == {b"d:v": b"words"}
        connection.delete_table(table, disable=True)


def test_a_port_taken_from_a_dead_service_is_named(stack):
    os.kill(pids(stack)["thrift"], 9)
    deadline, stranger = time.monotonic() + 30, None
    while not stranger:
        assert time.monotonic() < deadline
        with contextlib.suppress(OSError):
            stranger = socket.create_server(("127.0.0.1", port(stack.hbase)))
    try:
        with stranger, pytest.raises(ServiceError, match=f"thrift cannot start.*{port(stack.hbase)}.*mediastorm down"):
            LocalStack(stack).up()
    finally:
        assert LocalStack(stack).up() == stack


def test_a_second_taskmanager_stays_until_one_is_asked_for(stack):
    local = LocalStack(stack)
    try:
        local.up(taskmanagers=2)
        second = pids(stack)["taskmanager2"]
        local.up()
        assert pids(stack)["taskmanager2"] == second
        assert flink(stack, "overview")["slots-total"] == 32
    finally:
        local.up(taskmanagers=1)
    assert second not in [process.pid for process in processes_in(stack.home)]
    assert "taskmanager2" not in pids(stack)
    assert flink(stack, "overview")["slots-total"] == 16
