import os

import psutil
import pytest
import requests

from mediastorm.stack.local import LocalStack
from support.jobs import pids
from support.stack import processes_in

pytestmark = pytest.mark.stack


def port(address):
    return int(address.split(":")[1])


def flink(stack, path):
    return requests.get(f"http://{stack.flink}/{path}", timeout=30).json()


def test_every_port_is_on_loopback_while_every_job_runs(stack, fleet):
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
        assert os.getsid(pid) != os.getsid(0)
        assert os.readlink(f"/proc/{pid}/fd/0") == os.devnull
        assert not [file for file in psutil.Process(pid).open_files() if file.path == f"{stack.home}/stack/lock"]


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
